"""Compares a fine-tuned captioner with its initial model on held-out images."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import anytell
from anytell.evaluation.metrics import caption_scores
from anytell.runtime.model import Model
from anytell.training.recipes.zeronlg.caption_options import SupervisedCaptionOptions
from anytell.training.report import SAMPLE_COUNT, Report, Score
from anytell.training.seq2seq.model import Example

MAX_IMAGES = 200


def _generate_captions(model: Model, images_by_language: dict[str, list[Path]]) -> dict[str, list[str]]:
    """Return the captions of the images in each language that `model` supports. Each image is encoded once."""
    paths = list({path for images in images_by_language.values() for path in images})
    features = dict(zip(paths, model.look(paths), strict=True))
    return {
        lang: [result.text for result in model.describe([features[path] for path in images], lang)]
        for lang, images in images_by_language.items()
        if lang in model.caption_languages
    }


def compare_captioners(recipe: SupervisedCaptionOptions, examples: Sequence[Example], model_directory: Path) -> Report:
    """Return the CIDEr and sample captions of both models on the images of the validation `examples`."""
    selected_paths = set(list(dict.fromkeys(example.source for example in examples))[:MAX_IMAGES])
    references: dict[str, dict[Path, list[str]]] = defaultdict(lambda: defaultdict(list))
    for example in examples:
        if example.source in selected_paths:
            references[example.lang][example.source].append(example.target)
    images_by_language = {lang: list(texts_by_path) for lang, texts_by_path in references.items()}
    initial_names = [name for name in (recipe.init, recipe.extends) if name]
    initial_captions = _generate_captions(anytell.load(initial_names), images_by_language) if recipe.init else {}
    report = Report()
    for lang, captions in _generate_captions(anytell.load(model_directory), images_by_language).items():
        texts, description = list(references[lang].values()), f"{len(captions)} held-out images in {lang}"
        initial_scores = caption_scores(initial_captions[lang], texts, lang) if lang in initial_captions else {}
        trained_scores = caption_scores(captions, texts, lang)
        metric = "CIDEr" if "CIDEr" in trained_scores else "ROUGE-L"  # CIDEr requires several images
        report.scores.append(Score(description, metric, initial_scores.get(metric), trained_scores[metric]))
        report.check_regression(report.scores[-1])
        columns = (images_by_language[lang], texts, initial_captions.get(lang, [""] * len(captions)), captions)
        rows = [(path.name, reference, *outputs) for path, (reference, *_), *outputs in zip(*columns, strict=True)]
        header = ("Image", "Reference", "Initial model", "This model")
        report.tables[f"Samples of {description}"] = [header, *rows[:SAMPLE_COUNT]]
    return report

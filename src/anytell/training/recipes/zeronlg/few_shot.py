"""`few-shot`: `caption` on small fractions of the labeled images, with and without text-only pre-training."""

import math
import shutil
from itertools import product
from pathlib import Path

import numpy as np

import anytell
from anytell.errors import InputError
from anytell.evaluation.metrics import caption_scores
from anytell.evaluation.plots import plot_curves
from anytell.inputs.corpora import read_captions
from anytell.inputs.files import write_atomic
from anytell.inputs.languages import normalize_language
from anytell.training.data.datasets import expand_sources
from anytell.training.data.image_captions import collect_captioned_images
from anytell.training.recipes.zeronlg.caption_options import FewShotOptions, SupervisedCaptionOptions
from anytell.training.run import run_recipe
from anytell.training.run_directory import CHECKPOINT_DIRECTORY, initialize_run_directory
from anytell.training.sweeps import format_markdown_table, load_or_compute

INITIALIZATIONS = ("from scratch", "pre-trained")
METRICS = ("BLEU-4", "CIDEr")
MIN_IMAGES = 2  # one image is held out for validation

type SweepScores = dict[tuple[float, str], np.ndarray]  # (fraction, initialization) -> [seeds, metrics]


def _build_run_options(recipe: FewShotOptions, initialization: str, image_count: float) -> dict[str, object]:
    """Return the `caption` options of one run. Fine-tuning uses a lower learning rate, to limit forgetting."""
    options: dict[str, object] = {
        "extends": recipe.pretrained,
        "device": recipe.device,
        "tower": None,
        "grid": False,
        "batch_tokens": 1024,
        "validations": 5,
        "steps": math.ceil(recipe.steps * (image_count / 100) ** 0.5),
        "max_tokens": 150,  # a vocabulary trained on five images splits most words into characters
    }
    if initialization == "pre-trained":
        return options | {"init": recipe.pretrained, "learning_rate": 2e-4, "optimizer": "adamw"}
    return options | {"init": None, "learning_rate": 3e-3}


def _format_score_table(
    scores: SweepScores, fractions: list[float], image_count: int, zero_shot_scores: list[float]
) -> str:
    """Return a Markdown table with the mean and standard deviation over seeds, one row per fraction."""
    columns = [f"{metric}, {initialization}" for initialization, metric in product(INITIALIZATIONS, METRICS)]
    rows = [["Labelled pictures", *columns], ["none", "", "", *(f"{score:.1f}" for score in zero_shot_scores)]]
    for fraction in fractions:
        cells = [
            f"{seed_scores.mean():.1f} ± {seed_scores.std():.1f}"
            for initialization in INITIALIZATIONS
            for seed_scores in scores[fraction, initialization].T
        ]
        rows.append([f"{fraction * 100:g}% ({round(fraction * image_count)})", *cells])
    return format_markdown_table(rows)


def run_few_shot_sweep(recipe: FewShotOptions, output_directory: Path) -> None:
    """Train and score a captioner per fraction, initialization and seed; write few-shot.md and few-shot.png."""
    lang = normalize_language(recipe.lang)
    sources = expand_sources(recipe.data, recipe.layout)
    test_images = collect_captioned_images(
        caption
        for source in expand_sources(recipe.test, ())
        for caption in read_captions(source.path, lang, split="test")
    )
    references = [list(image.captions) for image in test_images]
    image_count = sum(len({caption.image for caption in read_captions(source.path, lang)}) for source in sources)
    fractions = [fraction for fraction in sorted(recipe.shares) if fraction * image_count >= MIN_IMAGES]
    if not fractions:
        raise InputError(
            f"shares={','.join(map(str, recipe.shares))} selects too few of the {image_count} labeled images; "
            f"expected a fraction with at least {MIN_IMAGES} images"
        )
    pretrained_model = anytell.load(recipe.pretrained)
    initialize_run_directory(recipe, output_directory)
    test_features = pretrained_model.look([image.path for image in test_images])

    def score_model(model: anytell.Model) -> list[float]:
        metrics = caption_scores([result.text for result in model.describe(test_features, lang)], references, lang)
        return [metrics[name] for name in METRICS]

    def score_run(fraction: float, initialization: str, seed: int) -> list[float]:
        run_directory = output_directory / CHECKPOINT_DIRECTORY / f"{fraction}-{initialization}-{seed}"
        data_options = {"data": [f"{source.path}:{fraction:.8f}" for source in sources], "lang": lang, "seed": seed}
        options = SupervisedCaptionOptions.parse(
            data_options | _build_run_options(recipe, initialization, fraction * image_count)
        )
        run_scores = load_or_compute(
            Path(f"{run_directory}.json"), lambda: score_model(anytell.load(run_recipe(options, run_directory)))
        )
        shutil.rmtree(run_directory, ignore_errors=True)
        return run_scores

    seeds = range(recipe.seed, recipe.seed + recipe.seeds)
    scores = {key: np.array([score_run(*key, seed) for seed in seeds]) for key in product(fractions, INITIALIZATIONS)}
    table = _format_score_table(scores, fractions, image_count, score_model(pretrained_model))
    write_atomic(output_directory / "few-shot.md", table.encode(), overwrite=True)
    curves = {
        initialization: np.array([scores[fraction, initialization][:, -1] for fraction in fractions])
        for initialization in INITIALIZATIONS
    }
    percentages = [100 * fraction for fraction in fractions]
    plot_curves(output_directory / "few-shot.png", percentages, curves, "labelled pictures (%)", METRICS[-1])

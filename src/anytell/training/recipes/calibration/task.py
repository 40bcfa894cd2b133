"""`calibrate`: ridge regression from an output's features to its quality rank, followed by Platt scaling."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

import anytell
from anytell.errors import InputError
from anytell.evaluation.metrics import compute_per_image_cider, compute_sentence_chrf
from anytell.inputs.corpora import read_captions
from anytell.inputs.text.sentences import find_sentence_boundaries
from anytell.runtime.confidence import compute_caption_features, compute_translation_features
from anytell.runtime.model import Model
from anytell.runtime.model_directory.components import ModelComponent, copy_components
from anytell.runtime.translation.proper_names import read_known_words
from anytell.runtime.vocabulary.tokenization import read_tokenizer
from anytell.training.data.datasets import expand_sources, read_directions
from anytell.training.data.image_captions import collect_captioned_images
from anytell.training.model_card import write_model_metadata
from anytell.training.recipes.calibration.options import CalibrationOptions
from anytell.training.run_directory import initialize_run_directory
from anytell.training.seq2seq.model import find_component

logger = logging.getLogger(__name__)

# The chrF above which a translation is acceptable. Character n-grams match less often in Chinese, Japanese and Korean.
CHRF_THRESHOLDS = defaultdict(lambda: 45, zh=25, ja=25, ko=25)
CIDER_QUANTILE = 0.25  # the scale of CIDEr depends on the number of references, so the threshold is a quantile
MIN_OUTPUTS = 20
MIN_CLASS_FRACTION = 0.01  # acceptable and unacceptable outputs must each exceed this fraction

# A target language, the features of each output, and each output's margin (quality score minus threshold).
type ScoredOutputs = tuple[str, list[list[float]], np.ndarray]


def _split_sentences(text: str) -> list[str]:
    boundaries = [0, *find_sentence_boundaries(text, None), len(text)]
    return [text[start:end].strip() or " " for start, end in pairwise(boundaries) if start < end]


def _score_translations(recipe: CalibrationOptions, model: Model, component: ModelComponent) -> Iterator[ScoredOutputs]:
    """Translate a sample of each file into each target language, and score the outputs with chrF.

    Inference computes confidence per sentence, so a text's features are the length-weighted mean over its sentences.
    """
    config = component.network_config
    known_words = read_known_words(component)
    pairs_by_target: dict[tuple[Path, str], list[tuple[str, str]]] = defaultdict(list)
    for source, bitext in read_directions(expand_sources(recipe.data, recipe.layout), recipe.source, config.languages):
        if bitext.a in component.config["reads"]:
            pairs_by_target[source.path, bitext.b] += bitext.pairs
    for (_, lang), pairs in pairs_by_target.items():
        rows = np.random.default_rng([recipe.seed, 1]).permutation(len(pairs))[: recipe.sentences]
        texts, references = zip(*(pairs[row] for row in rows), strict=True)
        sentence_groups = [_split_sentences(text) for text in texts]
        sentences = [sentence for group in sentence_groups for sentence in group]
        results = dict(zip(sentences, model.translate(sentences, lang), strict=True))
        vocabulary = read_tokenizer(component.directory / f"vocabulary.{config.get_vocabulary_name(lang)}.json")
        sentence_features = {
            sentence: compute_translation_features(result, sentence, known_words, vocabulary)
            for sentence, result in results.items()
        }
        features, translations = [], []
        for group in sentence_groups:
            group_features = [sentence_features[sentence] for sentence in group]
            features.append(np.average(group_features, axis=0, weights=[len(sentence) for sentence in group]).tolist())
            translations.append(" ".join(results[sentence].text for sentence in group))
        yield lang, features, np.subtract(compute_sentence_chrf(translations, references), CHRF_THRESHOLDS[lang])


def _score_captions(recipe: CalibrationOptions, model: Model, component: ModelComponent) -> Iterator[ScoredOutputs]:
    """Caption the images of each file in each target language, and score the outputs with CIDEr."""
    for source in expand_sources(recipe.data, recipe.picture_layout):
        captions = read_captions(source.path, source.lang or recipe.lang, split="val")
        paths = list(dict.fromkeys(caption.image for caption in captions))
        features_by_path = dict(zip(paths, model.look(paths), strict=True))
        for lang in component.network_config.languages:
            images = collect_captioned_images(caption for caption in captions if caption.lang == lang)
            if not images:
                continue
            results = model.describe([features_by_path[image.path] for image in images], lang)
            references = [list(image.captions) for image in images]
            scores = compute_per_image_cider([result.text for result in results], references, lang)
            features = [
                compute_caption_features(result, features_by_path[image.path].photo_similarity)
                for result, image in zip(results, images, strict=True)
            ]
            yield lang, features, scores - np.quantile(scores, CIDER_QUANTILE)


def fit_confidence_weights(features: np.ndarray, margins: np.ndarray) -> list[float]:
    """Return the intercept and the feature weights of a logistic model of `margins > 0`.

    Ridge regression on the ranks of `margins`, which are more informative than their signs, gives the direction of the
    weights. Platt scaling then gives their magnitude and the intercept.
    """
    feature_std = features.std(0) + 1e-6
    ranks = np.sort(margins).searchsorted(margins)
    direction = Ridge(alpha=10).fit(features / feature_std, ranks / ranks.std()).coef_ / feature_std
    classifier = LogisticRegression(alpha=0.1).fit((features @ direction)[:, None], margins > 0)
    return [round(float(weight), 5) for weight in (classifier.intercept_[0], *classifier.coef_[0] * direction)]


def run_calibration(recipe: CalibrationOptions, output_directory: Path) -> None:
    """Fit confidence weights for each target language, and write the calibrated model to `output_directory`."""
    component_directory = find_component(recipe.model[0], recipe.part).directory
    model = anytell.load(list(recipe.model))
    target = next(component for component in model.parts if component.directory == component_directory)
    target.config.pop("confidence", None)  # the features are computed from the uncalibrated probability
    score_outputs = _score_translations if recipe.part == "translator" else _score_captions
    features_by_language: dict[str, list[list[float]]] = defaultdict(list)
    margins_by_language: dict[str, list[float]] = defaultdict(list)
    for lang, file_features, file_margins in score_outputs(recipe, model, target):
        features_by_language[lang].extend(file_features)
        margins_by_language[lang].extend(file_margins)
    weights = {}
    for lang, feature_rows in features_by_language.items():
        # Exclude rejected outputs (confidence 0) and inputs that were copied unchanged (confidence 1).
        rows = [row for row, (log_probability, *_) in enumerate(feature_rows) if -20 < log_probability < 0]
        features, margins = np.array(feature_rows)[rows], np.array(margins_by_language[lang])[rows]
        labels = margins > 0
        if len(labels) >= MIN_OUTPUTS and MIN_CLASS_FRACTION < labels.mean() < 1 - MIN_CLASS_FRACTION:
            weights[lang] = fit_confidence_weights(features, margins)
            auroc = roc_auc_score(labels, features @ weights[lang][1:])
            logger.info(
                "%s: %.0f%% of %d outputs are acceptable; in-sample AUROC %.2f",
                lang,
                100 * labels.mean(),
                len(labels),
                auroc,
            )
    if not weights:
        output_counts = {lang: len(feature_rows) for lang, feature_rows in features_by_language.items()}
        raise InputError(
            f"calibration requires at least {MIN_OUTPUTS} outputs in one language, both acceptable and unacceptable; "
            f"output counts by language: {output_counts}"
        )
    initialize_run_directory(recipe, output_directory)
    calibrated = replace(target, config=target.config | {"confidence": weights})
    components = [calibrated if component is target else component for component in model.parts]
    write_model_metadata(output_directory, recipe, {}, copy_components(components, output_directory))

"""Classification metrics, and machine translation of labeled examples."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from anytell.errors import InputError
from anytell.evaluation.metrics import ScoreWarning, import_optional_module, translation_scores
from anytell.inputs.corpora.classification import UNDETERMINED_LANGUAGE, LabeledExample, normalize_label
from anytell.runtime.model import Model


def group_by_language(examples: Sequence[LabeledExample], limit: int | None = None) -> dict[str, list[LabeledExample]]:
    """Return the first `limit` examples of each language."""
    groups = defaultdict(list)
    for example in examples:
        groups[example.lang].append(example)
    return {lang: group[:limit] for lang, group in groups.items()}


class ClassScores(NamedTuple):
    """Scores in percent. Each of `rows` has one label's precision, recall, F1 and row of the confusion matrix."""

    accuracy: float
    macro_f1: float  # over the labels that are expected at least once
    rows: list[dict[str, Any]]


def score_classes(expected_labels: Sequence[str], predicted_labels: Sequence[str]) -> ClassScores:
    metrics = import_optional_module("sklearn.metrics")
    labels = sorted({*expected_labels, *predicted_labels})
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # issued if there is only one label
        matrix = metrics.confusion_matrix(expected_labels, predicted_labels, labels=labels)
    scores = metrics.precision_recall_fscore_support(
        expected_labels, predicted_labels, labels=labels, average=None, zero_division=0
    )
    rows = [
        {"label": label, "rows": sum(counts), "precision": 100 * precision, "recall": 100 * recall, "F1": 100 * f1}
        | {f"as {predicted_label}": count for predicted_label, count in zip(labels, counts, strict=True)}
        for label, counts, precision, recall, f1 in zip(
            labels, matrix.tolist(), *(values.tolist() for values in scores[:3]), strict=True
        )
    ]
    macro_f1 = fmean(row["F1"] for row in rows if row["rows"])
    return ClassScores(100 * int(matrix.trace()) / len(expected_labels), macro_f1, rows)


def compute_accuracy(model: Model, examples: Sequence[LabeledExample], labels: Sequence[str] | None = None) -> float:
    """Return the accuracy in percent of the trained classifier, or of zero-shot classification if `labels` is given."""
    return evaluate_classifier(model, examples, labels).accuracy


def evaluate_classifier(model: Model, examples: Sequence[LabeledExample], labels: Sequence[str] | None) -> ClassScores:
    """Return the scores of the trained classifier, or of zero-shot classification if `labels` is given."""
    expected_labels = [normalize_label(example.label) for example in examples]
    model_labels = labels or model.labels
    if model_labels and (unknown_labels := sorted(set(expected_labels) - set(map(normalize_label, model_labels)))):
        message = f"the data has label {unknown_labels[0]!r}, expected one of {', '.join(model_labels[:20])}"
        if len(unknown_labels) == len(set(expected_labels)):
            raise InputError(message)
        warnings.warn(f"{message}; examples with unknown labels count as errors", ScoreWarning, stacklevel=2)
    inputs = [example.texts if len(example.texts) == 2 else example.texts[0] for example in examples]
    predicted_labels = [normalize_label(prediction.label) for prediction in model.classify(labels, texts=inputs)]
    return score_classes(expected_labels, predicted_labels)


def translate_examples(
    translator: Model, examples: Sequence[LabeledExample], target_language: str, beams: int | None
) -> list[LabeledExample]:
    """Translate `examples`, which share one language, into `target_language`. Duplicate texts are translated once."""
    texts = list(dict.fromkeys(text for example in examples for text in example.texts))
    source_language = None if examples[0].lang == UNDETERMINED_LANGUAGE else examples[0].lang
    results = translator.translate(texts, target_language, source=source_language, beams=beams)
    translations = {text: result.text for text, result in zip(texts, results, strict=True)}
    return [
        LabeledExample(tuple(translations[text] for text in example.texts), example.label, target_language)
        for example in examples
    ]


def compute_example_bleu(hypotheses: Sequence[LabeledExample], references: Sequence[LabeledExample]) -> float | None:
    """Return corpus BLEU over the distinct reference texts, or None if the labels show the rows are not parallel."""
    if [normalize_label(row.label) for row in hypotheses] != [normalize_label(row.label) for row in references]:
        return None
    hypothesis_by_reference: dict[str, str] = {}
    for hypothesis, reference in zip(hypotheses, references, strict=True):
        hypothesis_by_reference.update(zip(reference.texts, hypothesis.texts, strict=True))
    hypothesis_texts, reference_texts = list(hypothesis_by_reference.values()), list(hypothesis_by_reference)
    return translation_scores(hypothesis_texts, reference_texts, references[0].lang)["BLEU"]

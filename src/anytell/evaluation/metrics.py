"""Captioning, translation and retrieval metrics on a 0-100 scale, using pycocoevalcap and sacrebleu."""

import importlib
import logging
import re
import shutil
import subprocess
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from anytell.errors import AnytellError, InputError, UsageError
from anytell.inputs.languages import normalize_language

JAVA_METRICS = ("METEOR", "SPICE")
RECALL_CUTOFFS = (1, 5, 10)
QUERY_CHUNK_SIZE = 1024  # rows of a similarity matrix that are computed at once
_TOKENIZED_TEXT_PATTERN = re.compile(r"\w [.,](?: |$)|@@(?: |$)|▁|\w (?:n't|'s|'re|'ll)\b|&(?:apos|quot);| @-@ | ##\w")


class ScoreWarning(UserWarning):
    """A metric was omitted, or its value is unreliable."""


def import_optional_module(name: str) -> ModuleType:
    """Import the module `name` of the `evaluate` extra, or raise AnytellError with the installation command."""
    try:
        with warnings.catch_warnings(action="ignore"):  # jieba's source has invalid escapes and deprecated imports
            return importlib.import_module(name)
    except ImportError as error:
        raise AnytellError(f"evaluation requires the module {error.name}: pip install 'anytell[evaluate]'") from None


def tokenize_caption(text: str, lang: str) -> str:
    """Return the lowercase words of `text` joined by spaces. Chinese is segmented with jieba."""
    if normalize_language(lang).startswith("zh"):
        jieba = import_optional_module("jieba")
        jieba.setLogLevel(logging.WARNING)
        return " ".join(word for word in jieba.cut(text.lower()) if re.search(r"\w", word))
    return " ".join(re.findall(r"\w+", text.lower()))


def _build_coco_inputs(
    outputs: Sequence[str], references: Sequence[Sequence[str]], lang: str
) -> tuple[dict[int, list[str]], dict[int, list[str]]]:
    """Return the tokenized references and outputs in pycocoevalcap's format: image index -> captions."""

    def tokenize_groups(groups: Iterable[Sequence[str]]) -> dict[int, list[str]]:
        return {index: [tokenize_caption(text, lang) for text in texts] for index, texts in enumerate(groups)}

    return tokenize_groups(references), tokenize_groups([text] for text in outputs)


def caption_scores(
    outputs: list[str], references: list[list[str]], lang: str, *, extra_metrics: Collection[str] = ()
) -> dict[str, float]:
    """Return `BLEU-1` to `BLEU-4`, `ROUGE-L`, `CIDEr` (CIDEr-D) and `extra_metrics`, a subset of JAVA_METRICS.

    CIDEr weights n-grams by inverse document frequency over the references. It is omitted, with a ScoreWarning,
    unless at least two images have different references.
    """
    _check_counts(outputs, references)
    for index, image_references in enumerate(references):
        if not image_references:
            raise InputError(f"references[{index}] is empty, expected at least one reference caption per image")
    if extra_metrics and normalize_language(lang) != "en":
        raise UsageError(f"{' and '.join(extra_metrics)} can be computed for English only, got lang={lang!r}")
    coco_references, coco_outputs = _build_coco_inputs(outputs, references, lang)
    bleu_scorer = import_optional_module("pycocoevalcap.bleu.bleu").Bleu(4)
    bleu_scores, _ = bleu_scorer.compute_score(coco_references, coco_outputs, verbose=0)
    scores = {f"BLEU-{order}": score for order, score in enumerate(bleu_scores, 1)}
    rouge_scorer = import_optional_module("pycocoevalcap.rouge.rouge").Rouge()
    scores["ROUGE-L"], _ = rouge_scorer.compute_score(coco_references, coco_outputs)
    if len({frozenset(texts) for texts in coco_references.values()}) > 1:
        cider_scorer = import_optional_module("pycocoevalcap.cider.cider").Cider()
        scores["CIDEr"], _ = cider_scorer.compute_score(coco_references, coco_outputs)
    else:
        message = f"no CIDEr for {lang}: it requires a corpus of at least two images with different references"
        warnings.warn(message, ScoreWarning, stacklevel=2)
    for metric in extra_metrics:
        try:
            scores[metric], _ = get_java_scorer_class(metric)().compute_score(coco_references, coco_outputs)
        except (subprocess.CalledProcessError, ValueError, BrokenPipeError) as error:
            raise AnytellError(f"the Java subprocess for {metric} failed: {error}") from None
    return {metric: 100 * float(score) for metric, score in scores.items()}


def compute_per_image_cider(outputs: Sequence[str], references: Sequence[Sequence[str]], lang: str) -> np.ndarray:
    """Return the CIDEr-D score of each output."""
    cider_scorer = import_optional_module("pycocoevalcap.cider.cider").Cider()
    _, scores = cider_scorer.compute_score(*_build_coco_inputs(outputs, references, lang))
    return 100 * scores


def compute_sentence_chrf(outputs: Sequence[str], references: Sequence[str]) -> np.ndarray:
    """Return the sentence-level chrF score of each output."""
    metric = import_optional_module("sacrebleu").CHRF()
    pairs = zip(outputs, references, strict=True)
    return np.array([metric.sentence_score(output, [reference]).score for output, reference in pairs])


def compute_confidence_auroc(confidences: Sequence[float], scores: np.ndarray) -> dict[str, float]:
    """Return {"AUROC": value} for `confidences` as a predictor of above-median `scores`, or {} if none is above."""
    is_above_median = scores > np.median(scores)
    if not is_above_median.any():
        return {}
    return {"AUROC": 100 * float(import_optional_module("sklearn.metrics").roc_auc_score(is_above_median, confidences))}


def get_java_scorer_class(metric: str) -> type:
    """Return the scorer class of METEOR or SPICE, after checking that its dependencies are installed.

    Without the check, the SPICE scorer would download Stanford CoreNLP.
    """
    if metric not in JAVA_METRICS:
        raise UsageError(f"unknown metric {metric!r}, expected one of {', '.join(JAVA_METRICS)}")
    module = import_optional_module(f"pycocoevalcap.{metric.lower()}.{metric.lower()}")
    if not shutil.which("java"):
        raise AnytellError(f"{metric} requires Java, but no java executable is on PATH; install a Java runtime")
    package_directory = Path(str(module.__file__)).parent
    if metric == "METEOR" and not (table_path := package_directory / "data/paraphrase-en.gz").exists():
        raise AnytellError(f"METEOR's paraphrase table {table_path} does not exist; reinstall pycocoevalcap")
    if metric == "SPICE" and not (jar_path := package_directory / "lib/stanford-corenlp-3.6.0.jar").exists():
        raise AnytellError(
            f"SPICE requires Stanford CoreNLP at {jar_path}; run python -m pycocoevalcap.spice.get_stanford_models"
        )
    return getattr(module, metric.capitalize())


def translation_scores(outputs: list[str], references: list[str], lang: str, lowercase: bool = False) -> dict[str, Any]:
    """Return `BLEU`, `chrF` and the BLEU `signature` for `outputs` in `lang`. `lowercase` affects BLEU only."""
    _check_translations(outputs, references, lang, "the output")
    metrics = _build_translation_metrics(lang, lowercase)
    scores = {name: metric.corpus_score(outputs, [references]).score for name, metric in metrics.items()}
    return scores | {"signature": str(metrics["BLEU"].get_signature())}


def compare_systems(
    systems: Mapping[str, list[str]], references: list[str], lang: str, lowercase: bool = False
) -> list[dict[str, Any]]:
    """Return one row per system from a paired bootstrap test against the first system.

    For each metric, `±` is the half-width of the 95% confidence interval and `p` is the p-value.
    """
    for name, outputs in systems.items():
        _check_translations(outputs, references, lang, name)
    metrics = _build_translation_metrics(lang, lowercase)
    significance = import_optional_module("sacrebleu.significance")
    signatures, columns = significance.PairedTest(list(systems.items()), metrics, [references], test_type="bs")()
    rows: list[dict[str, Any]] = [{"system": name} for name in columns.pop("System")]
    for metric, results in zip(metrics, columns.values(), strict=True):
        for row, result in zip(rows, results, strict=True):
            # sacrebleu reports a significant p-value for identical scores.
            is_tied = result.p_value is not None and result.score == results[0].score
            p_value = 1.0 if is_tied else result.p_value
            row |= {metric: float(result.score), f"{metric} ±": float(result.ci), f"{metric} p": p_value}
    return [row | {"signature": str(signatures["BLEU"])} for row in rows]


def compute_retrieval_recall(
    text_embeddings: np.ndarray, image_embeddings: np.ndarray, image_indices: np.ndarray
) -> dict[str, dict[str, float]]:
    """Return recall@1, 5 and 10 in both directions, for L2-normalized embeddings.

    `image_indices[i]` is the image of text `i`. An image query is a hit if any of its texts is in the top k.
    A negative that ties with the positive ranks above it.
    """
    text_count, image_count = len(text_embeddings), len(image_embeddings)
    # Subtract a tolerance, because einsum and the matrix product below round differently.
    positive_scores = np.einsum("td,td->t", text_embeddings, image_embeddings[image_indices]) - 1e-6
    max_positive_scores = np.full(image_count, -np.inf, positive_scores.dtype)
    np.maximum.at(max_positive_scores, image_indices, positive_scores)
    text_ranks, image_ranks = np.zeros(text_count, int), np.zeros(image_count, int)
    for start in range(0, text_count, QUERY_CHUNK_SIZE):
        chunk = slice(start, start + QUERY_CHUNK_SIZE)
        negative_scores = text_embeddings[chunk] @ image_embeddings.T  # [texts, images]
        negative_scores[np.arange(len(negative_scores)), image_indices[chunk]] = -np.inf
        text_ranks[chunk] = (negative_scores >= positive_scores[chunk, None]).sum(1)
        image_ranks += (negative_scores >= max_positive_scores).sum(0)
    ranks_by_direction = {"text-to-image": text_ranks, "image-to-text": image_ranks[np.unique(image_indices)]}
    return {
        direction: {f"R@{k}": 100 * float((ranks < k).mean()) for k in RECALL_CUTOFFS}
        for direction, ranks in ranks_by_direction.items()
    }


def _build_translation_metrics(lang: str, lowercase: bool) -> dict[str, Any]:
    sacrebleu = import_optional_module("sacrebleu")
    tokenizer = {"zh": "zh", "zh-Hant": "zh", "ja": "char", "th": "char"}.get(normalize_language(lang), "13a")
    return {"BLEU": sacrebleu.BLEU(lowercase=lowercase, tokenize=tokenizer, force=True), "chrF": sacrebleu.CHRF()}


def _check_counts(outputs: Sequence, references: Sequence) -> None:
    if len(outputs) != len(references) or not outputs:
        raise InputError(
            f"expected the same nonzero number of outputs and references, got {len(outputs)} and {len(references)}"
        )


def _check_translations(outputs: list[str], references: list[str], lang: str, system_name: str) -> None:
    """Check the counts, and warn if more than 20% of `outputs` or `references` appear to be tokenized."""
    _check_counts(outputs, references)
    for name, texts in (system_name, outputs), ("the reference", references):
        tokenized_texts = [text for text in texts if _TOKENIZED_TEXT_PATTERN.search(text)]
        if len(tokenized_texts) > len(texts) / 5:
            message = f"{name} in {lang} appears tokenized ({tokenized_texts[0][:60]!r}); BLEU expects detokenized text"
            warnings.warn(message, ScoreWarning, stacklevel=3)

"""Data sampling and scoring shared by the speed and exactness benchmarks."""

import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from timing import print_comparison_row, time_interleaved

import anytell
from anytell.evaluation.metrics import translation_scores
from anytell.inputs.corpora import read_captions, read_pairs

EXECUTABLE = str(Path(sys.executable).with_name("anytell"))
T5_MODEL = "google-t5/t5-small"
TEST_SETS = {"Multi30k": "multi30k/test", "FLORES": "tests/flores-test"}

type TranslateFunction = Callable[[list[str]], list[str]]
type ParallelSample = tuple[list[str], list[str]]  # source texts and references


def sample_sentences(data_directory: Path, name: str, count: int, target_language: str = "de") -> ParallelSample:
    """Return `count` evenly spaced sentence pairs; adjacent rows may come from the same article."""
    pairs = read_pairs(next(data_directory.glob(f"{name}.tsv*")), ("en", target_language))[0].pairs
    pairs = pairs[:: max(len(pairs) // count, 1)][:count]
    return [source for source, _ in pairs], [target for _, target in pairs]


def sample_images(data_directory: Path, count: int) -> dict[Path, list[str]]:
    """Return the reference captions of the first `count` Flickr8k test images."""
    references: dict[Path, list[str]] = {}
    for caption in read_captions(next(data_directory.glob("flickr8k/test.tsv*")), "en"):
        references.setdefault(caption.image, []).append(caption.text)
    return dict(list(references.items())[:count])


def translate_texts(model: anytell.Model, texts: list[str], beams: int = 4, target_language: str = "de") -> list[str]:
    return [result.text for result in model.translate(texts, target_language, source="en", beams=beams)]


def translate_unbatched(translate: TranslateFunction, texts: list[str]) -> list[str]:
    return [translate([text])[0] for text in texts]


def format_bleu(outputs: list[list[str]], references: list[str], language: str = "de") -> str:
    return "BLEU " + ", ".join(f"{translation_scores(texts, references, language)['BLEU']:.1f}" for texts in outputs)


def compare_translators(
    args: Namespace, workload: str, baseline_name: str, translators: Sequence[TranslateFunction], sample: ParallelSample
) -> None:
    texts, references = sample
    for translate in translators:
        translate(texts[:2])
    durations, outputs = time_interleaved([partial(translate, texts) for translate in translators], args.repeats)
    print_comparison_row(workload, baseline_name, durations, (len(texts),) * 2, format_bleu(outputs, references))

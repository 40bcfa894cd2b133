"""Compare language detectors on accuracy, start-up time and speed.

    python benchmarks/inputs/language_detection.py DATA_DIRECTORY [--split val|test] [--detectors anytell,lingua]

A peer is measured if its package is installed: lingua-language-detector, py3langid, eld, pycld2.
Short texts are the interface strings of one to three words (test only), and seeded windows of as many words.
"""

import argparse
import random
import re
import time
from collections.abc import Callable
from pathlib import Path

from anytell.inputs.files import read_text
from anytell.inputs.language_detection import detect_languages
from anytell.inputs.languages import is_language, is_unspaced_language

type Sample = list[tuple[str, str]]  # language, text
FILES = {
    "val": ["tests/flores-val", "multi30k/val", "nli/xnli-dev"],
    "test": ["tests/flores-test", "multi30k/test", "tests/captions", "tests/tatoeba.en-de", "tests/tatoeba.en-zh"],
}


def load_detector(name: str) -> Callable[[str], str]:
    match name:
        case "anytell":
            return lambda text: next((lang for lang, _ in detect_languages(text)), "")
        case "lingua":
            import lingua

            detector = lingua.LanguageDetectorBuilder.from_all_languages().build()
            return lambda text: lang.iso_code_639_1.name.lower() if (lang := detector.detect_language_of(text)) else ""
        case "py3langid":
            import py3langid

            return lambda text: py3langid.classify(text)[0]
        case "eld":
            import eld

            detect = eld.LanguageDetector().detect
            return lambda text: detect(text).language
        case _:
            import pycld2

            return lambda text: pycld2.detect(text, isPlainText=True, bestEffort=True)[2][0][1]


def read_sample(data_directory: Path, name: str, row_count: int) -> Sample:
    """Return the cells of about `row_count` evenly spaced rows of a table with a column per language."""
    header, *rows = (line.split("\t") for line in read_text(data_directory / f"{name}.tsv.xz").strip().split("\n"))
    if "." in name:
        header = name.partition(".")[2].split("-")
    if "language" in header:
        rows = random.Random(0).sample(rows, 10 * row_count)
        return [(row[0], row[header.index("hypothesis")]) for row in rows]
    cells = (cell for row in rows[:: max(len(rows) // row_count, 1)] for cell in zip(header, row, strict=True))
    return [(lang, text) for lang, text in cells if is_language(lang) and text]


def split_words(text: str, lang: str) -> list[str]:
    return re.findall("[\u3040-\u9fff]{2}" if is_unspaced_language(lang) else r"[^\W\d]{2,}", text)


def sample_windows(sentences: Sample) -> Sample:
    """Return a window of one to three words from each sentence. Two Han or kana characters count as one word."""
    rng, windows = random.Random(0), []
    for lang, text in sentences:
        words, length = split_words(text, lang), rng.randint(1, 3)
        start = rng.randrange(max(len(words) - length, 1))
        windows.append((lang, ("" if is_unspaced_language(lang) else " ").join(words[start : start + length])))
    return windows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--split", choices=FILES, default="test")
    parser.add_argument("--rows", type=int, default=300, help="rows per file")
    parser.add_argument("--detectors", default="anytell,lingua,py3langid,eld,pycld2")
    args = parser.parse_args()
    by_file = {name: read_sample(args.data_directory, name, args.rows) for name in FILES[args.split]}
    samples = {"sentences": [cell for name, sample in by_file.items() if "xnli" not in name for cell in sample]}
    samples["windows"] = sample_windows(samples["sentences"])
    if args.split == "test":
        strings = read_sample(args.data_directory, "tests/interface", 1000)
        samples["interface"] = [(lang, text) for lang, text in strings if 1 <= len(split_words(text, lang)) <= 3]
    else:
        samples["XNLI"] = by_file["nli/xnli-dev"]
    for name in args.detectors.split(","):
        start = time.process_time()
        try:
            detect = load_detector(name)
        except ImportError:
            continue
        detect("The dog sleeps in the garden.")
        startup_time, start = time.process_time() - start, time.process_time()
        accuracies = [
            f"{label} ({len(sample)}) {sum(detect(text) == lang for lang, text in sample) / len(sample):.2%}"
            for label, sample in samples.items()
        ]
        time_per_text = (time.process_time() - start) / sum(map(len, samples.values()))
        print(f"{name}: {', '.join(accuracies)}; start-up {startup_time:.3f} s, {time_per_text * 1e6:.0f} µs per text")


if __name__ == "__main__":
    main()

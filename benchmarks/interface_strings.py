"""Compare t5-small in anytell and in transformers on interface strings: chrF, and intact placeholders.

python benchmarks/interface_strings.py DATA_DIRECTORY [--count 589] [--to de]
"""

import argparse
import re
from pathlib import Path

from eager_t5 import load_t5, translate_with_t5
from samples import T5_MODEL, sample_sentences, translate_texts

import anytell
from anytell.evaluation.metrics import translation_scores

PLACEHOLDER = re.compile(r"\{\{.*?\}\}|%?\{\w+\}|%(?:\(\w+\)|\d\$)?[sd]|</?\w+")


def print_scores(name: str, texts: list[str], outputs: list[str], references: list[str], to: str) -> None:
    is_intact = [
        sorted(PLACEHOLDER.findall(text)) == sorted(PLACEHOLDER.findall(output))
        for text, output in zip(texts, outputs, strict=True)
        if PLACEHOLDER.search(text)
    ]
    chrf = translation_scores(outputs, references, to)["chrF"]
    print(
        f"{name}: chrF {chrf:.1f} on {len(texts)}; placeholders intact in {sum(is_intact)} of {len(is_intact)}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--count", type=int, default=589)
    parser.add_argument("--to", default="de", choices=["de", "fr"])
    args = parser.parse_args()
    sources, targets = sample_sentences(args.data_directory, "tests/interface", args.count, args.to)
    print_scores("anytell", sources, translate_texts(anytell.load(T5_MODEL), sources, 4, args.to), targets, args.to)
    print_scores("transformers", sources, translate_with_t5(*load_t5(), sources, args.to), targets, args.to)

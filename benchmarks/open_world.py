"""Score captions and zero-shot classification on varied images: python benchmarks/open_world.py DATA [--split val].

"Names the subject" is the fraction of captions of `open-world/things` that share a word with the class's names.
"""

import argparse
import re
from pathlib import Path

import numpy as np

import anytell
from anytell.inputs.corpora import read_captions

IGNORED_WORDS = set("the and black white red green blue common great american european".split())
CLASS_COUNT = 200
FAULT_PATTERNS = {
    "doubled word": r"\b(\w+) \1\b",
    "wrong article": r"\ba (?!one|uni|us[aeu]|ut[eio]|uk|eu|ewe)[aeiou]|\ban (?!h[oe]|[xs]-)[^aeiou\W]",
    "unfilled placeholder": r"<\d",
}


def get_word_stems(text: str) -> set[str]:
    words = re.findall("[a-z]{3,}", text.lower())
    return {re.sub("(es|s|e)$", "", word) for word in words if word not in IGNORED_WORDS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--model", default="default")
    args = parser.parse_args()
    model = anytell.load(args.model)
    rows = read_captions(args.data / "open-world" / "things" / f"{args.split}.tsv.xz", "en")
    paths = [row.image for row in rows]
    texts = [result.text for result in model.caption(paths)]
    is_named = [bool(get_word_stems(text) & get_word_stems(row.text)) for text, row in zip(texts, rows, strict=True)]
    print(f"Names the subject: {np.mean(is_named):.1%} of {len(rows)}")
    for fault, pattern in FAULT_PATTERNS.items():
        print(f"{fault}: {[text for text in texts if re.search(pattern, text.lower())]}")
    labels = [row.text.split(",")[0] for row in rows[:CLASS_COUNT]]
    predictions = model.classify(labels, images=paths[:CLASS_COUNT])
    accuracy = np.mean([prediction.label == label for prediction, label in zip(predictions, labels, strict=True)])
    print(f"Classification among {len(labels)} names: {accuracy:.1%}")


if __name__ == "__main__":
    main()

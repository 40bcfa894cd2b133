"""Measure the alignment accuracy of entity markers and the fraction of proper names that are preserved.

    python benchmarks/fidelity.py DATA [--model MODEL] [--split val]

DATA contains multi30k/, tests/flores-* and the MUSE dictionaries in dictionaries/.
"""

import argparse
import random
import re
from collections import defaultdict
from pathlib import Path

from samples import sample_sentences, translate_texts

import anytell

MAX_SENTENCES = 10_000  # exceeds the size of every split
WORD_PATTERN = re.compile(r"[^\W\d_]+")


def evaluate_markers(model: anytell.Model, data_directory: Path, split: str) -> None:
    """Mark one word per sentence, and print how often the output markers enclose a dictionary translation of it.

    The word has at least four letters and a dictionary translation that occurs in the unmarked output.
    """
    dictionary = defaultdict(set)
    for path in data_directory.glob("dictionaries/en-de.*.txt"):
        for english, german in map(str.split, path.read_text("utf-8").splitlines()):
            dictionary[english].add(german)
    texts, _ = sample_sentences(data_directory, f"multi30k/{split}", MAX_SENTENCES)
    rng, marked_texts, expected_word_sets = random.Random(0), [], []
    for text, unmarked_output in zip(texts, translate_texts(model, texts), strict=True):
        output_words = set(WORD_PATTERN.findall(unmarked_output.lower()))
        candidates = [
            match
            for match in WORD_PATTERN.finditer(text)
            if len(match[0]) > 3 and dictionary[match[0].lower()] & output_words
        ]
        if candidates:
            match = rng.choice(candidates)
            marked_texts.append(f"{text[: match.start()]}<e1>{match[0]}</e1>{text[match.end() :]}")
            expected_word_sets.append(dictionary[match[0].lower()])
    paired_count = aligned_count = 0
    for output, expected_words in zip(translate_texts(model, marked_texts), expected_word_sets, strict=True):
        paired_count += re.findall("</?e1>", output) == ["<e1>", "</e1>"]
        marked_span = output.partition("<e1>")[2].partition("</e1>")[0]
        aligned_count += not expected_words.isdisjoint(WORD_PATTERN.findall(marked_span.lower()))
    sentence_count = len(marked_texts)
    print(
        f"Markers, {sentence_count} sentences: {paired_count / sentence_count:.1%} paired, "
        f"{aligned_count / sentence_count:.1%} correctly aligned"
    )


def evaluate_names(model: anytell.Model, data_directory: Path, split: str) -> None:
    """Print the fraction of names copied. A name is a capitalized non-initial word that is also in the reference."""
    texts, references = sample_sentences(data_directory, f"tests/flores-{split}", MAX_SENTENCES)
    name_count = copied_count = 0
    for text, reference, output in zip(texts, references, translate_texts(model, texts), strict=True):
        capitalized_words = {word for word in WORD_PATTERN.findall(text)[1:] if word[0].isupper()}
        expected_names = capitalized_words.intersection(WORD_PATTERN.findall(reference))
        name_count += len(expected_names)
        copied_count += len(expected_names.intersection(WORD_PATTERN.findall(output)))
    print(f"Names, {name_count}: {copied_count / name_count:.1%} copied")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--split", choices=("val", "test"), default="test")
    args = parser.parse_args()
    for evaluate in (evaluate_markers, evaluate_names):
        evaluate(anytell.load(args.model), args.data, args.split)


if __name__ == "__main__":
    main()

"""Tests of the checks of a parallel corpus."""

import random
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from anytell.apps.cli import configure_logging, main
from anytell.inputs.corpora import Bitext
from anytell.training.data.datasets import DataSource
from anytell.training.data.pair_checks import check_pairs, find_misalignment, remove_training_overlap


def generate_pairs(count, seed=0):
    """Return word-for-word translations of random sentences with a Zipfian vocabulary."""
    rng, weights = random.Random(seed), [1 / rank for rank in range(1, 501)]
    sentences = [rng.choices(range(500), weights, k=rng.randint(4, 14)) for _ in range(count)]
    return [tuple(" ".join(f"{prefix}{word}" for word in words) for prefix in "st") for words in sentences]


def shift_targets(pairs, offset, start=0):
    sources, targets = map(list, zip(*pairs, strict=True))
    return list(
        zip(sources, targets[:start] + targets[start + offset :] + targets[start : start + offset], strict=True)
    )


@settings(max_examples=5)
@given(st.integers(100, 900), st.integers(0, 99), st.integers(1, 3))
def test_find_misalignment_reports_offset_of_shifted_corpus_only(count, seed, offset):
    pairs = generate_pairs(count, seed)
    assert find_misalignment(pairs) is None
    assert find_misalignment(shift_targets(pairs, offset)) == (0, -offset)


def test_find_misalignment_locates_missing_line_and_detects_unrelated_targets():
    pairs = generate_pairs(1200)
    assert find_misalignment(shift_targets(pairs, 1, start=800)) == (800, -1)
    assert find_misalignment(shift_targets(pairs, 50)) == (0, None)


def test_find_misalignment_does_not_report_word_list():
    assert find_misalignment([(f"{index}s", f"{index}t") for index in range(500)]) is None


def test_train_command_rejects_misaligned_corpus_before_training(tmp_path, capsys):
    path = tmp_path / "pairs.en-de.tsv"
    path.write_text("".join(f"{source}\t{target}\n" for source, target in shift_targets(generate_pairs(300), 1)))
    assert main(["train", "translate", f"data={path}", "--output", str(tmp_path / "run")]) == 1
    assert "each en text matches the de text 1 line(s) earlier" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_duplicates_and_validation_overlap_are_reported(capsys):
    configure_logging()
    train = Bitext("train", "en", "de", [("a", "x"), ("a", "x"), ("b", "y")])
    check_pairs([(DataSource(Path("train.tsv")), train)])
    (validation,) = remove_training_overlap([Bitext("val", "en", "de", [("b", "z"), ("c", "z")])], [train])
    assert validation.pairs == [("c", "z")]
    stderr = capsys.readouterr().err
    assert "1 of 3 pairs are duplicates" in stderr and "1 of the 2 en-de pairs of val also occur in data" in stderr

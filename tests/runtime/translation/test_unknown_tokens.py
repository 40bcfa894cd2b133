"""Restoring the characters that a vocabulary lacks."""

import string

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from anytell.runtime.results import Result
from anytell.runtime.translation.unknown_tokens import UNKNOWN_MARK, decode_with_unknown_marks, restore_unknown_tokens

TOKENIZER = Tokenizer(
    models.Unigram([(piece, -1.0) for piece in ["</s>", "<unk>", *string.ascii_letters, *"▁.,-'éäü"]], 1, False)
)
TOKENIZER.pre_tokenizer, TOKENIZER.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
TOKENIZER.add_special_tokens(["</s>", "<unk>"])


def restore_text(output_text, source_text, lang):
    """Return the result for a model that generates the tokens of `output_text`."""
    marked_text = decode_with_unknown_marks(TOKENIZER, [*TOKENIZER.encode(output_text).ids, 0])
    return restore_unknown_tokens(Result(marked_text, lang, 0.9, (marked_text,)), source_text, TOKENIZER)


@pytest.mark.parametrize(
    ("lang", "source_text", "expected"),
    [
        ("de", "Open file", "Datei Öffnen"),
        ("de", "Changes for older doctors", "Änderungen für Ältere Ärzte"),
        ("de", "Oil from Austria and Egypt", "Öl aus Nieder-Österreich und Ägypten"),
        ("de", "García left São Paulo, changes", "Änderungen, São Paulo und García"),
        ("de", "a ~ b ^ c", "x ~ y ^ z"),
        ("fr", "At Christmas", "À Noël, mon cœur est naïf. Être l'œuvre. Ça va."),
        ("ro", "The country", "Țara"),
    ],
)
def test_missing_characters_are_restored(lang, source_text, expected):
    assert restore_text(expected, source_text, lang) == Result(expected, lang, 0.9, (expected,))


def test_unresolved_token_is_removed_and_lowers_the_confidence():
    result = restore_text("ein € Preis", "a price", "de")
    assert result.text == "ein Preis" and result.confidence < 0.5


@given(st.text(f"ab í~{UNKNOWN_MARK}", max_size=12), st.text(f"ab í~{UNKNOWN_MARK}", max_size=12))
def test_result_never_contains_a_mark(output_text, source_text):
    assert UNKNOWN_MARK not in restore_text(output_text, source_text, "de").text

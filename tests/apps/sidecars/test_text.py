"""Tests of caption affixes, and of appending to a text sidecar."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anytell.apps.output_formats import CaptionRecord
from anytell.apps.sidecars.text import Affixes, TextSidecarFormat, append_caption
from anytell.errors import InputError
from anytell.runtime.results import Result


@pytest.mark.parametrize(
    ("affixes", "caption", "expected"),
    [
        (Affixes(), "A dog.", "A dog."),
        (Affixes("ohwx"), "A dog.", "ohwx A dog."),
        (Affixes("ohwx,", ", 4k"), "A dog.", "ohwx, A dog, 4k"),
        (Affixes("ohwx, ", "Film grain."), "A dog.", "ohwx, A dog. Film grain."),
        (Affixes("ohwx", "4k", is_tag_list=True), "dog, lawn", "ohwx, dog, lawn, 4k"),
        (Affixes("ohwx,", ", 4k", is_tag_list=True), "dog", "ohwx, dog, 4k"),
    ],
)
def test_affixes_insert_one_separator(affixes, caption, expected):
    assert affixes.apply(caption) == expected


@pytest.mark.parametrize(
    ("existing_text", "caption", "affixes", "expected"),
    [
        ("", "A dog.", Affixes("ohwx,"), "ohwx, A dog."),
        ("sketch, outdoors\r\n", "A dog.", Affixes(), "sketch, outdoors, A dog."),
        ("Rex in 2019.", "A dog.", Affixes("ohwx,"), "ohwx, Rex in 2019. A dog."),
        ("A dogsled.", "A dog.", Affixes(), "A dogsled. A dog."),
        ("A dog.", "A dog.", Affixes("ohwx,"), "ohwx, A dog."),
        ("ohwx, A dog., 4k", "dog, lawn", Affixes("ohwx", "4k", True), "ohwx, A dog., dog, lawn, 4k"),
        ("Hot_Dog, ohwx", "hot dog, dog", Affixes("ohwx", is_tag_list=True), "Hot_Dog, ohwx, dog"),
        ("category", "dog", Affixes("cat", is_tag_list=True), "cat, category, dog"),
    ],
)
def test_append_caption_adds_only_missing_text(existing_text, caption, affixes, expected):
    assert append_caption(existing_text, caption, affixes) == expected


_WORDS = st.sampled_from(["dog", "a dog", "lawn", "ohwx", "4k", "Rex.", "狗"])


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(_WORDS, max_size=3),
    st.sampled_from([", ", " ", "\n"]),
    st.lists(_WORDS, min_size=1, max_size=3, unique=True),
    st.builds(
        Affixes, st.sampled_from(["", "ohwx", "ohwx, ", "a dog"]), st.sampled_from(["", "4k", ", 4k"]), st.booleans()
    ),
)
def test_append_caption_is_idempotent_and_preserves_words(existing_words, separator, caption_words, affixes):
    caption = ", ".join(caption_words)
    text = append_caption(separator.join(existing_words), caption, affixes)
    assert append_caption(text, caption, affixes) == text
    assert append_caption(affixes.apply(caption), caption, affixes) == affixes.apply(caption)
    assert all(word.rstrip(".") in text for word in existing_words + caption_words)


def test_append_reads_byte_order_marks_and_rejects_unknown_encodings():
    sidecar_format = TextSidecarFormat(Affixes(), merges=True)
    record = CaptionRecord("a.jpg", [Result("A dog.", "en", 0.9)])
    for encoding in ("utf-8-sig", "utf-16"):
        assert sidecar_format.serialize(record, "Café.\r\n".encode(encoding)).decode() == "Café. A dog.\n"
    with pytest.raises(InputError, match=r"a\.txt, line 1"):
        sidecar_format.serialize(record, "Café.".encode("cp1252"))

"""The text rules with the built-in translator."""

import pytest

import anytell
from anytell.runtime.translation import translator


@pytest.fixture(scope="module")
def model():
    return anytell.load("small")


@pytest.mark.parametrize(
    ("text", "to", "expected"),
    [
        ("It costs 1,000 dollars.", "de", "1.000 Dollar"),
        ("It costs 2 trillion dollars.", "de", "2 Billionen"),
        ("Er hat 3 Billionen Dollar.", "zh", "3万亿"),
        ("The plane lands at 11 pm.", "de", "um 23 Uhr"),
        ("Wir wohnen im 3. Stock.", "en", "3rd floor"),
        ("Add 250 ml of milk.", "de", "250 ml"),
        ("Use HTTPS to fetch the EXE.", "de", "HTTPS"),
        ("DER HUND SCHLÄFT IM GARTEN.", "en", "IN THE GARDEN"),
        ("WARNING: The floor is wet.", "de", "WARNUNG: Der"),
        ("A Boston Terrier is running on lush green grass in front of a white fence.", "de", "Ein Boston Terrier"),
        ("Der Zug fällt heute aus.", "de", "Der Zug fällt heute aus."),
    ],
)
def test_translation_contains_expected_text(model, text, to, expected):
    assert expected in model.translate([text], to)[0].text


def test_truncated_output_is_generated_again_or_flagged(model, monkeypatch):
    texts = ["Two children play with a red ball in the park."]
    expected = model.translate(texts, "de", source="en")[0].text
    monkeypatch.setattr(translator, "LENGTH_RATIO", 0)
    assert model.translate(texts, "de", source="en")[0].text == expected
    monkeypatch.setattr(translator, "RETRY_LENGTH_RATIO", 0)
    assert model.translate(texts, "de", source="en")[0].confidence == 0

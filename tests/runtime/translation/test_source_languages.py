import pytest

from anytell.errors import InputError
from anytell.runtime.translation.source_languages import group_by_source_language

SOURCE_LANGUAGES = ["en", "de", "fr", "zh"]
GERMAN_TEXT = "Der kleine Hund läuft jeden Morgen über die Wiese. Danach schläft er den ganzen Tag im Garten."


@pytest.mark.parametrize(
    ("text", "to", "expected"),
    [
        ("Hello", "de", "en"),
        ("Danke", "en", "de"),
        ("Pause", "de", "en"),
        ("我是学生。", "en", "zh"),
        ("Der Zug fällt heute aus.", "de", "de"),
        (GERMAN_TEXT, "de", "de"),
        (f"{GERMAN_TEXT} Keep out. Thank you.", "de", "en"),
        ("12:30", "de", "en"),
    ],
)
def test_single_text_is_assigned_its_language(text, to, expected):
    assert group_by_source_language([text], SOURCE_LANGUAGES, to) == {expected: [0]}


def test_short_texts_are_assigned_the_combined_language():
    texts = [GERMAN_TEXT, "Name", "Русский", "The little dog runs across the wide green meadow."]
    assert group_by_source_language(texts, SOURCE_LANGUAGES, "fr") == {"de": [0, 1, 2], "en": [3]}


def test_short_sentences_keep_their_own_languages():
    texts = ["Guten Morgen, mein Freund.", "Good morning, my friend."]
    assert group_by_source_language(texts, SOURCE_LANGUAGES, "fr") == {"de": [0], "en": [1]}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Watoto wanacheza mpira katika uwanja wa shule.", "Swahili"),
        ("நாய் தூங்குகிறது.", "Tamil"),
        ("Привет", "Russian"),
        ("Собака спит в саду возле старого дома.", "Russian"),
    ],
)
def test_unsupported_language_is_refused_by_name(text, name):
    with pytest.raises(InputError, match=name):
        group_by_source_language([text], SOURCE_LANGUAGES, "de")

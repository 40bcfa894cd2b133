import unicodedata

import pytest

from anytell.inputs.language_detection import detect_languages, detect_reliable_language


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("我是学生。", "zh"),
        ("我有一只狗。", "zh"),
        ("我們說的是這個。", "zh-Hant"),
        ("東京駅", "ja"),
        ("これは REST API です。", "ja"),
        ("안녕하세요", "ko"),
        ("Hello", "en"),
        ("Danke", "de"),
        ("DER HUND SCHLÄFT IM GARTEN.", "de"),
        (unicodedata.normalize("NFD", "Das Mäd\xadchen öffnet die Tür."), "de"),
        ("Voir https://example.org/the/quick/brown/fox et <b>{user_name}</b> aussi", "fr"),
        ("一个穿着蓝色泳裤的男孩在海滩上。\0\ud83d\x85\n", "zh"),
        ("The word 猫 means cat.\n\ud83d", "en"),
    ],
    ids=ascii,
)
def test_detect_languages_ranks_expected_language_first(text, expected):
    lang, probability = detect_languages(text)[0]
    assert lang == expected
    assert 0 < probability <= 1


def test_detection_abstains_without_enough_letters():
    assert detect_languages("") == detect_languages("12 🎂") == []
    assert detect_reliable_language("Guten Morgen") is None
    assert detect_reliable_language("The little dog runs across the wide green meadow.") == "en"

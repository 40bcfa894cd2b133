"""The smoke test accepts valid paraphrases, and rejects the outputs of a broken model."""

import pytest

from anytell.convert.mozilla.smoke_test import find_failure, find_sentence_defect, read_smoke_sentences


def test_references_pass_and_untranslated_sources_fail():
    sentences = read_smoke_sentences()
    for lang, scripts in sentences.items():
        for translations in scripts:
            for index, (sentence, english) in enumerate(zip(translations, sentences["en"][0], strict=True)):
                assert find_sentence_defect(sentence, index, lang) is None
                assert lang == "en" or (
                    find_sentence_defect(english, index, lang) and find_sentence_defect(sentence, index, "en")
                )


@pytest.mark.parametrize(
    ("text", "index", "lang"),
    [
        ("In der Bibliothek befinden sich 347 Bücher.", 0, "de"),
        ("The library has 347 books.", 0, "en"),
        ("The village has a population of 562.", 2, "en"),
        ("562 people live in the village.", 2, "en"),
        ("Le village compte 562 habitants.", 2, "fr"),
        ("Biblioteket har 347 bøker.", 0, "nb"),
        ("এই বাড়িটি ১৯৮৭ সালে তৈরি করা হয়।", 1, "bn"),
        ("این خانه در سال ۱۹۸۷ ساخته شده است.", 1, "fa"),
        ("這間房子是一九八七年建的。", 1, "zh-Hant"),
        ("图书馆藏书347册。", 0, "zh"),
        ("村里有562人。", 2, "zh"),
        ("这个村子里有562人居住。", 2, "zh"),
        ("この村には562人の人々が暮らしている。", 2, "ja"),
        ("이 집은 1987 년에 건축되었다.", 1, "ko"),
    ],
)
def test_paraphrase_passes(text, index, lang):
    assert find_sentence_defect(text, index, lang) is None


@pytest.mark.parametrize(
    ("text", "defect"),
    [
        ("", "implausible length"),
        ("Es gibt 347 " + "Bücher " * 20, "implausible length"),
        ("Es gibt 374 Bücher in der Bibliothek.", "lacks the number 347"),
        ("Il y a 347 livres dans la bibliothèque.", "does not resemble"),
        ("Versicherung 347 Zukunft Kampf auf", "does not resemble"),
    ],
)
def test_defective_output_fails(text, defect):
    assert defect in find_sentence_defect(text, 0, "de")


def test_one_free_translation_is_tolerated_but_two_defects_are_not():
    outputs = [*read_smoke_sentences()["de"][0][:2], "Das Dorf hat 562 Einwohner."]
    assert find_sentence_defect(outputs[2], 2, "de") and find_failure(outputs, "en", "de") is None
    assert "lacks the number 347" in find_failure(["Es gibt Bücher in der Bibliothek.", *outputs[1:]], "en", "de")

import gettext
import re

import pytest

from anytell.errors import UsageError
from anytell.inputs import languages
from anytell.inputs.languages import get_language_name, normalize_language, resolve_language

MOZILLA_CODES = """ar az be bg bn bs ca cs da de el en es et fa fi fr gu hbs he hi hr hu id is it ja kn ko lt lv ml ms
nb nl nn no pl pt ro ru sk sl sq sr sv ta te th tr uk vi zh zh_hant"""


def test_resolve_language_accepts_aliases():
    available = ["en", "de", "zh"]
    assert {
        resolve_language(code, available) for code in ["zh", "zh-Hans", "zh_CN", "ZH-cn", "zho_Hans", "zh-Hans-HK"]
    } == {"zh"}
    assert {resolve_language(code, available) for code in ["de-AT", "deu", "German", "de_DE.UTF-8"]} == {"de"}
    assert (get_language_name("de-AT"), get_language_name("xx"), normalize_language("YO-ng")) == ("German", "xx", "yo")


def test_resolve_language_prefers_exact_variant():
    available = ["pt-BR", "pt", "kk-Cyrl", "kk-Latn"]
    assert [resolve_language(code, available) for code in ["pt_br", "pt-PT", "kaz_latn"]] == ["pt-BR", "pt", "kk-Latn"]


@pytest.mark.parametrize("code", ["zh-Hant", "zh_TW", "zt", "xx", "", "de,en"])
def test_resolve_language_error_lists_available_codes(code):
    with pytest.raises(UsageError, match="en, de, zh"):
        resolve_language(code, ["en", "de", "zh"])


def test_every_model_language_has_name_script_and_plural_rule():
    for code in MOZILLA_CODES.split():
        assert languages.is_language(code)
        assert normalize_language(get_language_name(code)) == normalize_language(code)
        assert len(languages.get_script(code)) == 4
        count, expression = re.fullmatch(
            r"nplurals=(\d); plural=(.*);", languages.get_gettext_plural_forms(code)
        ).groups()
        assert {gettext.c2py(expression)(n) for n in [*range(200), 10**6]} == set(range(int(count)))


@pytest.mark.parametrize("label", ["src", "tgt", "tok", "txt", "dev", "text", "doi", "../en", "a_b_c_d", ""])
def test_corpus_labels_are_not_languages(label):
    assert not languages.is_language(label)
    assert languages.get_text_direction(label) == "ltr"


@pytest.mark.parametrize(
    ("code", "tag", "regional_tag", "gettext_locale"),
    [
        ("German", "de", "de-DE", "de"),
        ("pt_br", "pt-BR", "pt-BR", "pt_BR"),
        ("zh", "zh", "zh-CN", "zh_CN"),
        ("zh_hant", "zh-Hant", "zh-TW", "zh_TW"),
        ("no", "nb", "nb-NO", "nb"),
    ],
)
def test_language_tag_formats(code, tag, regional_tag, gettext_locale):
    assert languages.format_language_tag(code) == tag
    assert languages.format_language_tag(code, with_region=True) == regional_tag
    assert languages.format_gettext_locale(code) == gettext_locale


def test_direction_and_plural_categories():
    assert [languages.get_text_direction(code) for code in ["ar", "he-IL", "ckb", "de"]] == ["rtl"] * 3 + ["ltr"]
    assert languages.get_plural_categories("ru") == ("one", "few", "many", "other")
    assert languages.get_plural_categories("zh") == ("other",)
    assert languages.select_plural_category("en", 23, ordinal=True) == "few"
    assert languages.get_gettext_plural_forms("ga").startswith("nplurals=5;")

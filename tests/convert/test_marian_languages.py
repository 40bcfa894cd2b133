"""Language groups and target tags of Marian checkpoints."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anytell.convert.marian_languages import LANGUAGE_GROUPS, expand_language_code, parse_target_tags

TAGS = "mar kaz_Cyrl kaz_Latn pt pt_BR pt_br cmn cmn_Hans cmn_Hant yue ara arb srp_Latn srp_Cyrl kab deu".split()


@pytest.mark.parametrize(
    ("code", "expected"),
    [("deu", {"de"}), ("de+nl", {"de", "nl"}), ("zle", {"ru"}), ("mul", {"ru", "ja"}), ("ROMANCE", {"fr", "pt"})],
)
def test_language_code_expands_to_its_members(code, expected):
    assert expected <= set(expand_language_code(code))


def test_groups_expand_to_two_letter_codes():
    assert {len(lang) for group in LANGUAGE_GROUPS for lang in expand_language_code(group)} == {2}


def test_language_code_selects_its_usual_variant():
    prompts = parse_target_tags([f">>{tag}<<" for tag in TAGS])
    expected = {"mr": "mar", "kk": "kaz_Cyrl", "kk-Latn": "kaz_Latn", "pt": "pt", "pt-BR": "pt_BR", "zh": "cmn_Hans"}
    assert {code: prompts[code].strip("<>") for code in expected} == expected
    assert prompts["zh-Hant"] == ">>cmn_Hant<<"


@given(st.lists(st.sampled_from(TAGS), unique=True))
def test_every_tag_can_be_selected(codes):
    tags = [f">>{code}<<" for code in codes]
    assert set(parse_target_tags(tags).values()) == set(tags)

"""Tests for SRT, WebVTT and ASS translation."""

import pytest

from tests.support.documents import (
    ASS_DIALOGUE_PREFIX,
    ASS_HEADER,
    build_srt,
    collect_translator_inputs,
    translate_source,
)

TIMING_LINE = "00:00:03,250 --> 00:00:05,000"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_srt_preserves_timing_lines(newline):
    source = f"7\n{TIMING_LINE}\nShut the window.\n\n9\n{TIMING_LINE} X1:5\n\n10\n{TIMING_LINE}\n42\n".replace(
        "\n", newline
    )
    expected = source.replace("Shut the window.", "Mach zu.")
    assert translate_source("a.srt", source, {"Shut the window.": "Mach zu."}) == expected


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_vtt_translates_only_cue_text(newline):
    source = (
        "WEBVTT - a film\n\nSTYLE\n::cue { color: red }\n\nintro\n00:03.250 --> 00:05.000 align:start line:0\n"
        "<v Ann Lee>Shut the window &amp; go.\n\nNOTE keep this\n\nlast one\n00:05.000 --> 00:06.000\n"
    ).replace("\n", newline)
    expected = source.replace("Shut the window &amp; go.", "a &lt; b --&gt; c")
    assert translate_source("a.vtt", source, {"Shut the window & go.": "a < b --> c"}) == expected


def test_srt_preserves_cue_tags_and_speaker_lines():
    translation = {"Who is there?": "Wer ist da?", "Only me.": "Nur ich."}
    output = translate_source("a.srt", build_srt("{\\an8}<i>Who is there?</i>\n- Only me."), translation)
    assert output == build_srt("{\\an8}<i>Wer ist da?</i>\n- Nur ich.")


@pytest.mark.parametrize(
    "cue, expected_inputs",
    [
        ("I think that\nDr.\nLee is here.", ["I think that Dr. Lee is here."]),
        ("I saw the <i>big\nred</i> dog.", ["I saw the <g1>big red</g1> dog."]),
        ("<i>I think</i>\n<i>I know.</i>", ["I think I know."]),
        ("- Tea\n- Coffee", ["Tea", "Coffee"]),
        ("[door slams]\nGo away\nANN: No", ["[door slams]", "Go away", "ANN: No"]),
        ("<b>Chapter one</b>\n<u>The gate</u>", ["Chapter one", "The gate"]),
        ("我们今天\n去公园。", ["我们今天去公园。"]),
    ],
)
def test_srt_joins_lines_only_within_sentence(cue, expected_inputs):
    assert collect_translator_inputs("a.srt", build_srt(cue)) == expected_inputs


@pytest.mark.parametrize(
    "translation, expected_cue",
    [
        ("Wenn es regnet, bleiben wir hier.", "Wenn es regnet,\nbleiben wir hier."),
        ("下雨的话，我们留下。", "下雨的话，\n我们留下。"),
        ("Nein.", "Nein."),
    ],
)
def test_srt_reflows_translation_to_source_line_count(translation, expected_cue):
    assert translate_source("a.srt", build_srt("If it rains we\nwill stay here."), lambda _: translation) == build_srt(
        expected_cue
    )


def test_srt_merges_sentence_across_adjacent_cues():
    cues = ("<i>I have seen</i>", "<i>the old house.</i>", "Good.")
    translation = {"I have seen the old house.": "Ich habe das alte Haus gesehen.", "Good.": "Gut."}
    assert translate_source("a.srt", build_srt(*cues), translation) == build_srt(
        "<i>Ich habe das</i>", "<i>alte Haus gesehen.</i>", "Gut."
    )
    assert collect_translator_inputs("a.srt", build_srt(*cues, interval_seconds=10)) == [
        "I have seen",
        "the old house.",
        "Good.",
    ]


def test_srt_translates_cues_separately_if_merged_translation_is_too_short():
    translation = {"Thank you.": "Danke.", "Thank": "Dank", "you.": "dir."}
    assert translate_source("a.srt", build_srt("Thank", "you."), translation) == build_srt("Dank", "dir.")


def test_vtt_preserves_word_timestamp_order():
    header = "WEBVTT\n\n00:01.000 --> 00:04.000\n"
    output = translate_source(
        "a.vtt", header + "one<00:02.000><c> red</c><00:03.000><c> car</c>", {"one red car": "une auto rouge"}
    )
    assert output == header + "une<00:02.000><c> auto</c><00:03.000><c> rouge</c>"


@pytest.mark.parametrize(
    "text, expected",
    [
        (r"{\pos(1,2)}yes, a {\i1}big{\i0}\hdog\Nbarks{note}", r"{\pos(1,2)}YES, A {\i1}BIG{\i0}\hDOG\NBARKS{note}"),
        (r"{\p1}m 0 0 l 5 5{\p0}sign", r"{\p1}m 0 0 l 5 5{\p0}SIGN"),
        (r"{\an7\p1}m 0 0 l 5 5", r"{\an7\p1}m 0 0 l 5 5"),
    ],
)
def test_ass_preserves_overrides_drawings_and_comments(text, expected):
    comment_line = ASS_DIALOGUE_PREFIX.replace("Dialogue", "Comment") + "keep\r\n"
    assert (
        translate_source("a.ass", f"{ASS_HEADER}{ASS_DIALOGUE_PREFIX}{text}\r\n{comment_line}")
        == f"{ASS_HEADER}{ASS_DIALOGUE_PREFIX}{expected}\r\n{comment_line}"
    )


def test_subtitles_escape_markup_in_translation():
    assert translate_source("a.srt", build_srt("Hi"), lambda _: "<b>a\n\n1 --> {\\an8}") == build_srt("‹b>a  1 → {an8}")
    assert (
        translate_source("a.ass", f"{ASS_HEADER}{ASS_DIALOGUE_PREFIX}Hi", lambda _: "{\\b1}a\nb")
        == f"{ASS_HEADER}{ASS_DIALOGUE_PREFIX}｛\\b1}}a b"
    )


@pytest.mark.parametrize(
    "cues, expected_inputs",
    [
        (("Ich habe den", "Schlüssel nicht gefunden."), ["Ich habe den Schlüssel nicht gefunden."]),
        (("Yesterday we met", "Anna at home."), ["Yesterday we met Anna at home."]),
        (("Good morning", "The train is late."), ["Good morning", "The train is late."]),
        (("Chapter One", "Anna sleeps."), ["Chapter One", "Anna sleeps."]),
        (("I wonder...", "Go home."), ["I wonder...", "Go home."]),
    ],
)
def test_srt_joins_cues_before_capitalized_noun(cues, expected_inputs):
    assert collect_translator_inputs("a.srt", build_srt(*cues)) == expected_inputs


@pytest.mark.parametrize("trailing, leading", [("...", "..."), ("…", ""), ("", "… ")])
def test_srt_preserves_continuation_ellipses(trailing, leading):
    source = build_srt(f"Yesterday we have{trailing}", f"{leading}painted the kitchen.")
    output = translate_source(
        "a.srt", source, {"Yesterday we have painted the kitchen.": "Gestern haben wir die Küche gestrichen."}
    )
    assert output == build_srt(f"Gestern haben wir{trailing}", f"{leading}die Küche gestrichen.")


@pytest.mark.parametrize(
    "opening, closing", [(r"{\c&H0000FF&}", r"{\c}"), (r"{\1c&HFF&}", r"{\c&HFFFFFF&}"), (r"{\b1\fs40}", r"{\r}")]
)
def test_ass_style_follows_its_word(opening, closing):
    prefix = ASS_HEADER + ASS_DIALOGUE_PREFIX
    output = translate_source(
        "a.ass", f"{prefix}{opening}red{closing} dog", {"<g1>red</g1> dog": "chien <g1>rouge</g1>"}
    )
    assert output == f"{prefix}chien {opening}rouge{closing}"


def test_srt_brace_tags_are_paired():
    output = translate_source(
        "a.srt", build_srt("a {b}red{/b} dog"), {"a <g1>red</g1> dog": "un chien <g1> rouge</g1>"}
    )
    assert output.replace("  ", " ") == build_srt("un chien {b}rouge{/b}")


@pytest.mark.parametrize(
    "cue, expected",
    [
        ("say <lang fr>bon jour</lang>", "SAY <lang fr>bon jour</lang>"),
        ("<ruby>a<rt>b</rt></ruby> c", "A C"),
        ("thumbs.jpg#xywh=0,0,160,90", None),
        ('{"title": "a dog"}', None),
        ("A &#" + "1" * 4301, None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_vtt_preserves_non_prose_content(cue, expected):
    header = "WEBVTT\n\n00:01.000 --> 00:04.000\n"
    assert translate_source("a.vtt", header + cue) == header + (expected or cue)

"""Tests for the HTML standard's semantics, XHTML, and inline markup that touches a word."""

from xml.etree import ElementTree

import pytest

from anytell.errors import LimitError
from tests.support.documents import collect_translator_inputs, translate_source


@pytest.mark.parametrize(
    "source, expected",
    [
        ('<script lang="ts">a</script><pre lang="python">b</pre><template lang="pug">p c</template>', None),
        ('<a rel="tag">#<span>dogs</span></a> <a>@<span>ann</span></a>', None),
        ('<span class="material-icons">home</span><mat-icon>menu</mat-icon>', None),
        ("<option>A  red car<option value=b>blue", '<option value="A red car">A  RED CAR<option value=b>BLUE'),
        ('<body dir="rtl"><bdo dir="rtl">a</bdo>', '<body dir="ltr"><bdo dir="rtl">A</bdo>'),
        ('<li translate="no"><p>keep<li>a dog', '<li translate="no"><p>keep<li>A DOG'),
        ("<li translate=no><ul><li>keep</ul><li>a", "<li translate=no><ul><li>keep</ul><li>A"),
        (
            "<dt translate=no>a<dd>b<tr translate=no><td>c<tr><td>d",
            "<dt translate=no>a<dd>B<tr translate=no><td>c<tr><td>D",
        ),
        ('<p translate="no">a <b translate="">b</b>', '<p translate="no">a <b translate="">B</b>'),
        ('<th abbr="cost"><iframe srcdoc="&lt;p&gt;a">', '<th abbr="COST"><iframe srcdoc="&lt;p&gt;A">'),
        (f"<p title='&#{'1' * 4301}'>a &#{'1' * 4301};", f"<p title='&#{'1' * 4301}'>A &#{'1' * 4301};"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_html_follows_standard(source, expected):
    assert translate_source("a.html", source) == (expected or source)


def test_xhtml_remains_well_formed():
    source = '<?xml version="1.0" encoding="ISO-8859-1"?><html><p>café 5&#160;&#8364;</p></html>'.encode("latin-1")
    assert ElementTree.fromstring(translate_source("a.xhtml", source)).findtext("p") == "CAFÉ 5\xa0€"


@pytest.mark.parametrize(
    "source, translations, expected",
    [
        ("<ruby>狗<rp>(<rt>gǒu<rp>)</ruby>睡觉。", {"狗睡觉。": "The dog sleeps."}, "The dog sleeps."),
        ("<span>T</span>he dog sleeps.", {"The dog sleeps.": "Der Hund schläft."}, "<span>D</span>er Hund schläft."),
        ("Go <u>h</u>ome", {"Go <g1>home</g1>": "Geh <g1>nach Hause</g1>"}, "Geh <u>n</u>ach Hause"),
        ("Two <a>dog</a>s", {"Two <g1>dogs</g1>": "Zwei <g1>Hunde</g1>"}, "Zwei <a>Hunde</a>"),
        ("Drink H<sub>2</sub>O now", {"Drink <x1/> now": "Trink jetzt <x1/>"}, "Trink jetzt H<sub>2</sub>O"),
        ("A dog<sup>1</sup> runs", {"A dog<x1/> runs": "Ein Hund <x1/> rennt"}, "Ein Hund<sup>1</sup> rennt"),
        ("Go.<sup>1</sup> Run.", {"Go.": "Geh.", "Run.": "Lauf."}, "Geh.<sup>1</sup> Lauf."),
        ("<b>Note:</b> Go.", {"Note:": "Hinweis:", "Go.": "Geh."}, "<b>Hinweis:</b> Geh."),
        ("<b>Note</b>: Go.", {"<g1>Note</g1>:": "<g1>Hinweis</g1>:", "Go.": "Geh."}, "<b>Hinweis</b>: Geh."),
    ],
)
def test_inline_markup_follows_its_word(source, translations, expected):
    assert translate_source("a.html", source, translations) == expected
    assert translate_source("a.html", source, str) == source


@pytest.mark.parametrize("file_name", ["a.html", "a.md"])
def test_template_control_tags_are_boundaries(file_name):
    source = "Hello {{ user | title }} {% if a %}red dog{% else %}cat{% endif %}"
    assert collect_translator_inputs(file_name, source) == ["Hello <x1/>", "red dog", "cat"]


@pytest.mark.parametrize("file_name, line_break", [("a.html", "<br>"), ("a.txt", "\n")])
def test_line_after_article_continues_sentence(file_name, line_break):
    lines = ["Ich habe gestern Abend in der ganzen Wohnung den", "Schlüssel nicht gefunden."]
    assert collect_translator_inputs(file_name, line_break.join(lines)) == [" ".join(lines)]


def test_links_inside_sentence_are_not_split():
    assert collect_translator_inputs("a.html", "Use <a>this</a> / <a>that</a>") == ["Use <g1>this</g1> / <g2>that</g2>"]


def test_html_element_limit():
    with pytest.raises(LimitError, match="400,000 markup elements"):
        translate_source("a.html", "<i>" * 400_001, {})

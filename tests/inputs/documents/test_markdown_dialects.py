"""Tests for the Markdown extensions of site generators, and for front matter and heading links."""

import re
import tomllib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from anytell.errors import LimitError
from anytell.inputs.documents import translate_segments
from anytell.inputs.documents.text.markdown_anchors import find_link_fragments
from tests.support.consumers import render_commonmark, render_mkdocs_page
from tests.support.documents import collect_translator_inputs, translate_source, translate_to_reversed

# Only the text between ‹ and › is translated.
MKDOCS_BLOCKS = [
    "!!! note\n\n    ‹The dog sleeps.›\n\n        code here",
    '???+ tip inline end "‹A red hat›"\n    ‹The dog sleeps.›\n\n    === "‹Tab›"\n\n        ‹The cat sleeps.›',
    "/// note | ‹A title›\n‹The floor is wet.›\n///",
    "‹The cat sleeps.›\n{: .note }",
    "*[API]: Application interface",
    "‹Term›\n:   ‹The definition.›",
    "‹A› [‹small dog›](a.html){ .button } ‹runs.›",
    "‹Press› ++ctrl+c++ ‹for› ==‹bright›== H~2~O ‹or› H<sub>2</sub>O",
    "```js\nimport a from 'b';\n:::note\n```",
]
OTHER_BLOCKS = [
    ":::warning\n‹The floor is wet.›\n:::",
    ":::note[‹A title›]\n‹Text.›\n:::\n\n::: tip ‹Other title›\n‹Text.›\n:::\n\n::: {.callout-note}\n‹Text.›\n:::",
    "> [!tip]- ‹A red hat›\n> ‹The dog sleeps.›\n\n> [!NOTE]\n> ‹Text.›",
    "import Tabs from '@theme/Tabs';\nimport {\n  red,\n} from './a';\n\n"
    "export const name = 'a red dog';\n\n‹import taxes rise›",
    '--8<-- "red house.md"\n\n--8<--\nred house.md\n--8<--',
    "{% highlight python %}\nprint('a dog')\n\n# a comment\n{% endhighlight %}\n‹Text.›",
    "{{< highlight go >}}\nreturn the dog\n{{< /highlight >}}\n\n"
    '{{< hint info >}}\n‹Text.›\n{{< /hint >}}\n{{< code file="a" >}}\n‹More.›',
    '‹See› [‹this›]({{< ref "a_b c.md" >}}) ‹and› {% highlight c %}int dog;{% endhighlight %}',
    "‹See› [‹the class›][package.module] ‹and› [@doe, p. 3] {ref}`red book`",
    "‹A dog› &#" + "1" * 4301 + "; ‹runs.›",
]


def expand_template(template):
    """Return the source and its expected translation by `translate_to_uppercase`."""
    return re.sub("[‹›]", "", template), re.sub("‹(.*?)›", lambda match: match[1].upper(), template)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("template", MKDOCS_BLOCKS + OTHER_BLOCKS, ids=lambda template: template[:20])
def test_dialect_syntax_is_preserved(template, newline):
    source, expected = expand_template(f"‹Start.›\n\n{template}\n\n‹End.›\n".replace("\n", newline))
    assert translate_source("a.md", source) == expected
    assert translate_source("a.md", source, str) == source


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(MKDOCS_BLOCKS), min_size=1, max_size=4),
    st.sampled_from([translate_to_reversed, lambda text: text + text, lambda text: re.sub("<.*?>", "", text) + "!"]),
)
def test_mkdocs_renders_same_elements_after_translation(templates, translator):
    source, _ = expand_template("\n\n".join(templates))
    source_tags, output_tags = (
        sorted(re.findall("<[^>]+>", render_mkdocs_page(page)))
        for page in (source, translate_source("a.md", source, translator))
    )
    assert output_tags == source_tags


def test_link_to_heading_resolves_after_translation():
    source = "[Go](#the-red-house) [on](#the-red-house-1)\n\n# The *red* house\n\nThe red house\n---\n\n# Other\n"
    output = translate_source("a.md", source, lambda text: f"Das {text}")
    for render_page in (render_commonmark, render_mkdocs_page):
        page = render_page(output)
        assert re.search(r'<h1[^>]*><a id="the-red-house"></a>Das The <em>', page)
        assert re.search(r'<h2[^>]*><a id="the-red-house-1"></a>Das', page)
    assert output.endswith("# Das Other\n")


def test_heading_retains_id_that_another_page_links_to():
    link_fragments = frozenset(find_link_fragments("[a](../b.md#red-house) [c](https://example.org/#other)"))
    output = translate_segments(
        b"# Red house\n# Other\n",
        "b.mdx",
        lambda texts: [f"Das {text}" for text in texts],
        to="de",
        link_fragments=link_fragments,
    )
    assert output == b'# <a id="red-house"></a>Das Red house\n# Das Other\n'


@pytest.mark.parametrize("separator", [" • ", " | ", "\n", " / "])
def test_row_of_links_is_translated_by_label(separator):
    source = separator.join(["[Home](a)", "[**About us**](b)", "[Help](c)"])
    assert collect_translator_inputs("a.md", source) == ["Home", "About us", "Help"]
    assert translate_source("a.md", source) == separator.join(["[HOME](a)", "[**ABOUT US**](b)", "[HELP](c)"])


@pytest.mark.parametrize("translation", ["Ein Hund", 'Hund: "rot" #1', "No", "- 1"])
def test_front_matter_fields_are_translated(translation):
    fields = "title: A dog # note\ndescription: >\n  A red\n  dog\nlanguage: python\nslug: a dog\nnav:\n  title: Keep\n"
    output = translate_source("a.md", f"---\n{fields}---\n", lambda _: translation)
    expected = yaml.safe_load(fields) | {"title": translation, "description": f"{translation}\n"}
    assert yaml.safe_load(output.strip("-\n")) == expected and "# note" in output
    output = translate_source("a.md", "+++\ntitle = 'A dog'\n[a]\ntitle = 'Keep'\n+++\n", lambda _: translation)
    assert tomllib.loads(output.strip("+\n")) == {"title": translation, "a": {"title": "Keep"}}


def test_markdown_element_limit():
    with pytest.raises(LimitError, match="400,000 markup elements"):
        translate_source("a.md", "*a* " * 200_001, {})

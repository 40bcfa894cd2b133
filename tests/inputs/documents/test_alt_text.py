"""Tests for alt text insertion in HTML and Markdown pages."""

import pytest

from anytell.errors import UsageError
from anytell.inputs.documents.text.alt_text import fill_alt_text


def run_fill_alt_text(path, page):
    """Write `page` to `path`; return the output page and the arguments of each `caption_images` call."""
    calls = []

    def caption_images(image_paths, language):
        calls.append(([image_path.relative_to(path.parent).as_posix() for image_path in image_paths], language))
        return [None if image_path.stem == "bad" else f'"{image_path.stem}" <b>[x]' for image_path in image_paths]

    path.write_bytes(page.encode())
    output = fill_alt_text(path, caption_images).decode()
    assert path.read_bytes() == page.encode()
    return output, calls


def test_fill_alt_text_captions_local_html_images(tmp_path):
    unchanged_markup = (
        '<img src=b.png alt=""><img src=c.png alt=c><img src="data:,d"><img src=bad.png><!-- <img src=e> -->'
    )
    output, calls = run_fill_alt_text(
        tmp_path / "a.HTML", f'<html lang=de>\r\né<IMG src="i/a%20b.png?v=1" />{unchanged_markup}<img src="/i/a b.png">'
    )
    alt_attribute = 'alt="&quot;a b&quot; &lt;b&gt;[x]"'
    assert (
        output == f'<html lang=de>\r\né<IMG src="i/a%20b.png?v=1" {alt_attribute} />{unchanged_markup}'
        f'<img src="/i/a b.png" {alt_attribute}>'
    )
    assert calls == [(["i/a b.png", "bad.png"], "de")]


def test_fill_alt_text_captions_local_markdown_images(tmp_path):
    page = "---\nlang: fr\n---\né ![{}](a.png 't') `![](x)` ![b](b) é ![{}][r]\n\n<img src=a.png{}>\n\n[r]: a.png\n"
    output, calls = run_fill_alt_text(tmp_path / "a.md", page.format("", " ", ""))
    assert output == page.format(*['"a" \\<b>\\[x\\]'] * 2, ' alt="&quot;a&quot; &lt;b&gt;[x]"')
    assert calls == [(["a.png"], "fr")]


def test_fill_alt_text_detects_undeclared_language(tmp_path):
    text = "Wir sind am Sonntag mit den Kindern an den See gefahren und haben dort den ganzen Tag gebadet."
    assert run_fill_alt_text(tmp_path / "a.md", f"{text}\n\n![](a.png)")[1] == [(["a.png"], "de")]
    assert run_fill_alt_text(tmp_path / "a.html", "<img src=a.png>")[1] == [(["a.png"], None)]


def test_fill_alt_text_skips_captioning_if_no_alt_text_is_missing(tmp_path):
    assert run_fill_alt_text(tmp_path / "a.md", "![a](a.png)") == ("![a](a.png)", [])


def test_fill_alt_text_rejects_unsupported_suffix(tmp_path):
    with pytest.raises(UsageError, match="HTML"):
        run_fill_alt_text(tmp_path / "a.txt", "")

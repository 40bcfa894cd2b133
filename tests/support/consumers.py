"""The programs and libraries that consume translated files. A test is skipped where one is not installed."""

import ctypes
import ctypes.util
import gettext
import io
import re
import shutil
import subprocess

import pytest


def compile_catalog(po_text):
    """Check `po_text`, including its fuzzy entries, with `msgfmt -c`, and return the compiled translations."""
    if not shutil.which("msgfmt"):
        pytest.skip("requires GNU gettext")
    command = ["msgfmt", "--check", "--use-fuzzy", "--output-file=-", "-"]
    process = subprocess.run(command, input=po_text.encode(), capture_output=True, check=False)
    assert process.returncode == 0, process.stderr.decode() + po_text
    return gettext.GNUTranslations(io.BytesIO(process.stdout))


def format_icu_message(pattern, locale, *arguments):
    """Format `pattern` with ICU4C. Arguments are positional: a float for a plural clause, else a string."""
    library_name = ctypes.util.find_library("icui18n")
    if not (version := re.search(r"\.so\.(\d+)", library_name or "")):
        pytest.skip("requires ICU4C")
    format_message = getattr(ctypes.CDLL(library_name), f"u_formatMessage_{version[1]}")
    values = [
        f"{value}\0".encode("utf-16-le") if isinstance(value, str) else ctypes.c_double(value) for value in arguments
    ]
    output, status = ctypes.create_string_buffer(8192), ctypes.c_int(0)
    encoded_pattern = f"{pattern}\0".encode("utf-16-le")
    length = format_message(locale.encode(), encoded_pattern, -1, output, 4096, ctypes.byref(status), *values)
    assert status.value <= 0, f"ICU error {status.value} for {pattern!r}"
    return output.raw[: 2 * length].decode("utf-16-le")


def render_mkdocs_page(text):
    """Render `text` with Python-Markdown and the extensions that Material for MkDocs recommends."""
    markdown = pytest.importorskip("markdown")
    pymdownx = ["details", "tabbed", "superfences", "mark", "caret", "tilde", "keys", "blocks.admonition"]
    extensions = ["abbr", "admonition", "attr_list", "def_list", "toc", *(f"pymdownx.{name}" for name in pymdownx)]
    return markdown.markdown(text, extensions=extensions)


def render_commonmark(text):
    return pytest.importorskip("markdown_it").MarkdownIt().render(text)


def parse_restructured_text(text):
    """Return the docutils document for `text`, in which `:ref:` is a literal role. A warning raises an exception."""
    core = pytest.importorskip("docutils.core")
    return core.publish_doctree(f".. role:: ref(literal)\n\n{text}", settings_overrides={"halt_level": 2})

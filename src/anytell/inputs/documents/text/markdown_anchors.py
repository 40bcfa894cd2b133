"""Preservation of links to Markdown headings, whose generated ids change when they are translated."""

import html
import re
import unicodedata
from collections import Counter
from urllib.parse import unquote

_LINK_FRAGMENT = re.compile(
    r"""(?:\]\(|\]:[ \t]*+|href=["'])<?(?P<path>[^\s#()<>"':]{0,200}+)#(?P<fragment>[^\s()"'<>]++)"""
)


def find_link_fragments(text: str) -> set[str]:
    """Return the fragments of the relative links in the Markdown `text`."""
    return {unquote(match["fragment"]) for match in _LINK_FRAGMENT.finditer(text)}


class HeadingAnchors:
    """Gives a translated heading an explicit anchor for each of its former ids that a link refers to.

    Renderers derive ids differently, so an anchor is valid in all of them, whereas a rewritten link would not be.
    """

    def __init__(self, link_fragments: set[str]) -> None:
        self.link_fragments = link_fragments
        self.slug_counts: Counter[str] = Counter()

    def build_anchors(self, source_text: str, translated_text: str) -> str:
        """Return the HTML to insert before the text of the next heading."""
        former_ids = []
        for separator, slug, new_slug in zip(
            "-_", _build_slugs(source_text), _build_slugs(translated_text), strict=True
        ):
            duplicate_count = self.slug_counts[separator + slug]
            self.slug_counts[separator + slug] += 1
            if slug != new_slug:
                former_ids.append(f"{slug}{separator}{duplicate_count}" if duplicate_count else slug)
        linked_ids = (name for name in dict.fromkeys(former_ids) if name in self.link_fragments)
        return "".join(f'<a id="{html.escape(name)}"></a>' for name in linked_ids)


def _build_slugs(text: str) -> tuple[str, str]:
    """Return the id of a heading on GitHub, and in Python-Markdown. They number duplicates with `-` and with `_`."""
    ascii_text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    github_slug = "".join(
        character
        for character in text.strip().lower()
        if character in " -_" or unicodedata.category(character)[0] in "LMN"
    )
    return github_slug.replace(" ", "-"), re.sub(r"[-\s]+", "-", re.sub(r"[^\w\s-]", "", ascii_text).strip().lower())

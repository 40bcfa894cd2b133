"""The tags of template languages (Jinja, Liquid, Handlebars and Hugo) in HTML and Markdown."""

import re

from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind

TEMPLATE_TAG = r"\{\{\{?[^{}]*+\}\}\}?|\{%[^{}]*%\}"
_CONTROL_TAG = re.compile(
    r"\{%[-+]?\s*+(?:end\w*|if|elif|elsif|else|for|empty|unless|case|when|raw|with|block\w*|trans(?=\s*+-?%))\b"
    r"|\{\{-?\s*+(?:[#/^]|[<%]\s*+/|(?:if|else|end|range|with)\b)"
)


def parse_template_tag(raw: str) -> MarkupToken:
    """Return a BOUNDARY for a control flow tag, which must not be reordered, and a PLACEHOLDER for anything else."""
    return MarkupToken(TokenKind.BOUNDARY if _CONTROL_TAG.match(raw) else TokenKind.PLACEHOLDER, raw)

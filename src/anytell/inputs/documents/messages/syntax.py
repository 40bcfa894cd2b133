"""What a catalog format declares about the syntax of its strings."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from anytell.inputs.documents.markup.tokens import TokenKind

TOKEN_REFERENCE = re.compile(r"\0(\d{1,9})\0")  # an index into a list of tokens, the markup of the enclosing format


@dataclass(frozen=True)
class MessageSyntax:
    """The syntax that cannot be inferred from a string. The defaults are valid for every consumer."""

    is_printf: bool = False  # every `%` starts a conversion, so a literal percent sign is `%%`
    allows_positions: bool = False  # `%2$s` is valid, so printf arguments may be reordered
    doubles_apostrophes: bool = False  # a literal apostrophe is `''`, as in Java's MessageFormat
    is_restructured_text: bool = False
    accelerator_markers: str = "&_"  # characters that may precede the access key of a label
    line_break_kind: TokenKind = TokenKind.HARD_BREAK
    escape: Callable[[str], str] = str  # applied last to translated text, but not to markup

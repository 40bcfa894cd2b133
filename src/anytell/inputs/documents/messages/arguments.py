"""Format arguments. Those without a name or number are consumed in order, so their order must be preserved."""

import re
from copy import replace
from itertools import count

from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind
from anytell.inputs.documents.messages.syntax import MessageSyntax

_WIDTH = r"(?:\d++|\*(?:\d++\$)?)?"
_CONVERSION = rf"{_WIDTH}(?:\.{_WIDTH})?(?:<PRI\w++>|(?:hh?|ll?|[zjtqL])(?=[diouxXeEfFgGcsn])\w|[A-Za-z@])"
_PRINTF_START = r"%(?:\d++\$|\([\w.]++\))?"
PRINTF_ARGUMENT = rf"%(?:\d++\$)?#@\w++@|{_PRINTF_START}[-+#0 ',I]*{_CONVERSION}"
# Where `%` may also be a percent sign: `%name%`, a conversion without the space flag, and Qt's `%1`.
PERCENT_ARGUMENT = (
    rf"%[A-Za-z_]\w++%(?![A-Za-z%])|%(?:\d++\$)?#@\w++@|%L?[1-9]\d?(?![\w$]|\.\d)|%%|%[sd](?![a-z])"
    rf"|(?<!\d){_PRINTF_START}[-+#0',]*{_CONVERSION}[a-z_]*+|(?<!\d)%\d++"
)
BRACE_ARGUMENT = r"[$#%]?\{(?:[^{}\n]|\{(?:[^{}\n]|\{[^{}\n]{0,200}+\}){0,200}+\}){0,200}+\}"
_SEQUENTIAL_ARGUMENT = re.compile(rf"%(?![mn]$|\w++%$|\d++\$)(?:#@|[-+#0 ',I]*{_CONVERSION})|\{{(?:[:!][^{{}}]*)?\}}$")
_INDEX_PREFIX = "argument "


def index_sequential_arguments(tokens: list[MarkupToken]) -> list[MarkupToken]:
    """Store the 1-based index of each sequential argument, such as `%s` or `{}`, in the `text` of its token."""
    indices = count(1)
    return [
        replace(token, text=f"{_INDEX_PREFIX}{next(indices)}")
        if token.kind is TokenKind.PLACEHOLDER and _SEQUENTIAL_ARGUMENT.match(token.raw)
        else token
        for token in tokens
    ]


def can_use_positions(tokens: list[MarkupToken], syntax: MessageSyntax) -> bool:
    """Return whether `insert_positions` yields a valid format string for `tokens`."""
    sequential_arguments = [token.raw for token in tokens if _get_index(token)]
    if not all(raw.startswith("%") and "*" not in raw for raw in sequential_arguments):
        return False
    markup = [token.raw for token in tokens if token.kind is not TokenKind.TEXT and not _get_index(token)]
    if any(re.search(r"%(?![%mn])", raw.replace("%%", "")) for raw in markup):  # such as `<a href="%s">`
        return False
    return syntax.allows_positions or "%@" in sequential_arguments


def has_source_order(tokens: list[MarkupToken]) -> bool:
    indices = [index for token in tokens if (index := _get_index(token))]
    return indices == sorted(indices)


def insert_positions(tokens: list[MarkupToken]) -> list[MarkupToken]:
    """Rewrite each sequential printf argument with its source position: `%s` becomes `%2$s`."""
    return [
        replace(token, raw=f"%{index}${token.raw[1:]}") if (index := _get_index(token)) else token for token in tokens
    ]


def _get_index(token: MarkupToken) -> int:
    is_indexed = token.kind is TokenKind.PLACEHOLDER and token.text.startswith(_INDEX_PREFIX)
    return int(token.text.removeprefix(_INDEX_PREFIX)) if is_indexed else 0

"""The result type of quantity parsing."""

from decimal import Decimal
from typing import NamedTuple


class Quantity(NamedTuple):
    """A number or a time of day at `text[start:end]`, without its sign, currency, unit or ordinal suffix."""

    start: int
    end: int
    value: Decimal | None  # minutes after midnight for a time; None for digits that are not well-formed
    digits: str  # as typed, with separators and without a scale word; empty if the quantity is spelled out
    is_time: bool = False
    is_exact: bool = True  # false for a time that may be in the morning or the afternoon
    exponent: int = 0  # of its scale word
    is_ordinal: bool = False
    is_rank: bool = False  # an ordinal that is not a day of the month, which some languages write as a cardinal
    is_label: bool = False  # a version or section number, whose point is not a decimal separator
    is_ambiguous: bool = False  # either a label or a decimal number
    prefix: str = ""  # a sign and a currency symbol before `start`
    suffix: str = ""  # a unit, percent or currency symbol after `end`, with any space before it

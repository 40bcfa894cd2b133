"""Selection of the source text from which each plural form of the target language is translated."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import replace
from functools import cache
from typing import NamedTuple

from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind
from anytell.inputs.languages import get_plural_categories, select_plural_category

_SAMPLE_COUNTS = range(200)  # every CLDR category that applies to an integer below 1,000,000 has a member here
_COUNT_NAME = r"(?:count|n|num\w*|smart_count|0)"
_COUNT_ARGUMENT = re.compile(
    rf"%(?:\d+\$|\(\w+\))?[',]?\d*(?:l{{0,2}}|z)[diu](?![a-z])|%L?n\b|%\({_COUNT_NAME}\)s|%count%"
    rf"|%?\{{\{{?\s*{_COUNT_NAME}\s*(?:,[^{{}}]*)?\}}?\}}"
)
_ANY_ARGUMENT = re.compile(r"%[^%\s]|\{|#|\0\d+\0|(?<!\w):\w")


class PluralForm(NamedTuple):
    text: str  # in the source language
    sample_count: int | None  # a count that selects the form, if the text alone does not determine it


def group_counts[T: Hashable](select_form: Callable[[int], T]) -> dict[T, list[int]]:
    """Map each form to the small integers that select it."""
    counts: dict[T, list[int]] = {}
    for count in _SAMPLE_COUNTS:
        counts.setdefault(select_form(count), []).append(count)
    return counts


@cache
def _get_category_counts(language: str, is_ordinal: bool) -> dict[str, list[int]]:
    counts = group_counts(lambda count: select_plural_category(language, count, ordinal=is_ordinal))
    return {category: counts.get(category, []) for category in get_plural_categories(language, ordinal=is_ordinal)}


def omits_count(text: str, general_text: str, argument: str | None = None) -> bool:
    """Return whether `text` lacks an argument of `general_text`, as "One file" does beside "%d files"."""
    if argument and re.search(rf"#|\{{\s*{re.escape(argument)}\s*[,}}]", text):
        return False
    return len(_ANY_ARGUMENT.findall(text)) < len(_ANY_ARGUMENT.findall(general_text))


def select_source(
    singular: str, plural: str, counts: Sequence[int], form_count: int, argument: str | None = None
) -> PluralForm:
    """Return the source of the target form that `counts` select, in a language with `form_count` forms for integers.

    A form that covers 1 and other counts, such as 21 in Russian, must not be translated from "One file".
    """
    is_singular = 1 in counts and 2 not in counts
    if is_singular and (len(counts) == 1 or not omits_count(singular, plural, argument)):
        return PluralForm(singular, None)
    if not counts or not (is_singular or form_count > 2):
        return PluralForm(plural, None)
    return PluralForm(plural, next((count for count in counts if count > 1), counts[-1]))


def select_category_sources(
    sources: Mapping[str, str],
    language: str,
    *,
    is_ordinal: bool = False,
    argument: str | None = None,
    has_explicit_zero: bool = False,
) -> dict[str, PluralForm]:
    """Map each CLDR category of `language` to its source. `sources` has the categories of the source language.

    `has_explicit_zero` is for formats that select a `zero` form for 0 in every language.
    """
    plural = sources.get("other") or [*sources.values()][-1]
    category_counts = _get_category_counts(language, is_ordinal)
    form_count = sum(map(bool, category_counts.values()))
    keeps_zero = has_explicit_zero and "zero" in sources
    forms = {"zero": PluralForm(sources["zero"], None)} if keeps_zero else {}
    for category, counts in category_counts.items():
        has_same_categories = sources.keys() == category_counts.keys() and len(sources) > 2
        if category in sources and (counts == [0] or (has_same_categories and category != "one")):
            forms[category] = PluralForm(sources[category], None)
        elif is_ordinal:  # the sample must agree with the suffix of the `other` text, as in "4th"
            samples = (count for count in counts if count % 10 not in (1, 2, 3) and count > 1)
            forms[category] = PluralForm(plural, next(samples, counts[0] if counts else None))
        else:
            forms[category] = select_source(sources.get("one", plural), plural, counts, form_count, argument)
    return forms


def set_count_sample(tokens: list[MarkupToken], sample_count: int, argument: str | None) -> list[MarkupToken]:
    """Set the sample of the count argument, if exactly one token is such an argument."""
    pattern = re.compile(rf"#|\{{\s*{re.escape(argument)}\s*(?:,[^{{}}]*)?\}}") if argument else _COUNT_ARGUMENT
    is_count = [token.kind is TokenKind.PLACEHOLDER and bool(pattern.fullmatch(token.raw)) for token in tokens]
    if sum(is_count) != 1:
        return tokens
    index = is_count.index(True)
    return [*tokens[:index], replace(tokens[index], sample=str(sample_count)), *tokens[index + 1 :]]

"""The plural and select clauses of ICU MessageFormat."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from anytell.inputs.documents.messages import plurals
from anytell.inputs.languages import PLURAL_CATEGORIES

MAX_EXPANSION_DEPTH = 3  # clauses nested deeper retain the plural categories of the source
# An apostrophe before a brace starts literal text. Directly after a word, it is an elision in a non-ICU message.
QUOTED_TEXT = r"(?:'[{}]++'|(?<!\w)'[{}](?:[^'\n]|''){0,200}+')"
_CLAUSE_START = re.compile(
    rf"''|{QUOTED_TEXT}|\{{\s*+(?P<argument>[\w.]++)\s*+,\s*+(?P<kind>plural|selectordinal|select)\s*+,"
    r"(?:\s*+offset:\s*+(?P<offset>\d{1,9}))?"
)
_BRACE = re.compile(rf"''|{QUOTED_TEXT}|[{{}}]")
_SELECTOR = re.compile(r"(\s*+)([^\s{]++)(\s*+)\{")


class Branch(NamedTuple):
    indent: str
    selector: str
    padding: str  # the whitespace before the opening brace
    text: str


class Clause(NamedTuple):
    argument: str
    kind: str  # "plural", "selectordinal" or "select"
    offset: int
    prefix: str  # the source text before the first branch
    branches: list[Branch]
    suffix: str


def split_clauses(text: str) -> Iterator[tuple[str, Clause | None]]:
    """Yield each outermost clause with the text before it, and then the trailing text with None."""
    position = search_position = 0
    while match := _CLAUSE_START.search(text, search_position):
        search_position = match.end()
        if not match["kind"]:
            continue
        offsets, depth = [match.end()], 0
        for brace in _BRACE.finditer(text, match.end()):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if brace[0] == "}" and depth <= 0:
                offsets.append(brace.end())
            if depth < 0:
                break
        else:  # unterminated clause
            break
        *branch_sources, suffix = (text[start:end] for start, end in pairwise(offsets))
        selectors = [selector for source in branch_sources if (selector := _SELECTOR.match(source))]
        search_position = offsets[-1]
        if selectors and len(selectors) == len(branch_sources):
            branches = [
                Branch(selector[1], selector[2], selector[3], selector.string[selector.end() : -1])
                for selector in selectors
            ]
            clause = Clause(match["argument"], match["kind"], int(match["offset"] or 0), match[0], branches, suffix)
            yield text[position : match.start()], clause
            position = search_position
    yield text[position:], None


def rewrite_clause(clause: Clause, language: str | None, translate_branch: Callable[[str, int | None], str]) -> str:
    """Return `clause` with translated branches, and with the plural categories of `language` unless that is None.

    `translate_branch` receives the text of a branch and its sample count.
    """
    if language is None or clause.kind == "select" or all(branch.selector != "other" for branch in clause.branches):
        branches: list[tuple[Branch, int | None]] = [(branch, None) for branch in clause.branches]
    else:
        branches = _select_plural_branches(clause, language)
    fragments = (
        f"{branch.indent}{branch.selector}{branch.padding}{{{translate_branch(branch.text, sample_count)}}}"
        for branch, sample_count in branches
    )
    return "".join([clause.prefix, *fragments, clause.suffix])


def _select_plural_branches(clause: Clause, language: str) -> list[tuple[Branch, int | None]]:
    """Return the exact-value branches and one branch per category of `language`, each with its sample count."""
    by_selector = {branch.selector: branch for branch in clause.branches}
    sources = {selector: branch.text for selector, branch in by_selector.items() if selector in PLURAL_CATEGORIES}
    is_ordinal = clause.kind == "selectordinal"
    forms = plurals.select_category_sources(sources, language, is_ordinal=is_ordinal, argument=clause.argument)
    template = by_selector["other"]._replace(indent=by_selector["other"].indent or " ")
    branches: dict[str, tuple[Branch, int | None]] = {
        selector: (branch, None) for selector, branch in by_selector.items() if selector not in sources
    }
    is_singular_unused = "one" in sources and all(form.text != sources["one"] for form in forms.values())
    if is_singular_unused and not is_ordinal and plurals.omits_count(sources["one"], sources["other"], clause.argument):
        selector = f"={clause.offset + 1}"  # retains a wording such as "One file" for exactly that value
        branches.setdefault(selector, (template._replace(selector=selector, text=sources["one"]), None))
    for category, form in forms.items():
        branch = by_selector.get(category, template)._replace(selector=category, text=form.text)
        branches[category] = branch, form.sample_count
    selectors = by_selector if branches.keys() == by_selector.keys() else branches
    return [branches[selector] for selector in selectors]

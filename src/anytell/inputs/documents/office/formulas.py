"""The cell texts that a spreadsheet's formulas depend on, and that must therefore not be translated."""

import re
from fnmatch import fnmatchcase

MAX_PATTERN_COUNT = 200  # each is matched against every text
_STRING_LITERAL = re.compile(r'"((?:[^"]|"")*+)"')
_COLUMN_REFERENCE = re.compile(r"\[@?((?:[^\[\]']|'.)++)\]")  # as in Table1[Unit price]
_COMPARISON_OPERATOR = re.compile(r"^(?:<>|[<>]?=|[<>])")
_SUBSTRING_SEARCH = re.compile(r"\b(?:SEARCH|FIND)\(", re.IGNORECASE)


class ReferencedTexts:
    """A case-insensitive set of texts, as spreadsheets compare them."""

    def __init__(self) -> None:
        self._texts: set[str] = set()
        self._patterns: set[str] = set()
        self.has_indirect_references = False

    def __contains__(self, text: str) -> bool:
        text = text.strip().casefold()
        return text in self._texts or any(fnmatchcase(text, pattern) for pattern in self._patterns)

    def add_text(self, text: str) -> None:
        self._texts.add(text.strip().casefold())

    def add_formula(self, formula: str) -> None:
        """Add the string literals of `formula`, the items of a literal list, and the table columns that it names."""
        self.has_indirect_references |= "INDIRECT(" in formula.upper()
        for literal in _STRING_LITERAL.findall(formula):
            literal = _COMPARISON_OPERATOR.sub("", literal.replace('""', '"'))
            is_list = formula.startswith('"') and formula.endswith('"')
            for text in (literal, *(literal.split(",") if is_list else ())):
                self.add_text(text)
            pattern = f"*{literal}*" if _SUBSTRING_SEARCH.search(formula) else literal
            if "*" in pattern and re.search(r"\w\w", pattern) and len(self._patterns) < MAX_PATTERN_COUNT:
                self._patterns.add(pattern.casefold().replace("[", "[[]"))
        for column in _COLUMN_REFERENCE.findall(formula):
            self.add_text(re.sub("'(.)", r"\1", column))

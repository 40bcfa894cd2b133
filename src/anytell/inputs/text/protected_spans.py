"""Detection and masking of protected spans, which translation must preserve: markup, URLs, code and placeholders."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from anytell.errors import LimitError
from anytell.inputs.text.markers import CLOSE_MARKERS, OPEN_MARKERS, PLACEHOLDERS
from anytell.inputs.text.quantities.quantity import Quantity
from anytell.inputs.text.writing_systems import ALPHABETIC_RANGES, FULLWIDTH_PUNCTUATION_RANGES, UNSPACED_RANGES

# Masking replaces each span with one mask character. Mask characters that occur in the input are masked as symbols.
PLACEHOLDER, OPEN, CLOSE = PLACEHOLDERS[0], OPEN_MARKERS[0], CLOSE_MARKERS[0]
SYMBOL = "◆"  # a placeholder that is treated as layout at the start or end of a sentence
BREAK = "¶"  # markup that ends a line
MASK_PATTERN = re.compile(f"[{PLACEHOLDER}{OPEN}{CLOSE}{SYMBOL}{BREAK}]")
MAX_TAG_DEPTH = 200

NUMBER_FORMS = "²³¹¼-¾⁰-⁹₀-₉⅐-⅞"  # superscripts, subscripts and fractions
WORD_RANGES = f"{ALPHABETIC_RANGES}0-9{NUMBER_FORMS}_"  # character class of words and identifiers
_NOT_INLINE_TAG = r"(?!</?[egx]\d)"  # the inline tags that callers insert are never part of another span
_TAG = r"""</?[A-Za-z][\w:.-]*+(?:\s++[\w:.-]++\s*+=\s*+(?:"[^"<]*+"|'[^'<]*+'|[^\s"'<>]++))*+\s*+/?>"""
TAG = re.compile(_TAG)
_BLOCK_TAG_START = r"(?i:</?(?:br|hr|p|div|[uo]l|li|h[1-6]|table|t[rdh]|blockquote)[\s/>])"
_URL_PART = (
    rf"""[^\s<>"`()“”«»\U0001f000-\U0001faff{UNSPACED_RANGES}{FULLWIDTH_PUNCTUATION_RANGES}]"""
    r"|(?<=[/=])[^\0-\x7f\W]++|\([^\s()<>]*+\)"
)
_DOMAINS_AND_EXTENSIONS = (
    "com|org|net|edu|gov|info|io|ai|app|dev|eu|de|fr|cn|uk|ch|at|jp|kr|ru|cz|ca|au|"
    "txt|md|pdf|docx?|xlsx?|pptx?|csv|tsv|jsonl?|ya?ml|toml|ini|cfg|conf|log|xml|html?|css|js|py|sh|exe|zip|gz|"
    "jpe?g|png|gif|svg|mp3|mp4|srt"
)
_WORD_START_PATTERNS = [
    rf"(?i:[a-z][a-z0-9+]{{1,15}}://|www\.|mailto:)(?:{_URL_PART})+(?<![.,;:!?'’…*\]])",  # URL
    rf"[{WORD_RANGES}][{WORD_RANGES}.+%'-]{{0,63}}+@[{WORD_RANGES}-]++(?:\.[{WORD_RANGES}-]++)*+",  # email address
    r"(?:\+\d{1,3}|\(\d{3,5}\)|(?<![.,:/-])(?<!\d )0[1-9]\d{0,3})(?=(?:[ ()./-]{0,2}\d){6})"
    r"(?:[ /-]\(?\d++\)?(?= )|[ /-]\d++){1,6}+",  # phone number
    rf"(?:[{WORD_RANGES}-]{{1,63}}+\.){{1,8}}(?:{_DOMAINS_AND_EXTENSIONS})(?![{WORD_RANGES}])"
    rf"(?:/(?:{_URL_PART})*(?<![.,;:!?'’…*\]]))?",  # hostname or filename
    rf"(?:[A-Z]:\\|\\\\|(?<![/<])(?:~|\.\.?)?/)[{WORD_RANGES}.-]++(?:[/\\][{WORD_RANGES}.-]*)*(?<!\.)",  # path
    rf"(?P<backticks>`{{1,3}}+)(?:{_NOT_INLINE_TAG}[^\n]){{1,1000}}?(?<!`)(?P=backticks)(?!`)",  # code span
    rf"(?:[@#]|(?<!-)--(?=[a-z]))[{WORD_RANGES}]++(?:-[{WORD_RANGES}]++)*+",  # handle, hashtag, flag
    r"(?<!:):[a-z_]{2,}+:?",  # :name
    r"(?=[A-Za-z]{0,63}[0-9+=])[A-Za-z0-9+=]{64,}+",  # hash or key
    r"C\+\+|[CF]#",
    r"@(?:\.[a-z]++)?:(?:\([\w.-]++\)|[\w-]++(?:\.[\w-]++)*+)",  # linked message of Vue I18n
]
_FORMAT_PATTERNS = [  # code elements, format specifiers, template variables, entities and escape sequences
    rf"<code>(?:{_NOT_INLINE_TAG}.){{0,1000}}?</code>",
    rf"[$#%]?\{{(?:{_NOT_INLINE_TAG}[^{{}}\n]|\{{(?:{_NOT_INLINE_TAG}[^{{}}\n]){{0,200}}+\}}){{0,200}}+\}}|[{{}}]",
    r"%(?:\d++\$)?#@\w++@|(?<!\d)%(?![sd]%)[A-Za-z_][A-Za-z0-9_.]++%|%%",  # Apple's plural variables, and %name%
    r"(?<!\d)%(?:\d++\$|\(\w++\))?(?:[-+#0]|'(?=[\d.]*+l*+[diuf]\b))*+(?:\d++|\*)?(?:\.(?:\d++|\*))?"
    r"(?:<PRI\w++>|(?:(?:hh?|ll?|[zjt])(?=[diuxX])|[lL](?=[fg]))?[A-Za-z@])",
    r"(?<!\d)%\d++|%[sd](?![a-z])|\$t\([^()<]{0,200}+\)|\$[A-Za-z_][A-Za-z0-9_]*+\$?|\[\[[^\[\]<\n]{1,200}+\]\]",
    r"&#?[A-Za-z0-9]{1,31};|\\[nrtNh]",
]
_SYMBOL_RANGES = (  # emoji, arrows, geometric shapes, marker characters, and control and private-use code points
    "\0-\x08\x0e-\x1b\x7f-\x84\x86-\x9f©®¶‼⁉™ℹ\u2190-\u21ff\u2300-\u27bf\u2900-\u297f\u2b00-\u2bff〰〽㊗㊙"
    "\ud800-\uf8ff\ufeff\ufffc-\uffff\U0001f000-\U0001faff\U000e0000-\U0010ffff"
)
_ICU_PLURAL_START = r"\{\s*+\w++\s*+,\s*+(?:plural|select|selectordinal)\s*+,\s*+(?:offset:\d++\s*+)?=?\w++\s*+\{"
_LINK_END = r"\]\((?:[^\s()<]|\([^\s()<]*+\)){1,1000}+\)"  # of a Markdown link
_BBCODE_TAG = r"\[/?(?:[bius]|url|color|size|font|quote|center)(?:=[^\[\]<\n]{1,300}+)?\](?!\()"
_MARKUP = (
    r"(?P<symbol>(?:\x1b\[[0-9;]*+m|§[a-fk-or](?!\.)|§\d(?=[A-Za-z]{2}|§)|\{\\[^{}<]{1,200}+\}|[0-9#*]\ufe0f?\u20e3"
    rf"|[{_SYMBOL_RANGES}][\ufe0e\ufe0f\u200d]*+)++)"
    rf"|(?<![{WORD_RANGES}])(?:{'|'.join(_WORD_START_PATTERNS)})|{'|'.join(_FORMAT_PATTERNS)}"
    rf"|(?P<block_tag>(?={_BLOCK_TAG_START}){_TAG})|(?P<tag>{_TAG})"
    rf"|(?P<link_start>!?\[(?=[^\[\]\n]{{1,300}}+{_LINK_END}))|(?P<link_end>{_LINK_END})|(?P<bbcode>{_BBCODE_TAG})"
    rf"|(?P<emphasis>(?<![{WORD_RANGES}*])\*++|(?<!\*)\*++(?![{WORD_RANGES}]))"  # as in **bold**
)
_ICU_MARKUP = rf"(?P<icu_syntax>{_ICU_PLURAL_START}|\}}\s*+=?\w++\s*+\{{|\}}\s*+\}})|#(?!\w)|{_MARKUP}"
_GROUP_TO_MASK = {"symbol": SYMBOL, "emphasis": SYMBOL, "block_tag": BREAK, "icu_syntax": BREAK}
# Fast precheck: every match of _MARKUP contains a match of this pattern.
_MARKUP_PREFILTER = re.compile(r"[^\w ,.!?'\"’“”()，。、！？；-]|[①-➓ℹ]|--|\d\)? \d|\.\w|\w{64}")


class MaskRange(NamedTuple):
    """A range to mask, and the fields of its Span."""

    start: int
    end: int
    target_text: str
    is_literal: bool = False
    quantity: Quantity | None = None


class Span(NamedTuple):
    source_text: str
    target_text: str
    is_literal: bool = False  # a number or name, which the model may also receive unmasked
    quantity: Quantity | None = None


class MaskedText(NamedTuple):
    text: str
    spans: list[Span]  # one per mask character, in order

    def restore_source(self) -> str:
        """Replace each mask character with the source text of its span."""
        spans = iter(self.spans)
        return MASK_PATTERN.sub(lambda _: next(spans).source_text, self.text)

    def restore_target(self) -> str:
        """Replace each mask character with the target text of its span."""
        spans = iter(self.spans)
        return MASK_PATTERN.sub(lambda _: next(spans).target_text, self.text)

    def split_at(self, offsets: Iterable[int]) -> Iterator[MaskedText]:
        """Split at n ascending `offsets` into n + 1 parts."""
        start = span_index = 0
        for end in (*offsets, len(self.text)):
            span_count = len(MASK_PATTERN.findall(self.text, start, end)) if self.spans else 0
            yield MaskedText(self.text[start:end], self.spans[span_index : span_index + span_count])
            start, span_index = end, span_index + span_count

    def mask_ranges(self, ranges: Iterable[MaskRange]) -> MaskedText:
        """Replace each of `ranges` with PLACEHOLDER. Existing spans within a range are merged into one span."""
        if not (ranges := list(ranges)):
            return self
        prefix, *parts = self.split_at(offset for start, end, *_ in ranges for offset in (start, end))
        texts, spans = [prefix.text], list(prefix.spans)
        for (_, _, target_text, is_literal, quantity), content, suffix in zip(
            ranges, parts[::2], parts[1::2], strict=True
        ):
            if content.spans:
                target_text = content.restore_target()
            texts += PLACEHOLDER, suffix.text
            spans += Span(content.restore_source(), target_text, is_literal, quantity), *suffix.spans
        return MaskedText("".join(texts), spans)


def mask_markup(text: str) -> MaskedText:
    """Mask tags, URLs, code, format specifiers and emoji. An unpaired tag becomes a placeholder."""
    if not _MARKUP_PREFILTER.search(text):
        return MaskedText(text, [])
    matches = list(re.finditer(_ICU_MARKUP if re.search(_ICU_PLURAL_START, text) else _MARKUP, text))
    masks = [_GROUP_TO_MASK.get(match.lastgroup or "", PLACEHOLDER) for match in matches]
    for open_index, close_index in _find_tag_pairs(matches):
        masks[open_index], masks[close_index] = OPEN, CLOSE
    parts: list[str] = []
    offset = 0
    for match, mask in zip(matches, masks, strict=True):
        parts += text[offset : match.start()], mask
        offset = match.end()
    return MaskedText("".join(parts) + text[offset:], [Span(match[0], match[0]) for match in matches])


def _find_tag_pairs(matches: list[re.Match]) -> Iterator[tuple[int, int]]:
    """Yield the (opening, closing) indices in `matches` of properly nested tag pairs."""
    open_indices_by_name: dict[str, list[int]] = {}
    stack: list[tuple[str, int]] = []
    depths: dict[int, int] = {}  # maximum nesting depth of the pairs within each open tag
    for index, match in enumerate(matches):
        if match.lastgroup == "emphasis":
            name, is_opening = match[0], not open_indices_by_name.get(match[0])
            content_offset = match.end() if is_opening else match.start() - 1
            if not match.string[content_offset : content_offset + 1].strip():
                continue
        elif match.lastgroup == "tag" and not match[0].endswith("/>"):
            name, is_opening = match[0].strip("</>").split()[0].lower(), match[0][1] != "/"
        elif match.lastgroup in ("link_start", "link_end"):
            name, is_opening = "[]", match.lastgroup == "link_start"
        elif match.lastgroup == "bbcode":
            name, is_opening = "[" + match[0].strip("[/]").partition("=")[0], match[0][1] != "/"
        else:
            continue
        if is_opening:
            open_indices_by_name.setdefault(name, []).append(index)
            stack.append((name, index))
        elif open_indices_by_name.get(name):
            depth, popped_name = 0, None
            while popped_name != name:
                popped_name, open_index = stack.pop()
                open_indices_by_name[popped_name].pop()
                depth = max(depth, depths.pop(open_index, 0))
            if depth >= MAX_TAG_DEPTH:
                raise LimitError(f"inline tags are nested more than the limit of {MAX_TAG_DEPTH} levels")
            if stack:
                depths[stack[-1][1]] = max(depths.get(stack[-1][1], 0), depth + 1)
            yield open_index, index

"""Restores the characters for which a translator generated its unknown token.

T5's vocabulary lacks letters such as Ö, so it writes "<unk>ffnen" for "Öffnen", and copies "São" as "S<unk>o".
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from tokenizers import Tokenizer

from anytell.runtime.results import Result
from anytell.runtime.vocabulary.tokenization import get_unk_id

UNKNOWN_MARK = "\ufdd0"  # a noncharacter, which stands for the unknown token in decoded text
MAX_UNRESOLVED_CONFIDENCE = 0.1  # of a result from which an unknown token had to be removed
MIN_CONTEXT_LENGTH = 2  # the characters around an unknown token that must match the source for it to be a copy
# By target language: the letters that T5 lacks, each with a pattern for the word in which "_" marks its position.
LETTER_RULES = {
    "de": [("Ö", r"(?i)\b_(f|k|l(?!t(er|est))|rt|d|se|sterr|stl|stro|z)"), ("Ä", r"\b_\w|[A-Z]_")],
    "fr": [
        ("œ", r"(?i)_(u|il)|f_t"),
        ("ë", r"(?i)\b(no|isra|rapha|jo|micha)_l|(gu|cano)_s?$"),
        ("ï", r"[aou]_"),
        ("À", r"^_$"),
        ("Ç", r"^_(a|à)$"),
        ("Ê", r"^_t(re|es)"),
        ("Â", r"^_(g|me|ne)"),
        ("È", r"^_(re|ve)"),
    ],
    "ro": [("Ț", r"^_[aăeiîu]"), ("Ă", r"^_[sșşl]|[A-Z]_")],
}


def decode_with_unknown_marks(vocabulary: Tokenizer, token_ids: Sequence[int]) -> str:
    """Detokenize `token_ids`, with UNKNOWN_MARK for each unknown token and without the other special tokens."""
    unk_id, added_tokens = get_unk_id(vocabulary), vocabulary.get_added_tokens_decoder()
    skipped_ids = {token_id for token_id, token in added_tokens.items() if token.special} - {unk_id}
    text = vocabulary.decode([token_id for token_id in token_ids if token_id not in skipped_ids], False)
    return text.replace(vocabulary.id_to_token(unk_id) or UNKNOWN_MARK, UNKNOWN_MARK).strip()


def _find_unknown_spans(source_text: str, tokenizer: Tokenizer) -> list[tuple[int, int]]:
    encoding, unk_id = tokenizer.encode(source_text), get_unk_id(tokenizer)
    return [span for token_id, span in zip(encoding.ids, encoding.offsets, strict=True) if token_id == unk_id]


def _split_word(text: str, start: int, end: int) -> tuple[str, str]:
    """Return the word characters directly before `start`, reversed, and those directly after `end`."""
    before, after = (re.split(r"\W", side, maxsplit=1)[0] for side in (text[:start][::-1], text[end:]))
    return before, after


def _count_common_prefix(first: str, second: str) -> int:
    return sum(first[:length] == second[:length] for length in range(1, min(len(first), len(second)) + 1))


def _replace_marks(text: str, source_text: str, spans: list[tuple[int, int]], lang: str) -> tuple[str, bool]:
    """Return `text` without any UNKNOWN_MARK, and whether each was resolved."""
    unused_spans, is_resolved = list(spans), True
    while (index := text.find(UNKNOWN_MARK)) >= 0:
        before, after = word_parts = _split_word(text, index, index + 1)
        context_lengths = {
            span: sum(map(_count_common_prefix, word_parts, _split_word(source_text, *span), strict=True))
            for span in (*unused_spans, *spans)
        }
        span = max(context_lengths, key=context_lengths.__getitem__, default=None)
        word = f"{before[::-1]}_{after}"
        letter = next((letter for letter, pattern in LETTER_RULES.get(lang, ()) if re.search(pattern, word)), "")
        if span and context_lengths[span] < MIN_CONTEXT_LENGTH:
            span = unused_spans[0] if unused_spans and (not letter or word == "_") else None
        if span in unused_spans:
            unused_spans.remove(span)
        replacement = source_text[slice(*span)].replace(UNKNOWN_MARK, "") if span else letter
        text, is_resolved = text[:index] + replacement + text[index + 1 :], is_resolved and bool(replacement)
    return " ".join(filter(None, text.split(" "))), is_resolved


def restore_unknown_tokens(result: Result, source_text: str, source_tokenizer: Tokenizer) -> Result:
    """Replace each UNKNOWN_MARK with the source characters that it copies, or with the letter that its word implies.

    If neither applies, the mark is removed and the confidence is capped at MAX_UNRESOLVED_CONFIDENCE.
    """
    texts = (result.text, *result.alternatives)
    if not any(UNKNOWN_MARK in text for text in texts):
        return result
    spans = _find_unknown_spans(source_text, source_tokenizer)
    (text, is_resolved), *alternatives = (_replace_marks(text, source_text, spans, result.lang) for text in texts)
    confidence = result.confidence if is_resolved else min(result.confidence, MAX_UNRESOLVED_CONFIDENCE)
    return replace(result, text=text, confidence=confidence, alternatives=tuple(text for text, _ in alternatives))

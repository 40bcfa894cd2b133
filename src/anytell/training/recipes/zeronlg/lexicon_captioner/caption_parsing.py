"""Normalizes English captions into training templates: lowercase tokens, with each lexicon noun as one token."""

import re
from collections.abc import Container, Mapping
from typing import NamedTuple

from textblob.en import tag

from anytell.training.recipes.zeronlg.lexicon_captioner.people import (
    PERSON_SYNONYMS,
    SENSITIVE_WORDS,
    VISIBLE_PERSON_NOUNS,
)

MIN_WORDS, MAX_WORDS, MAX_NAME_WORDS = 2, 18, 3
DETERMINERS = frozenset(["a", "the", "his", "her", "its", "their", "one", "another", "each", "this", "that", "some"])
SUBJECTIVE_WORDS = frozenset(
    ["very", "really", "nice", "lovely", "delicious", "tasty", "adorable", "gorgeous", "cool", "yummy", "happily"]
)
# Captions with these words address the reader, or report text that the image tower cannot read.
REJECTED_WORDS = frozenset("i we you my our your there says say reads read saying seen shown picture".split())
SUBSTITUTIONS = (
    (r"^(there|this|here|these|it) (is|are) ", ""),
    (r"^(an? |the )?(photo|photograph|picture|image|shot|view|drawing|painting|illustration|cartoon) of ", ""),
    (r"\b(macro|close ?-?up)( shot| view| photo| picture| image)? of\b", "close-up of"),
    (r"^(the )?close-up", "a close-up"),
    (r"^the (?=\w+[^s] )", "a "),
    (r"\b(that|who|which) (is|are) ", ""),
    (r"\b(is|are) (?=\w+ing\b|\w+ed\b|(on|in|at|near|next|under|by|behind|inside|outside|beside)\b)", ""),
    (r"\ban\b", "a"),
    (r"\bgrey\b", "gray"),
    (r"\b(black|white|brown) (?=(man|men|woman|women|boys?|girls?|person|people|child|children|lady|guy)\b)", ""),
)


class NounForm(NamedTuple):
    concept_index: int
    is_plural: bool
    needs_determiner: bool


class Template(NamedTuple):
    tokens: tuple[str, ...]
    mentions: dict[int, NounForm]  # by token index, for the lexicon nouns that head a noun phrase
    has_finite_verb: bool


def parse_caption(
    caption: str, noun_forms: Mapping[str, NounForm], role_nouns: Mapping[str, str], verbs: Container[str]
) -> Template | None:
    """Return the template of `caption`, or None if it is not one well-formed description without proper names.

    `role_nouns` maps nouns for people that are not in VISIBLE_PERSON_NOUNS to "person" or "people".
    """
    caption = " ".join(caption.strip().rstrip(". ").split())
    has_proper_name = not caption.isupper() and re.search(r" (?!TV)[A-Z]", caption)
    if has_proper_name or not re.fullmatch(r"[A-Za-z ,'-]+", caption):
        return None
    caption = caption.lower().replace(",", " ,")
    for pattern, replacement in SUBSTITUTIONS:
        caption = re.sub(pattern, replacement, caption)
    words = [word for word in caption.split() if word not in SUBJECTIVE_WORDS]
    if not MIN_WORDS <= len(words) <= MAX_WORDS or not REJECTED_WORDS.isdisjoint(words):
        return None
    tokens, tags = _merge_names(words, noun_forms)
    if any(token not in noun_forms and not SENSITIVE_WORDS.isdisjoint(re.split("[ -]", token)) for token in tokens):
        return None
    mentions, has_finite_verb = {}, False
    for index, token in enumerate(tokens):
        previous_tag, next_token = tags[index - 1] if index else "", "".join(tokens[index + 1 : index + 2])
        is_verb = previous_tag == "NN" and token.endswith("s") and token.removesuffix("s") in verbs
        has_finite_verb |= tags[index] in ("VBZ", "VBP", "MD") or token in ("was", "were") or is_verb
        next_tag = tags[index + 1] if next_token else ""
        is_head = not next_tag.startswith("NN") or next_token.endswith("ing") or next_token.removesuffix("s") in verbs
        is_head &= next_token not in noun_forms or (next_token.endswith("s") and next_tag == "VBZ")
        if is_head and token in PERSON_SYNONYMS:
            tokens[index] = PERSON_SYNONYMS[token]
        elif token in role_nouns and token not in VISIBLE_PERSON_NOUNS and token not in noun_forms:
            if not is_head or previous_tag == "NN":  # "police car", "police officer"
                return None
            tokens[index] = role_nouns[token]
        elif is_head and token in noun_forms and not (is_verb and tags[index] == "VBZ"):
            if noun_forms[token].needs_determiner and not _has_determiner(tokens[:index], tags[:index]):
                continue
            mentions[index] = noun_forms[token]
    if not _starts_with_noun_phrase(tokens, tags):
        return None
    return Template(tuple(tokens), mentions, has_finite_verb)


def _merge_names(words: list[str], noun_forms: Container[str]) -> tuple[list[str], list[str]]:
    """Return `words` with each longest multiword name as one token, and the Penn Treebank tag of each token."""
    word_tags = [word_tag for _, word_tag in tag(" ".join(words), tokenize=False)]
    tokens, tags, index = [], [], 0
    while index < len(words):
        lengths = range(min(MAX_NAME_WORDS, len(words) - index), 1, -1)
        length = next((length for length in lengths if " ".join(words[index : index + length]) in noun_forms), 1)
        tokens.append(" ".join(words[index : index + length]))
        tags.append(word_tags[index] if length == 1 else "NNS" if tokens[-1].endswith("s") else "NN")
        index += length
    return tokens, tags


def _has_determiner(preceding_tokens: list[str], preceding_tags: list[str]) -> bool:
    """Return whether a determiner governs the next noun, with only modifiers in between."""
    for token, token_tag in zip(reversed(preceding_tokens), reversed(preceding_tags), strict=True):
        if token in DETERMINERS or token.endswith("'s"):
            return True
        if token_tag in ("IN", "TO"):
            break
    return False


def _starts_with_noun_phrase(tokens: list[str], tags: list[str]) -> bool:
    """Return whether the subject has a determiner or is plural, which excludes the headline style "man on bike"."""
    first_noun_tag = next((token_tag for token_tag in tags if token_tag.startswith("NN")), "")
    has_determiner = tokens[0] in ("a", "the", "some", "several", "many", "someone") or tags[0] == "CD"
    return tags[-1] not in ("DT", "CC", ",") and (has_determiner or first_noun_tag == "NNS")

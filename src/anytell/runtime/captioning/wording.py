"""Turns decoder tokens into an English sentence: fills the placeholders, and makes the articles agree."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from anytell.runtime.captioning.lexicon import Concept

PLACEHOLDER_PATTERN = re.compile(r"<(\d+)>(s?)")
COLOR_WORDS = ("black", "white", "gray", "red", "orange", "yellow", "green", "blue", "purple", "pink", "brown")
SIZE_WORDS = ("small", "little", "tiny", "large", "big", "huge", "tall", "old", "young")
# Words that are almost never right, and misspellings that are common in the training captions. An embedding does not
# bind a color to its object, so "on a red background" would take the color of the subject.
FILLER_WORDS = frozenset("background medium sized himself herself itself made skies siting ridding mans".split())
COUNT_WORDS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
DETERMINERS = frozenset(["a", "the", "his", "her", "its", "their", "one", "another", "each", "this", "that", "some"])
PREPOSITIONS = frozenset(
    """of on in with at to near by from for under over behind beside inside outside into onto through down up
    along around across against above between off out during""".split()
)
FUNCTION_WORDS = DETERMINERS | PREPOSITIONS | {",", "and", "is", "are", "it", "next", "while", "as", "them", "other"}
PHRASE_STARTS = PREPOSITIONS - {"of", "up"} | {",", "and", "next", "while", "as", "that"}
_PERSON_PATTERN = r"(?:m[ae]n|wom[ae]n|boys?|girls?|person|people|child|children|baby|babies|players?)\b"
_DISAGREEMENT_PATTERN = re.compile(
    r"\ban? (?!few )(?:\w+ (?<!of )(?<!couple )(?<!ing ))?(?:women|men|people|children)(?!')\b"
)
SKIN_COLOR_PATTERN = re.compile(rf"\b(?:black|white|brown|yellow|red) (?=(?:\w+ )?{_PERSON_PATTERN})")


def fill_placeholders(tokens: Sequence[str], concepts: Sequence[Concept | None]) -> str:
    """Return the lowercase phrase of `tokens`, with placeholder <i> replaced by `concepts[i]` in the right number."""
    words: list[str] = []
    articles: dict[str, str] = {}
    for token in tokens:
        if not (match := PLACEHOLDER_PATTERN.fullmatch(token)):
            words.append(token)
            continue
        concept = concepts[int(match[1])]
        assert concept
        is_singular = bool(concept.article) and not match[2]
        start = _find_noun_phrase_start(words)
        determiner = "".join(words[start : start + 1])
        if is_singular and determiner in COUNT_WORDS:
            is_singular = False
        elif is_singular and determiner not in DETERMINERS and not determiner.endswith("'s"):
            words.insert(start, "a")
        elif not is_singular and (determiner == "a" or (determiner in COUNT_WORDS and not concept.plural)):
            del words[start]
        words.append(concept.name if is_singular else concept.plural or concept.name)
        articles[words[-1]] = concept.article
    for index, next_word in enumerate(words[1:]):
        if words[index] == "a":
            words[index] = articles.get(next_word) or _select_article(next_word)
    return " ".join(words).replace(" ,", ",")


def _find_noun_phrase_start(words: Sequence[str]) -> int:
    """Return the index at which the noun phrase of the next noun begins: its determiner, or else its first modifier."""
    for index in reversed(range(len(words))):
        word, previous_word = words[index], words[index - 1] if index else ""
        if word in DETERMINERS or word in COUNT_WORDS or word.endswith("'s"):
            return index
        joins_colors = word in ("and", ",") and previous_word in COLOR_WORDS
        is_verb = word.endswith("ing") and previous_word not in DETERMINERS and previous_word not in COLOR_WORDS
        if (word in FUNCTION_WORDS and not joins_colors) or is_verb:
            return index + 1
    return 0


def _select_article(word: str) -> str:
    """Return the indefinite article for a word of the decoder's vocabulary."""
    return "an" if re.match(r"[aio](?<!^o(?=ne))|e(?!u|we)|u(?!ni[cfot]|[rst][aeiou]|k)|hour", word) else "a"


def find_phrase_ends(tokens: Sequence[str], is_noun: Callable[[str], bool]) -> list[int]:
    """Return the lengths at which `tokens` can be cut: after a noun that a preposition, participle or "and" follows."""
    ends = []
    for index, (token, next_token) in enumerate(pairwise(tokens), 1):
        starts_phrase = next_token in PHRASE_STARTS or (next_token.endswith(("ing", "ed")) and not is_noun(next_token))
        if starts_phrase and (is_noun(token) or PLACEHOLDER_PATTERN.fullmatch(token)):
            ends.append(index)
    return [*ends, len(tokens)]


def is_well_formed(phrase: str) -> bool:
    """Return whether `phrase` is complete, agrees in number, repeats no content word and states no skin color."""
    words = re.findall(r"[\w']+", phrase.lower())
    stems = [word.removesuffix("s") for word in words if word not in FUNCTION_WORDS and word != "an"]
    is_complete = bool(words) and words[-1] not in (DETERMINERS | {"an", "and", "of", "with", "to", "at"})
    is_grammatical = is_complete and len(set(stems)) == len(stems) and not _DISAGREEMENT_PATTERN.search(phrase)
    return is_grammatical and not SKIN_COLOR_PATTERN.search(phrase)

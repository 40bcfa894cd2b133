"""Classification of English words into WORD_CATEGORIES, using lexicons and part-of-speech tags."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from anytell.errors import AnytellError
from anytell.inputs.corpora.lexicons import Lexicons
from anytell.inputs.text.writing_systems import SOUTHEAST_ASIAN_RANGES, UNSPACED_RANGES

WORD_CATEGORIES = ("object", "attribute", "relationship", "other content", "stop word", "punctuation")
# Penn Treebank tag prefixes that a lexicon match must have to be assigned each category.
_CATEGORY_TAGS = {"object": ("NN",), "attribute": ("JJ", "VBN"), "relationship": ("IN", "TO", "RP", "VB")}
_PRENOMINAL_TAGS = ("DT", "JJ", "PRP$", "POS")
_UNSPACED_RANGES = SOUTHEAST_ASIAN_RANGES + UNSPACED_RANGES  # tokenized per character
_LETTERS = rf"(?:[^\W{_UNSPACED_RANGES}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])+"  # with diacritics and vowel signs
_WORD = re.compile(rf"{_LETTERS}(?:-{_LETTERS})*|['’](?:s|t|d|m|re|ve|ll)\b|\S", re.IGNORECASE)


class Word(NamedTuple):
    text: str  # lowercase
    span: tuple[int, int]
    tag: str
    category: str  # one of WORD_CATEGORIES
    is_content: bool  # neither a stop word nor punctuation; most relationships are stop words
    concreteness: float | None


class WordClassifier:
    """Categorizes words using `lexicons`, TextBlob's Brill lexicon tagger and scikit-learn's stop word list."""

    def __init__(self, lexicons: Lexicons) -> None:
        try:
            from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
            from textblob.en import parser
            from textblob.en.inflect import singularize
        except ImportError as error:
            raise AnytellError(f"word classification requires {error.name}: pip install 'anytell[train]'") from None
        self.lexicons, self._stop_words, self._parser = lexicons, ENGLISH_STOP_WORDS, parser
        self._singularize = cache(singularize)
        self._entries_by_last_word = defaultdict(list)  # each entry is (category, preceding words)
        term_lists = lexicons.objects, lexicons.attributes, lexicons.relationships
        for category, terms in zip(_CATEGORY_TAGS, term_lists, strict=True):
            for *preceding_words, last_word in map(str.split, terms):
                self._entries_by_last_word[last_word].append((category, preceding_words))

    def get_canonical_object(self, word: str) -> str:
        """Map the singular, plural and synonyms of an object to one canonical name."""
        objects = self.lexicons.objects
        return objects.get(self._singularize(word)) or objects.get(word, word)

    def _tag_words(self, words: list[str]) -> list[str]:
        """Return part-of-speech tags. The tagger is unigram, so a verb after a prenominal ("a bear") is retagged NN."""
        tags = [tag for _, tag in self._parser.find_tags(words)]
        return [
            "NN" if tag in ("VB", "VBP") and previous_tag in _PRENOMINAL_TAGS else tag
            for previous_tag, tag in zip(["", *tags], tags, strict=False)
        ]

    def _match_lexicons(
        self, words: list[str], tags: Sequence[str], word_forms: Sequence[set[str]]
    ) -> Iterator[tuple[int, str]]:
        """Yield (word index, category) for each word that is part of a lexicon term."""
        for last_index, forms in enumerate(word_forms):
            entries = (entry for form in forms for entry in self._entries_by_last_word.get(form, ()))
            for category, preceding_words in entries:
                first_index = last_index - len(preceding_words)
                if words[max(first_index, 0) : last_index] != preceding_words:
                    continue
                if category == "object" and preceding_words:  # a compound such as "teddy bear" overrides the tag
                    yield last_index, category
                excluded_words = ("is", "are") if category == "relationship" else self._stop_words
                for index in range(first_index, last_index + 1):
                    if tags[index].startswith(_CATEGORY_TAGS[category]) and words[index] not in excluded_words:
                        yield index, category

    def _get_default_category(self, word: str) -> str:
        if not any(map(str.isalnum, word)):
            return "punctuation"
        return "stop word" if word in self._stop_words or word[0] in "'’" else "other content"

    def __call__(self, sentence: str) -> list[Word]:
        matches = list(_WORD.finditer(sentence))
        words = [match[0].lower() for match in matches]
        tags = self._tag_words(words)
        word_forms = [
            {word, self._singularize(word)} if tag == "NNS" else {word} for word, tag in zip(words, tags, strict=True)
        ]
        # If a word matches several lexicons, the first category in WORD_CATEGORIES takes precedence.
        lexicon_matches = self._match_lexicons(words, tags, word_forms)
        categories = dict(sorted(lexicon_matches, key=lambda item: -WORD_CATEGORIES.index(item[1])))
        ratings, classified_words = self.lexicons.concreteness, []
        for index, word in enumerate(words):
            default_category = self._get_default_category(word)
            category = categories.get(index, default_category)
            rating = next((ratings[form] for form in (word, *word_forms[index]) if form in ratings), None)
            is_content = category == "object" or default_category == "other content"
            classified_words.append(Word(word, matches[index].span(), tags[index], category, is_content, rating))
        return classified_words

"""The training set: caption templates as arrays, with copies in which a lexicon concept replaces a similar noun."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import inflect
import numpy as np
from wordfreq import zipf_frequency

from anytell.runtime.captioning.lexicon import FIRST_WORD_ID, SLOT_COUNT, Lexicon, format_placeholder
from anytell.runtime.captioning.wording import COLOR_WORDS, FUNCTION_WORDS
from anytell.runtime.text_encoder import l2_normalize
from anytell.runtime.vocabulary.tokenization import EOS_ID, SPECIAL_TOKENS, UNK_ID
from anytell.training.recipes.zeronlg.lexicon_captioner.caption_parsing import (
    MAX_WORDS,
    NounForm,
    Template,
    parse_caption,
)
from anytell.training.recipes.zeronlg.lexicon_captioner.people import (
    ROLE_MODIFIERS,
    SENSITIVE_WORDS,
    VISIBLE_PERSON_NOUNS,
)
from anytell.training.recipes.zeronlg.lexicon_captioner.wordnet import PERSON, WordNet

MIN_DONOR_COUNT = 6  # templates that a noun needs before others are substituted for it
DONORS_PER_CONCEPT = 6
# Captions that suit any object. They give the decoder a safe choice when it cannot tell the setting.
GENERIC_TEMPLATES = ("a *", "a close-up of a *", "a close-up of a *", "a * on a white background")


def parse_captions(captions: Sequence[str], lexicon: Lexicon, wordnet: WordNet) -> list[Template]:
    """Return the templates of the `captions` that pass the filters of `parse_caption`."""
    noun_forms = {}
    for index, concept in enumerate(lexicon.concepts):
        noun_forms[concept.name.lower()] = NounForm(index, False, bool(concept.article))
        noun_forms.setdefault(concept.plural.lower(), NounForm(index, True, False))
    role_nouns: dict[str, str] = {}
    inflector = inflect.engine()
    words = {word.strip(".,") for caption in captions for word in caption.lower().split()}
    for word in words | {word.removesuffix("s") for word in words} | {word.replace("men", "man") for word in words}:
        senses = [sense for sense in wordnet.senses.get(word, ()) if sense.hypernyms]
        counts = wordnet.sense_counts.get(word, Counter())
        is_mostly_person = counts[PERSON] >= 0.5 * counts.total() and word not in wordnet.adjectives
        if senses and senses[0].category == PERSON and is_mostly_person:
            role_nouns |= {word: "person", inflector.plural_noun(word): "people"}
    templates = (parse_caption(caption, noun_forms, role_nouns, wordnet.verbs) for caption in captions)
    return [template for template in templates if template]


def build_vocabulary(templates: Sequence[Template], size: int) -> list[str]:
    """Return the special tokens, the placeholders, and the most frequent correctly spelled tokens of `templates`."""
    counts = Counter(token for template in templates for token in template.tokens)
    placeholders = [format_placeholder(slot, is_plural=x) for slot in range(SLOT_COUNT) for x in (False, True)]
    required_words = [word for template in GENERIC_TEMPLATES for word in template.split() if word != "*"]
    excluded_words = SENSITIVE_WORDS | ROLE_MODIFIERS
    words = [
        word
        for word, _ in counts.most_common()
        if word == "," or (len(word) > 1 and zipf_frequency(word, "en") > 2 and word not in excluded_words)
    ]
    return list(dict.fromkeys([*SPECIAL_TOKENS, *placeholders, *required_words, *words]))[:size]


@dataclass(frozen=True)
class TemplateSet:
    """Padded templates. All arrays but `target_tag_ids` are [templates, MAX_WORDS + 1]."""

    token_ids: np.ndarray  # ends in EOS. A noun outside the vocabulary has its hypernym's token, or else UNK
    concepts: np.ndarray  # the lexicon index of each mention, and -1 elsewhere
    is_plural: np.ndarray
    is_spelled: np.ndarray  # whether the token is the word itself, rather than a stand-in for the concept
    target_tag_ids: np.ndarray  # [templates] 0 for a noun phrase, 1 for a sentence with a finite verb

    @classmethod
    def encode(cls, templates: Sequence[Template], vocabulary: Sequence[str]) -> Self:
        """Return the `templates` whose only out-of-vocabulary tokens are mentions."""
        ids = {token: token_id for token_id, token in enumerate(vocabulary)}
        templates = [x for x in templates if all(token in ids or i in x.mentions for i, token in enumerate(x.tokens))]
        shape = len(templates), MAX_WORDS + 1
        token_ids, concepts, is_plural = np.zeros(shape, np.int64), np.full(shape, -1), np.zeros(shape, bool)
        for row, (tokens, mentions, _) in enumerate(templates):
            token_ids[row, : len(tokens) + 1] = [*(ids.get(token, UNK_ID) for token in tokens), EOS_ID]
            for index, form in mentions.items():
                concepts[row, index], is_plural[row, index] = form.concept_index, form.is_plural
        target_tag_ids = np.array([template.has_finite_verb for template in templates], np.int64)
        return cls(token_ids, concepts, is_plural, token_ids != UNK_ID, target_tag_ids)

    def __len__(self) -> int:
        return len(self.token_ids)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: Self) -> Self:
        return type(self)(*(np.concatenate([getattr(x, field.name) for x in (self, other)]) for field in fields(self)))

    @property
    def lengths(self) -> np.ndarray:
        return np.count_nonzero(self.token_ids, axis=1)

    def substitute(self, rows: np.ndarray, positions: np.ndarray, concepts: np.ndarray) -> Self:
        """Return copies of `rows`, with the mention at each of `positions` replaced by that of `concepts`."""
        copies, index = self[rows], (np.arange(len(rows)), positions)
        copies.concepts[index], copies.is_spelled[index], copies.token_ids[index] = concepts, False, UNK_ID
        return copies

    def spell_hypernyms(self, lexicon: Lexicon, vocabulary: Sequence[str]) -> None:
        """Give each mention without a token the nearest term on its hypernym path that the vocabulary has."""
        ids = {token: token_id for token_id, token in enumerate(vocabulary)}
        forms = np.array([[ids.get(x.lower(), UNK_ID) for x in concept[:2]] for concept in lexicon.concepts])
        index = np.nonzero(self.token_ids == UNK_ID)
        path_ids = forms[lexicon.paths[self.concepts[index]], self.is_plural[index][:, None].astype(int)]
        self.token_ids[index] = path_ids[np.arange(len(path_ids)), (path_ids != UNK_ID).argmax(1)]


def substitute_concepts(templates: TemplateSet, lexicon: Lexicon, count: int, rng: np.random.Generator) -> TemplateSet:
    """Return `count` templates whose first mention is replaced by a similar concept of the same grammatical number.

    They show the decoder every region of the lexicon as the subject of a caption, in a plausible setting.
    """
    first_positions = (templates.concepts >= 0).argmax(1)
    first_concepts = templates.concepts[np.arange(len(templates)), first_positions]
    rows_by_donor = defaultdict(list)
    for row in np.flatnonzero((first_concepts >= 0) & (templates.lengths <= 13)).tolist():
        rows_by_donor[int(first_concepts[row])].append(row)
    min_count = min(MIN_DONOR_COUNT, max(map(len, rows_by_donor.values())))
    donors = np.array([donor for donor, rows in rows_by_donor.items() if len(rows) >= min_count])
    vectors, has_article = l2_normalize(lexicon.embeddings), np.array([bool(x.article) for x in lexicon.concepts])
    affinity = vectors @ vectors[donors].T - 0.3 * (has_article[:, None] != has_article[donors])
    affinity += 0.15 * (lexicon.paths[:, 1:3, None] == donors).any(1)
    nearest_donors = donors[np.argsort(-affinity, axis=1)[:, :DONORS_PER_CONCEPT]]
    weights = np.exp(0.25 * (lexicon.bias - lexicon.bias.max()).astype(np.float64))
    concepts = rng.choice(len(weights), count, p=weights / weights.sum())
    ranks = np.minimum(rng.geometric(0.4, count), nearest_donors.shape[1]) - 1
    donor_rows = (rows_by_donor[donor] for donor in nearest_donors[concepts, ranks].tolist())
    rows = np.array([rows[int(len(rows) * x)] for rows, x in zip(donor_rows, rng.random(count), strict=True)])
    return templates.substitute(rows, first_positions[rows], concepts)


def build_generic_templates(
    lexicon: Lexicon, vocabulary: Sequence[str], count: int, rng: np.random.Generator
) -> TemplateSet:
    """Return `count` instances of GENERIC_TEMPLATES, for random concepts."""
    templates = []
    for index, pattern in zip(
        rng.integers(len(lexicon.concepts), size=count), rng.choice(GENERIC_TEMPLATES, count), strict=True
    ):
        tokens = tuple((pattern if lexicon.concepts[int(index)].article else pattern.replace("a *", "*")).split())
        templates.append(Template(tokens, {tokens.index("*"): NounForm(int(index), False, False)}, False))
    return TemplateSet.encode(templates, vocabulary)


def find_content_words(vocabulary: Sequence[str]) -> np.ndarray:
    """Return a mask [vocabulary] that is false for special tokens, placeholders and function words."""
    return np.array([index >= FIRST_WORD_ID and token not in FUNCTION_WORDS for index, token in enumerate(vocabulary)])


def find_nouns(templates: TemplateSet, vocabulary: Sequence[str]) -> list[str]:
    """Return the tokens that can end a noun phrase: those that often end a caption, and are not mostly verbs."""
    counts = np.bincount(templates.token_ids.ravel(), minlength=len(vocabulary))
    last_ids = templates.token_ids[np.arange(len(templates)), templates.lengths - 2]
    is_final = np.bincount(last_ids, minlength=len(vocabulary)) > 0.05 * counts
    is_mention = np.bincount(templates.token_ids[templates.concepts >= 0], minlength=len(vocabulary)) > 0.3 * counts
    return [
        token
        for token, ends_captions, is_concept in zip(vocabulary, is_final, is_mention, strict=True)
        if token not in FUNCTION_WORDS and token not in COLOR_WORDS and token not in SPECIAL_TOKENS
        if token in VISIBLE_PERSON_NOUNS or is_concept or (ends_captions and not token.endswith(("ing", "ed")))
    ]

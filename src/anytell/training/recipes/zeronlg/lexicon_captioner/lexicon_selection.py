"""Selects the visible concepts of WordNet by general rules, with their number, article, hypernym and prior."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import inflect
import numpy as np
from wordfreq import word_frequency, zipf_frequency

from anytell.runtime.captioning.lexicon import Concept, Lexicon, format_prompt
from anytell.runtime.text_encoder import l2_normalize
from anytell.training.recipes.zeronlg.lexicon_captioner.people import (
    OFFENSIVE_WORDS,
    PERSON_SYNONYMS,
    SENSITIVE_PLACES,
    SENSITIVE_WORDS,
)
from anytell.training.recipes.zeronlg.lexicon_captioner.wordnet import (
    ADJECTIVE,
    ANIMAL,
    ARTIFACT,
    FOOD,
    NATURAL_OBJECT,
    PERSON,
    PLANT,
    Synset,
    WordNet,
)

VISIBLE_CATEGORIES = {ANIMAL, ARTIFACT, FOOD, NATURAL_OBJECT, PLANT}
VISIBLE_ROOTS = {"06873571", "06793231", "06589574", "11425580"}  # visual signal, sign, publication, weather
# By their first sense. Images and their media are named by the image's kind instead.
EXCLUDED_ROOTS = ["hominid", "microorganism", "taxonomic group", "plant tissue", "body part", "drug", "picture", "map"]
EXCLUDED_ROOTS += ["photograph", "graphic art", "diagram", "drawing"]
OFFENSIVE_USAGE = {"06717170", "06718862", "07124340"}  # disparagement, ethnic slur, obscenity
INFORMAL_USAGE = {"07157273", "07075172", "07073447", "06845599"}  # slang, colloquialism, archaism, trade name
PLURAL_USAGE = "06295235"
MIN_CONTEXT_SIMILARITY = 0.2  # below it, the text tower does not associate a name with its WordNet relatives
MIN_HYPERNYM_SIMILARITY = 0.22
BASIC_LEVEL_COUNT = 400  # a noun with this many mentions in captions needs no back-off
FREQUENT_COUNT = 30  # mentions in captions from which their statistics are trusted
DUPLICATE_SIMILARITY = 0.93
INDEFINITE_NOUN_PATTERN = re.compile(r"\ban? ([a-z]+)(?=\.|$| (?:in|on|with|of|and|at|is|near|next)\b)")

type TextEmbedder = Callable[[Sequence[str]], np.ndarray]


def count_phrases(captions: Iterable[str]) -> Counter[str]:
    """Count the lowercase words and word pairs of `captions`, and as "a NOUN." each noun phrase of that form."""
    counts: Counter[str] = Counter()
    for caption in captions:
        words = re.findall("[a-z'-]+", caption.lower())
        counts.update(words)
        counts.update(map(" ".join, pairwise(words)))
        counts.update(f"a {noun}." for noun in INDEFINITE_NOUN_PATTERN.findall(caption.lower()))
    return counts


def _get_min_zipf(name: str) -> float:
    """Return the Zipf frequency of the rarest word of `name`."""
    return min(zipf_frequency(word, "en") for word in re.split("[ -]", name))


class LexiconSelector:
    """Builds a lexicon from `wordnet`. `counts` is from `count_phrases` on the training captions."""

    def __init__(self, wordnet: WordNet, counts: Counter[str]) -> None:
        self.wordnet, self.counts, self.inflector = wordnet, counts, inflect.engine()
        excluded = {wordnet.senses[name][0].offset for name in EXCLUDED_ROOTS if name in wordnet.senses}
        self.visible_offsets = {
            synset.offset for synset in wordnet.synsets.values() if self._is_visible(synset, excluded)
        }

    def _is_visible(self, synset: Synset, excluded_roots: set[str]) -> bool:
        ancestors = set(self.wordnet.get_ancestors(synset.offset))
        is_top_level = synset.lemmas[0] in ("animal", "plant", "food")
        return (
            bool(synset.hypernyms)
            and (synset.category in VISIBLE_CATEGORIES or is_top_level or not ancestors.isdisjoint(VISIBLE_ROOTS))
            and (ancestors.isdisjoint(excluded_roots) or synset.category == FOOD)
            and (OFFENSIVE_USAGE | INFORMAL_USAGE).isdisjoint(synset.usage_domains)
        )

    def _is_taxon(self, lemma: str) -> bool:
        """Return whether `lemma` is a scientific name, such as "Ailuropoda melanoleuca" or "genus Canis"."""
        genus = lemma.split()[0].lower()
        if re.fullmatch(r"[A-Z][a-z]+( [a-z]+)+", lemma):
            senses = self.wordnet.senses.get(genus)
            return f"genus {genus}" in self.wordnet.senses or bool(senses and senses[0].lemmas[-1].startswith("genus"))
        return bool(re.match(r"(genus|\w*family|\w*class|\w*order|\w*phylum|\w*division) [A-Z]", lemma))

    def _is_usable_name(self, lemma: str, synset: Synset) -> bool:
        """Return whether `lemma` is an inoffensive common noun with enough senses in VISIBLE_CATEGORIES."""
        name = lemma.lower()
        is_well_formed = re.fullmatch(r"[a-z][a-z'-]+( [a-z'-]+){0,2}", name) and len(name) > 2 and not lemma.isupper()
        if not is_well_formed or self._is_taxon(lemma) or not OFFENSIVE_WORDS.isdisjoint(re.split("[ '-]", name)):
            return False
        if any(not OFFENSIVE_USAGE.isdisjoint(sense.usage_domains) for sense in self.wordnet.senses[name]):
            return False
        sense_counts = self.wordnet.sense_counts.get(name, Counter())
        visible_count = sum(sense_counts[category] for category in VISIBLE_CATEGORIES | {synset.category})
        is_inflected = name.removesuffix("s") in self.wordnet.senses and name.endswith("s") and not name.endswith("ss")
        head_counts = self.wordnet.sense_counts.get(name.split()[-1], Counter())
        is_adjective = head_counts[ADJECTIVE] > sum(head_counts[category] for category in VISIBLE_CATEGORIES)
        if is_adjective or (is_inflected and PLURAL_USAGE not in synset.usage_domains):
            return False
        count = self.counts[name]
        if count >= FREQUENT_COUNT and " " not in name:  # captions show whether it is a noun, unlike "hanging"
            noun_phrases = [f"a {name}.", f"{name}s", f"of {name}", f"with {name}", f"some {name}"]
            if sum(self.counts[phrase] for phrase in noun_phrases) < 0.06 * count:
                return False
            if self.counts[f"{name} of"] > 0.45 * count:  # a partitive, such as "piece" or "side"
                return False
        is_common_noun = self.counts[f"a {name}."] >= 15
        return sense_counts.total() < 3 or visible_count >= (0.01 if is_common_noun else 0.3) * sense_counts.total()

    def _rank_lemma(self, lemma: str, synset: Synset) -> tuple[int, bool, bool, bool]:
        """Return the sort key that prefers lemmas which captions use, and which mostly mean `synset`."""
        senses = self.wordnet.senses[lemma.lower()]
        is_main_sense = next(sense for sense in senses if sense.offset in self.visible_offsets) is synset
        is_proper_name = lemma[0].isupper() and any(not sense.hypernyms for sense in senses)
        longer_count = sum(self.counts[x] for x in synset.lemmas if x.startswith(f"{lemma} "))  # "teddy bear"
        count = self.counts[lemma.lower()] - longer_count
        return (
            count if is_main_sense and count >= 5 else 0,
            is_main_sense,
            not is_proper_name,
            _get_min_zipf(lemma) > 1.5,
        )

    def list_candidates(self) -> dict[str, dict[str, str]]:
        """Return the spelling of each lowercase name, by the offset of each visible synset that it is the name of."""
        candidates: dict[str, dict[str, str]] = defaultdict(dict)
        for synset in map(self.wordnet.synsets.__getitem__, sorted(self.visible_offsets)):
            if lemmas := [lemma for lemma in synset.lemmas if self._is_usable_name(lemma, synset)]:
                _, _, lemma = max((self._rank_lemma(x, synset), -index, x) for index, x in enumerate(lemmas))
                # A first lemma that captions use is kept too: WordNet lists "hedgehog" as a name for porcupines.
                for name in [lemma, lemmas[0]] if self.counts[f"a {lemmas[0]}."] >= 2 else [lemma]:
                    if self._is_common_enough(name, synset):
                        candidates[name.lower()][synset.offset] = name
        return candidates

    def _is_common_enough(self, lemma: str, synset: Synset) -> bool:
        """Apply the frequency limits. Plant species have thousands of compound names that no reader knows."""
        is_living = synset.category in (ANIMAL, PLANT, FOOD)
        if not is_living and not (SENSITIVE_WORDS | SENSITIVE_PLACES).isdisjoint(re.split("[ '-]", lemma.lower())):
            return False
        if " " not in lemma:
            return _get_min_zipf(lemma) >= 1.3 and lemma.lower() not in SENSITIVE_WORDS | PERSON_SYNONYMS.keys()
        return _get_min_zipf(lemma) >= 1.5 and (synset.category != PLANT or self.counts[lemma.lower()] > 0)

    def build_lexicon(self, embed_texts: TextEmbedder) -> Lexicon:
        """Return the candidates that the text tower knows in their visible sense, without near-duplicates."""
        candidates = self.list_candidates()
        embeddings = embed_texts([format_prompt(name) for name in candidates])
        mean = embeddings.mean(0)
        vector_by_name = dict(zip(candidates, l2_normalize(embeddings - mean), strict=True))
        person_vector = l2_normalize(
            (embed_texts([format_prompt(x) for x in ("person", "man", "woman")]) - mean).sum(0)
        )
        synset_by_name = self._disambiguate(candidates, vector_by_name, person_vector)
        names = sorted(synset_by_name, key=lambda name: (-self._compute_log_prior(name), name))
        names = _drop_duplicates(names, np.stack([vector_by_name[name] for name in names]))
        spellings = {name: candidates[name][synset_by_name[name].offset] for name in names}
        basic_names = {synset_by_name[name].offset: name for name in names if self._is_basic_level(name)}
        concepts = []
        for name in names:
            ancestors = self.wordnet.get_ancestors(synset_by_name[name].offset)[1:]
            hypernyms = (basic_names[offset] for offset in ancestors if offset in basic_names)
            similar = (x for x in hypernyms if vector_by_name[x] @ vector_by_name[name] > MIN_HYPERNYM_SIMILARITY)
            concept = self._inflect(spellings[name], synset_by_name[name])
            hypernym = spellings.get(next(similar, ""), "") if self.counts[name] < BASIC_LEVEL_COUNT else ""
            concepts.append(concept._replace(hypernym=hypernym))
        rows = {name: row for row, name in enumerate(candidates)}
        bias = np.array([self._compute_log_prior(name) for name in names], np.float32)
        return Lexicon(concepts, embeddings[[rows[name] for name in names]] - mean, bias, mean)

    def _disambiguate(
        self, candidates: dict[str, dict[str, str]], vector_by_name: dict[str, np.ndarray], person_vector: np.ndarray
    ) -> dict[str, Synset]:
        """Return the sense of each name whose relatives (hypernym, siblings and hyponyms) have the nearest embeddings.

        A name is dropped if no sense is near, or if it can mean a person and is nearer to that, as "nurse" is.
        """
        family_sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros_like(person_vector))
        for name, offsets in candidates.items():
            for offset in offsets:
                for ancestor, weight in zip(self.wordnet.get_ancestors(offset), (1, 1, 0.3), strict=False):
                    family_sums[ancestor] += weight * vector_by_name[name]
        synset_by_name = {}
        for name, offsets in candidates.items():
            vector, similarities = vector_by_name[name], {}
            for offset in offsets:
                families = zip(self.wordnet.get_ancestors(offset), (1, 1, 0.3), strict=False)
                context = sum(weight * l2_normalize(family_sums[x] - weight * vector) for x, weight in families)
                similarities[offset] = float(l2_normalize(np.asarray(context)) @ vector)
            offset = max(similarities, key=similarities.__getitem__)
            can_mean_person = any(sense.category == PERSON and sense.hypernyms for sense in self.wordnet.senses[name])
            min_similarity = MIN_CONTEXT_SIMILARITY if self.counts[name] < 5 else -1
            if can_mean_person:
                min_similarity = max(min_similarity, 0.1 + float(person_vector @ vector))
            if similarities[offset] > min_similarity:
                synset_by_name[name] = self.wordnet.synsets[offset]
        return synset_by_name

    def _is_basic_level(self, name: str) -> bool:
        """Return whether people use `name` as the head of a noun phrase in captions, unlike "placental"."""
        phrases = [name] if " " in name else [f"a {name}", f"an {name}", f"of {name}", f"{name}s"]
        return sum(self.counts[phrase] for phrase in phrases) >= 4

    def _compute_log_prior(self, name: str) -> float:
        """Return the log of the name's count in captions, smoothed by its general frequency."""
        general_count = word_frequency(name, "en") * 1e6 if re.fullmatch("[a-z]+", name) else 0.2
        return float(np.log(self.counts[name] + min(general_count, 3) + 0.1))

    def _inflect(self, name: str, synset: Synset) -> Concept:
        """Return `name` with its plural and its article."""
        head = name.lower().split(" of ")[0].split()[-1]
        if (
            head.endswith("s")
            and not head.endswith(("ss", "us", "is", "os", "as"))
            and self.inflector.singular_noun(head)
        ):
            return Concept(name, name, "")
        if self._is_mass_noun(head, synset):
            return Concept(name, "", "")
        plural = self.inflector.plural_noun(name.lower())
        plural = f"{name}es" if plural == f"{name.lower()}s" and name.endswith("s") else name[0] + plural[1:]
        return Concept(name, plural, "an" if self.inflector.a(name).startswith("an ") else "a")

    def _is_mass_noun(self, noun: str, synset: Synset) -> bool:
        """Return whether `noun` rarely has a plural in English, nor the indefinite article in captions."""
        if any(sense.category == ANIMAL for sense in self.wordnet.senses.get(noun, ())) or synset.category == ANIMAL:
            return False
        plurals = {f"{noun}s", self.inflector.plural_noun(noun)}
        plural_ratio = sum(word_frequency(x, "en") for x in plurals) / word_frequency(noun, "en", minimum=1e-8)
        count, plural_count = self.counts[noun], sum(self.counts[plural] for plural in plurals)
        if count < FREQUENT_COUNT:
            return plural_ratio < {FOOD: 0.15, PLANT: 0}.get(synset.category, 0.012 * (zipf_frequency(noun, "en") > 3))
        is_rarely_counted = self.counts[f"a {noun}."] < 0.012 * count and plural_count < 0.06 * count
        has_no_plural = plural_ratio < 0.002
        return has_no_plural or (is_rarely_counted and plural_ratio < (0.03 if synset.category == ARTIFACT else 0.3))


def _drop_duplicates(names: list[str], vectors: np.ndarray) -> list[str]:
    """Return the `names` whose unit vector is not a near-duplicate of an earlier one."""
    kept_names = []
    for start in range(0, len(names), 1024):
        similarities = np.tril(vectors[start : start + 1024] @ vectors[: start + 1024].T, start - 1)
        kept_names += [names[start + row] for row in np.flatnonzero(similarities.max(1) < DUPLICATE_SIMILARITY)]
    return kept_names

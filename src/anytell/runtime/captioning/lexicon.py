"""A lexicon of visible concepts, and the retrieval of an image's concepts with back-off to hypernyms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np

from anytell.runtime.model_directory.weights import Tensors
from anytell.runtime.text_encoder import l2_normalize
from anytell.runtime.vocabulary.tokenization import SPECIAL_TOKENS

LEXICON_FILE = "lexicon.txt"  # tab-separated, with the fields of Concept
LEXICON_WEIGHTS_FILE = "lexicon.model.safetensors"  # Lexicon and BagOfWordsEncoder tensors
SLOT_COUNT = 3  # concepts per image that the decoder may use
FIRST_PLACEHOLDER_ID = len(SPECIAL_TOKENS)  # followed by the singular and the plural token of each slot
FIRST_WORD_ID = FIRST_PLACEHOLDER_ID + 2 * SLOT_COUNT
CANDIDATE_COUNT = 24
PATH_LENGTH = 5  # a concept and its nearest hypernyms
SLOT_FEATURE_COUNT = 4  # appended to a concept's embedding: see Lexicon.build_slot_features
LOGIT_SCALE = 80.0  # SigLIP 2's logit scale of 113, times the usual norm of a centered image embedding
MIN_SLOT_PROBABILITY = 0.08
MIN_TERM_FRACTION = 0.6  # of its competitors' probability, that a term needs; below it, its hypernym is tried
COMPETITOR_SIMILARITY = 0.45  # concepts with a higher cosine similarity are taken as names for the same object

type Article = Literal["a", "an", ""]


class Concept(NamedTuple):
    name: str
    plural: str  # equal to `name` for a noun such as "scissors", and empty for a mass noun
    article: Article  # empty for a mass noun or a plural
    hypernym: str = ""


class Slots(NamedTuple):
    """The concepts retrieved for a batch of images. Both arrays are [batch, slots]."""

    indices: np.ndarray  # into `Lexicon.concepts`; -1 for an empty slot
    probabilities: np.ndarray


@dataclass(frozen=True)
class Lexicon:
    concepts: Sequence[Concept]
    embeddings: np.ndarray  # [concepts, dim] text embeddings of the names, minus `mean`
    bias: np.ndarray  # [concepts] log prior
    mean: np.ndarray  # [dim]

    @classmethod
    def read(cls, directory: Path, weights: Tensors) -> Self:
        lines = (directory / LEXICON_FILE).read_text("utf-8").splitlines()[1:]
        embeddings = np.multiply(weights["lexicon.table"], weights["lexicon.scale"][:, None], dtype=np.float32)
        concepts = [Concept._make(line.split("\t")) for line in lines]
        return cls(concepts, embeddings, weights["lexicon.bias"], weights["lexicon.mean"])

    def write(self, directory: Path) -> Tensors:
        """Write LEXICON_FILE, and return the tensors for LEXICON_WEIGHTS_FILE."""
        rows = [Concept._fields, *self.concepts]
        (directory / LEXICON_FILE).write_text("".join("\t".join(row) + "\n" for row in rows), "utf-8", newline="\n")
        return {"lexicon.table": self.embeddings, "lexicon.bias": self.bias, "lexicon.mean": self.mean}

    def extend(self, concepts: Sequence[Concept], embeddings: np.ndarray, bias: np.ndarray) -> Self:
        """Return a lexicon with `concepts` added. They replace existing concepts of the same name."""
        new_names = {concept.name.casefold() for concept in concepts}
        kept = [index for index, concept in enumerate(self.concepts) if concept.name.casefold() not in new_names]
        return type(self)(
            [*(self.concepts[index] for index in kept), *concepts],
            np.concatenate([self.embeddings[kept], embeddings - self.mean]),
            np.concatenate([self.bias[kept], bias]),
            self.mean,
        )

    @cached_property
    def paths(self) -> np.ndarray:
        """The indices [concepts, PATH_LENGTH] of each concept and its hypernyms, padded by repeating the last."""
        index_by_name = {concept.name: index for index, concept in enumerate(self.concepts)}
        parents = np.array([index_by_name.get(concept.hypernym, index) for index, concept in enumerate(self.concepts)])
        columns = [np.arange(len(parents))]
        while len(columns) < PATH_LENGTH:
            columns.append(parents[columns[-1]])
        return np.stack(columns, axis=1)

    @cached_property
    def concept_by_form(self) -> dict[str, Concept]:
        """The concept of each lowercase name and plural."""
        return {form.lower(): concept for concept in self.concepts for form in (concept.plural, concept.name)}

    def find_names(self, text: str) -> list[str]:
        """Return the names of the concepts that `text` mentions, preferring the longest match."""
        words, names = text.lower().replace(",", "").rstrip(".").split(), []
        while words:
            length = next((n for n in (3, 2, 1) if " ".join(words[:n]) in self.concept_by_form), 0)
            if length:
                names.append(self.concept_by_form[" ".join(words[:length])].name)
            del words[: max(length, 1)]
        return names

    def compute_logits(self, image_vectors: Iterable[np.ndarray]) -> np.ndarray:
        """Return logits [batch, concepts] for centered unit vectors, row by row so that the batch has no effect."""
        return LOGIT_SCALE * np.stack([self.embeddings @ vector for vector in image_vectors]) + self.bias

    def retrieve_concepts(self, logits: np.ndarray, slot_count: int = SLOT_COUNT) -> Slots:
        """Return the most probable distinct concepts of each row of `logits`."""
        candidate_count = min(CANDIDATE_COUNT, logits.shape[1])
        candidates = np.argpartition(-logits, candidate_count - 1, axis=1)[:, :candidate_count]
        return self.select_concepts(candidates, np.take_along_axis(logits, candidates, axis=1), slot_count)

    def select_concepts(self, candidates: np.ndarray, logits: np.ndarray, slot_count: int = SLOT_COUNT) -> Slots:
        """Fill the slots from `candidates` [batch, count] and their `logits`.

        Each slot takes the best remaining candidate, and removes its competitors: its relatives and near-synonyms.
        It gets the most specific term on that candidate's hypernym path that holds MIN_TERM_FRACTION of their
        probability, so evidence that is split among dog breeds gives "dog".
        """
        probabilities = np.exp(logits - logits.max(1, keepdims=True))
        probabilities /= probabilities.sum(1, keepdims=True)
        rows, paths, embeddings = np.arange(len(logits)), self.paths[candidates], self.embeddings[candidates]
        norms = np.sqrt(np.einsum("bkd,bkd->bk", embeddings, embeddings))
        slots = Slots(np.full((len(logits), slot_count), -1), np.zeros((len(logits), slot_count), np.float32))
        for slot in range(slot_count):
            best = probabilities.argmax(1)
            is_hyponym = (paths[:, :, None] == paths[rows, best][:, None, :, None]).any(3)  # [batch, count, path]
            similarities = np.einsum("bkd,bd->bk", embeddings, embeddings[rows, best]) / (
                norms * norms[rows, best, None]
            )
            is_competitor = is_hyponym.any(2) | (similarities > COMPETITOR_SIMILARITY)
            term_probabilities = np.einsum("bk,bkp->bp", probabilities, is_hyponym)
            group_probability = (probabilities * is_competitor).sum(1)
            depth = (term_probabilities >= MIN_TERM_FRACTION * group_probability[:, None]).argmax(1)
            is_filled = (group_probability >= MIN_SLOT_PROBABILITY) | (slot == 0)
            slots.indices[:, slot] = np.where(is_filled, paths[rows, best, depth], -1)
            slots.probabilities[:, slot] = is_filled * term_probabilities[rows, depth]
            probabilities[is_competitor] = 0
        return slots

    @cached_property
    def _number_features(self) -> np.ndarray:
        return np.array([(bool(x.article), not x.plural, x.plural == x.name) for x in self.concepts], np.float32)

    def build_slot_features(self, slots: Slots) -> np.ndarray:
        """Return the decoder's input [batch, slots, dim + SLOT_FEATURE_COUNT]: embedding, number and probability."""
        flags = np.concatenate([self._number_features[slots.indices], slots.probabilities[..., None]], axis=2)
        features = np.concatenate([l2_normalize(self.embeddings[slots.indices]), 0.25 * flags], axis=2)
        return features * (slots.indices >= 0)[..., None]


def format_prompt(name: str) -> str:
    """Return the text whose embedding represents the concept `name`."""
    return f"a photo of {'an' if name[0].lower() in 'aeiou' else 'a'} {name.lower()}."


def format_placeholder(slot: int, *, is_plural: bool) -> str:
    return f"<{slot}>s" if is_plural else f"<{slot}>"

"""A reader for the nouns of WordNet 3.0's database files."""

from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from anytell.errors import InputError

ADJECTIVE, ANIMAL, ARTIFACT, FOOD, NATURAL_OBJECT, PERSON, PLANT = 0, 5, 6, 13, 17, 18, 20  # lexicographer file numbers


class Synset(NamedTuple):
    offset: str
    category: int  # the lexicographer file number
    lemmas: tuple[str, ...]
    hypernyms: tuple[str, ...]  # empty for a named instance, such as a city
    usage_domains: tuple[str, ...]


class WordNet:
    """Noun synsets by offset, each lowercase lemma's senses in order of frequency, and SemCor's tag counts."""

    def __init__(self, directory: Path) -> None:
        if not (directory / "data.noun").is_file():
            raise InputError(f"{directory} has no data.noun; expected WordNet 3.0 (Debian's wordnet-base)")
        self.synsets = {fields[0]: _parse_synset(fields) for fields in _read_records(directory / "data.noun")}
        self.senses = {
            fields[0].replace("_", " "): [self.synsets[offset] for offset in fields[-int(fields[2]) :]]
            for fields in _read_records(directory / "index.noun")
        }
        self.sense_counts: dict[str, Counter[int]] = defaultdict(Counter)  # lemma -> category -> count
        for sense_key, _, count in _read_records(directory / "cntlist.rev"):
            lemma, _, sense = sense_key.partition("%")
            self.sense_counts[lemma.replace("_", " ")][int(sense.split(":")[1])] += int(count)
        self.verbs, self.adjectives = (
            {fields[0] for fields in _read_records(directory / f"index.{name}")} for name in ("verb", "adj")
        )
        self.get_ancestors = cache(self._list_ancestors)

    def _list_ancestors(self, offset: str) -> tuple[str, ...]:
        """Return the synset and all of its hypernyms, in breadth-first order."""
        offsets = [offset]
        for current_offset in offsets:
            offsets += [hypernym for hypernym in self.synsets[current_offset].hypernyms if hypernym not in offsets]
        return tuple(offsets)


def _read_records(path: Path) -> list[list[str]]:
    """Return the fields of each line before its gloss. The license header's lines start with a space."""
    return [line.partition("|")[0].split() for line in path.read_text("ascii").splitlines() if not line.startswith(" ")]


def _parse_synset(fields: list[str]) -> Synset:
    lemma_end = 4 + 2 * int(fields[3], 16)
    pointers = list(zip(fields[lemma_end + 1 :: 4], fields[lemma_end + 2 :: 4], strict=True))
    return Synset(
        offset=fields[0],
        category=int(fields[1]),
        lemmas=tuple(lemma.replace("_", " ") for lemma in fields[4:lemma_end:2]),
        hypernyms=tuple(offset for symbol, offset in pointers if symbol == "@"),
        usage_domains=tuple(offset for symbol, offset in pointers if symbol == ";u"),
    )

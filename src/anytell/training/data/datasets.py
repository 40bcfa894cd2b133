"""Resolving a recipe's data files, splitting off validation data, and reading monolingual and parallel text."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from anytell.errors import InputError
from anytell.inputs.corpora import Bitext, read_pairs, read_texts
from anytell.inputs.files import normalize_filename
from anytell.inputs.languages import normalize_language
from anytell.inputs.text.normalization import normalize_text
from anytell.training.options import TrainingOptions

_DATA_ENTRY_PATTERN = re.compile(r"(?P<pattern>.+?)(?:@(?P<lang>[a-z]{2,3}))?(?::(?P<fraction>\d*\.?\d+))?", re.DOTALL)


@dataclass(frozen=True)
class DataSource:
    """A data file or directory, with its sampling settings."""

    path: Path
    fraction: float = 1.0  # of the items to sample; values above 1 oversample
    lang: str | None = None  # if set, only this language is read
    split: str = "train"  # for sources that contain several splits

    @property
    def corpus(self) -> str:
        """The corpus name: "coco" for both `coco.en.txt` and `coco/train.tsv`."""
        stem = normalize_filename(self.path).name.split(".")[0]
        return self.path.resolve().parent.name.lower() if stem in ("train", "val", "descriptions") else stem

    def sample_items[T](self, items: Sequence[T], seed: int = 0) -> list[T]:
        """Return a random `fraction` of `items`, and at least one unless `items` is empty.

        A smaller sample is a prefix of a larger one, so cached features are reused when `fraction` changes.
        """
        if not items:
            return []
        permutation = np.random.default_rng(seed).permutation(len(items))
        sample_size = max(1, round(self.fraction * len(items)))
        return [items[index] for index in np.resize(permutation, sample_size).tolist()]


def _expand_entry(entry: str, root: Path | None = None) -> list[DataSource]:
    """Return the sources that match `entry`, which has the form PATTERN[@LANG][:FRACTION], relative to `root`."""
    match = _DATA_ENTRY_PATTERN.fullmatch(entry)
    assert match
    pattern = str(Path(match["pattern"]).expanduser())
    names = [pattern] if Path(root or "", pattern).exists() else sorted(glob.glob(pattern, root_dir=root))  # noqa: PTH207
    return [DataSource(Path(root or "", name), float(match["fraction"] or 1), match["lang"]) for name in names]


def _expand_layout(path: Path, layout: Sequence[str]) -> list[DataSource]:
    """Return the sources that match the `layout` patterns under `path`; none if `path` is not a directory."""
    if not path.is_dir():
        return []
    return [source for pattern in layout for source in _expand_entry(pattern, path)]


def expand_sources(entries: Sequence[str], layout: Sequence[str], roots: Sequence[Path] = ()) -> list[DataSource]:
    """Expand `entries` to sources, replacing a directory by its files that match `layout`, if there are any.

    An entry that matches nothing in the working directory is resolved against `roots`.
    """
    sources = []
    for entry in entries:
        matches = _expand_entry(entry) or [source for root in roots for source in _expand_entry(entry, root)]
        if not matches:
            raise InputError(f"no file or directory matches {entry}")
        for source in matches:
            children = _expand_layout(source.path, layout)
            sources += [replace(child, fraction=child.fraction * source.fraction) for child in children] or [source]
    return sources


def find_sources(recipe: TrainingOptions) -> tuple[list[DataSource], list[DataSource]]:
    """Return the training sources and the validation sources of `recipe`."""
    train_sources = expand_sources(recipe.data, recipe.layout)
    if recipe.val:
        return train_sources, [replace(source, split="val") for source in expand_sources(recipe.val, recipe.val_layout)]
    paths = [source.path for source in expand_sources(recipe.data, ())]
    return train_sources, [source for path in paths for source in _expand_layout(path, recipe.val_layout)]


def split_validation[T](
    items: Sequence[T], validation_items: Sequence[T], *, max_held_out: int = 2000
) -> tuple[list[T], list[T]]:
    """Return the training items and the validation items.

    `validation_items` are subsampled to at most `2 * max_held_out`. If there are none, 4% of the unique `items`, up
    to `max_held_out`, are held out, and all their duplicates are removed from the training items.
    """
    unique_items = list(dict.fromkeys(items))
    if len(unique_items) < 2:
        raise InputError(f"the training data has {len(unique_items)} unique usable examples, expected at least 2")
    rng = np.random.default_rng(0)
    if validation_items:
        indices = rng.permutation(len(validation_items))[: 2 * max_held_out].tolist()
        return list(items), [validation_items[index] for index in indices]
    indices = rng.permutation(len(unique_items))[: min(max_held_out, len(unique_items) // 25 + 1)].tolist()
    held_out_items = dict.fromkeys(unique_items[index] for index in indices)
    return [item for item in items if item not in held_out_items], list(held_out_items)


def _is_requested(lang: str, requested_languages: Sequence[str]) -> bool:
    """Return whether `lang` is in `requested_languages`; an empty sequence requests every language."""
    return not requested_languages or lang in map(normalize_language, requested_languages)


def require_languages(requested_languages: Sequence[str], available_languages: set[str]) -> None:
    """Raise InputError if one of `requested_languages` is not in `available_languages`."""
    for lang in requested_languages:
        if normalize_language(lang) not in available_languages:
            raise InputError(f"the data has no text in the requested language {lang}")


def read_monolingual(
    sources: list[DataSource], languages: Sequence[str], default_language: str | None, *, disjoint: bool = False
) -> Iterator[tuple[DataSource, str, list[str]]]:
    """Yield (source, language, sampled sentences) for each requested language of each source.

    With `disjoint`, the rows of a multilingual file are assigned round-robin, each to exactly one language.
    """
    columns = [
        (source, lang, texts)
        for source in sources
        for lang, texts in read_texts(source.path, source.lang or default_language, keep_empty=True).items()
        if _is_requested(lang, languages)
    ]
    for source, lang, texts in columns:
        if disjoint:
            file_languages = list(dict.fromkeys(code for other, code, _ in columns if other.path == source.path))
            texts = texts[file_languages.index(lang) :: len(file_languages)]
        yield source, lang, source.sample_items([text for text in texts if text])


def read_directions(
    sources: list[DataSource],
    source_languages: Sequence[str],
    target_languages: Sequence[str],
    columns: Sequence[str] = (),
) -> Iterator[tuple[DataSource, Bitext]]:
    """Yield a normalized bitext, from language `a` to language `b`, for each requested direction of each source."""
    language_pair = None
    if len(source_languages) == len(target_languages) == 1:
        language_pair = (source_languages[0], target_languages[0])
    column_pair = (columns[0], columns[-1]) if columns else None
    for source in sources:
        for bitext in read_pairs(source.path, language_pair, columns=column_pair, split=source.split):
            use_forward = _is_requested(bitext.a, source_languages) and _is_requested(bitext.b, target_languages)
            use_reverse = _is_requested(bitext.b, source_languages) and _is_requested(bitext.a, target_languages)
            if not use_forward and not use_reverse:
                continue
            pairs = [(normalize_text(left, bitext.a), normalize_text(right, bitext.b)) for left, right in bitext.pairs]
            if use_forward:
                yield source, Bitext(bitext.name, bitext.a, bitext.b, pairs)
            if use_reverse:
                yield source, Bitext(bitext.name, bitext.b, bitext.a, [(right, left) for left, right in pairs])

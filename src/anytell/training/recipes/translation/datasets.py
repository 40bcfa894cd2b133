"""Reading, checking and splitting the sentence pairs of a supervised run."""

from dataclasses import replace
from typing import NamedTuple

import torch

from anytell.errors import InputError, UsageError
from anytell.inputs.corpora import Bitext
from anytell.training.data.datasets import (
    DataSource,
    find_sources,
    read_directions,
    require_languages,
    split_validation,
)
from anytell.training.data.pair_checks import check_pairs, remove_training_overlap
from anytell.training.data.sampling import apply_temperature_sampling, filter_pairs_by_similarity
from anytell.training.data.translation_examples import build_augmented_examples, build_examples, filter_usable_pairs
from anytell.training.recipes.translation.options import TranslateOptions
from anytell.training.seq2seq.model import Example
from anytell.training.tower_loading import load_frozen_tower

type Direction = tuple[str, str]  # source and target language


class TranslationData(NamedTuple):
    train_examples: list[Example]  # augmented
    validation_examples: list[Example]
    validation_bitexts: list[Bitext]
    example_counts: dict[Direction, int]  # of the training examples


def read_training_directions(recipe: TranslateOptions) -> list[tuple[DataSource, Bitext]]:
    """Return each requested direction of each training file, with a file's own direction before its reverse."""
    datasets = list(read_directions(find_sources(recipe)[0], recipe.source, recipe.to, recipe.columns))
    if not datasets:
        raise InputError(
            f"the data has no sentence pairs for source={','.join(recipe.source) or 'any'} "
            f"and to={','.join(recipe.to) or 'any'}"
        )
    require_languages(recipe.to, {bitext.b for _, bitext in datasets})
    return datasets


def _split_pairs(pairs: list[tuple[str, str]]) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Split `pairs` into training and validation pairs. Both directions of a pair get the same split."""
    _, held_out_keys = split_validation([tuple(sorted(pair)) for pair in pairs], [], max_held_out=500)
    validation_keys = set(held_out_keys)
    return (
        [pair for pair in pairs if tuple(sorted(pair)) not in validation_keys],
        [pair for pair in pairs if tuple(sorted(pair)) in validation_keys],
    )


def read_translation_data(recipe: TranslateOptions, device: torch.device) -> TranslationData:
    train_datasets = read_training_directions(recipe)
    validation_datasets = list(read_directions(find_sources(recipe)[1], recipe.source, recipe.to, recipe.columns))
    corpora = {source.corpus for source, _ in train_datasets}
    if unknown_corpora := set(recipe.clean) - corpora:
        raise UsageError(f"clean={min(unknown_corpora)}: unknown corpus, expected one of {', '.join(sorted(corpora))}")
    validation_bitexts = [bitext for _, bitext in validation_datasets]
    if recipe.check_pairs:
        check_pairs(
            dataset for dataset in train_datasets + validation_datasets if dataset[0].corpus not in recipe.clean
        )
        validation_bitexts = remove_training_overlap(validation_bitexts, [bitext for _, bitext in train_datasets])
    train_examples: list[Example] = []
    example_counts: dict[Direction, int] = {}
    for source, bitext in apply_temperature_sampling(train_datasets, recipe.temperature):
        pairs = filter_usable_pairs(bitext.pairs, recipe.max_tokens)
        if source.corpus in recipe.clean:
            pairs = filter_pairs_by_similarity(pairs, load_frozen_tower(recipe.tower or "default", device))
        if not validation_datasets and pairs:  # split before augmentation, so that no augmented copy leaks
            pairs, validation_pairs = _split_pairs(pairs)
            validation_bitexts.append(replace(bitext, pairs=validation_pairs))
        indices = source.sample_items(range(len(pairs)))
        if pairs:
            train_examples += build_augmented_examples(
                replace(bitext, pairs=pairs), indices, recipe.marked, include_lexicon=recipe.lexicon
            )
        example_counts[bitext.a, bitext.b] = example_counts.get((bitext.a, bitext.b), 0) + len(indices)
    validation_examples = [example for bitext in validation_bitexts for example in build_examples(bitext)]
    return TranslationData(*split_validation(train_examples, validation_examples), validation_bitexts, example_counts)

"""Supervised training of translators on sentence pairs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sacrebleu import CHRF

from anytell.errors import UsageError
from anytell.runtime.execution.batching import split_into_batches
from anytell.runtime.model_directory.components import ModelComponent
from anytell.runtime.translation.proper_names import read_known_words
from anytell.training.data.datasets import (
    expand_sources,
)
from anytell.training.data.placeholders import substitute_identifiers
from anytell.training.data.translation_examples import (
    find_copied_words,
    write_known_words,
)
from anytell.training.recipes.translation.comparison import compare_translators
from anytell.training.recipes.translation.datasets import (
    TranslationData,
    read_training_directions,
    read_translation_data,
)
from anytell.training.recipes.translation.general_text import build_general_examples, build_replay_examples
from anytell.training.recipes.translation.initialization import find_pretrained_translator
from anytell.training.recipes.translation.options import TranslateOptions
from anytell.training.seq2seq.model import Example, TrainableSeq2Seq
from anytell.training.seq2seq.pretrained import TrainablePretrainedTranslator
from anytell.training.seq2seq.source_encoders import (
    SourceEncoder,
    TowerSourceEncoder,
    VocabularySourceEncoder,
    load_source_encoder,
)
from anytell.training.seq2seq.vocabulary import train_vocabulary
from anytell.training.seq2seq.warm_start import build_towerless_translator, find_initial_translator
from anytell.training.task import Objective, Task, ValidationMetric
from anytell.training.tower_loading import load_frozen_tower
from anytell.training.weight_interpolation import add_weight_interpolation

MAX_SCORED_EXAMPLES = 300  # translated at each validation
SCORING_BATCH_TOKENS = 2048


def build_translation_objective(
    loss_name: str, model: TrainableSeq2Seq, source_encoder: SourceEncoder, examples: Sequence[Example]
) -> Objective:
    """Return the cross-entropy objective over the `examples` whose source and target are within `max_tokens`."""
    unique_sources = list({example.source for example in examples})
    ids_by_source = dict(zip(unique_sources, source_encoder.tokenize(unique_sources), strict=True))
    max_source_length = model.recipe.max_tokens + 2  # with the special tokens
    examples = [example for example in examples if len(ids_by_source[example.source]) <= max_source_length]
    examples, targets = model.tokenize_targets(examples)
    sources = [example.source for example in examples]
    sequences = [ids_by_source[source] for source in sources]
    build_inputs = source_encoder.make_input_builder(sources, sequences)
    source_lengths = np.array([len(sequence) for sequence in sequences])
    return model.build_objective(loss_name, examples, targets, build_inputs, source_lengths)


def build_translator_task(
    model: TrainableSeq2Seq,
    source_encoder: SourceEncoder,
    objectives: list[Objective],
    validation_objective: Objective,
    source_languages: Sequence[str],
) -> Task:
    """Return a task that exports a translator component, calibrated on `objectives[0]`."""

    def export_model(directory: Path) -> dict[str, Any]:
        supports_markers = bool(model.recipe.model_dump()["marked"])
        config = {"kind": "translator", "reads": sorted(source_languages), "markers": supports_markers}
        return config | source_encoder.save(directory) | model.export(directory, objectives[0])

    return Task(model.network, objectives, [validation_objective], export_model)


def _build_model(
    recipe: TranslateOptions, initial_translator: ModelComponent | None, examples: list[Example], device: torch.device
) -> tuple[TrainableSeq2Seq, SourceEncoder, set[str]]:
    """Return the model, its source encoder, and the source languages inherited from `init` or from the tower."""
    if not initial_translator and (recipe.init or recipe.encoder_init or recipe.decoder_init):
        return *build_towerless_translator(recipe, examples), set()
    if initial_translator:
        source_encoder, tower = load_source_encoder(initial_translator, device)
        inherited_languages = set(initial_translator.config["reads"])
    elif recipe.tower:
        tower = load_frozen_tower(recipe.tower, device, "states", recipe.tower_layers)
        source_encoder, inherited_languages = TowerSourceEncoder(tower), set(tower.languages)
    else:
        source_texts = sorted({example.source for example in examples})
        source_encoder = VocabularySourceEncoder(train_vocabulary(source_texts, recipe.pieces, "all", recipe.subwords))
        tower, inherited_languages = None, set()
    model = TrainableSeq2Seq.create(recipe, examples, source_encoder.input_sizes, tower, initial_translator)
    return model, source_encoder, inherited_languages


def _build_chrf_metric(
    model: TrainableSeq2Seq, source_encoder: SourceEncoder, examples: Sequence[Example]
) -> ValidationMetric:
    """Return the chrF of greedy translations of the first MAX_SCORED_EXAMPLES usable `examples`."""
    config, max_length = model.network.config, model.recipe.max_tokens + 2
    examples = [example for example in examples if example.target_tag in config.voices][:MAX_SCORED_EXAMPLES]
    sources = [example.source for example in examples]
    sequences = [token_ids[:max_length] for token_ids in source_encoder.tokenize(sources)]
    lengths, languages = np.array(list(map(len, sequences))), np.array([example.lang for example in examples])

    def compute_chrf() -> float:
        outputs, references = [], []
        for lang in np.unique(languages).tolist():
            order = np.argsort(lengths, kind="stable")
            for indices in split_into_batches(order[languages[order] == lang], lengths, SCORING_BATCH_TOKENS):
                inputs = source_encoder.encode_batch([sequences[index] for index in indices])
                outputs += model.translate_batch(inputs, lang, length_ratio=2)
                references += [examples[index].target for index in indices]
        return CHRF().corpus_score(outputs, [references]).score

    return ValidationMetric("validation_chrf", compute_chrf)


def _build_pretrained_task(recipe: TranslateOptions, component: ModelComponent, data: TranslationData) -> Task:
    """Return the task of fine-tuning a T5, Marian or Mozilla translator."""
    if recipe.new_vocabulary or recipe.marked:
        raise UsageError(f"init={recipe.init} has a fixed vocabulary; expected new_vocabulary=false and marked=0")
    for source, to in data.example_counts:
        if source not in component.config["reads"] or to not in component.network_config.languages:
            raise UsageError(f"init={recipe.init} does not translate {source} to {to}; train each direction separately")
    model = TrainablePretrainedTranslator(recipe, str(recipe.init), component)
    train_examples, validation_examples, general_examples = (
        model.add_prompts([Example(*substitute_identifiers(source, target), tag) for source, target, tag in examples])
        for examples in (
            data.train_examples,
            data.validation_examples,
            build_general_examples(recipe, data.example_counts),
        )
    )
    model.extend_candidates(train_examples, validation_examples + general_examples)
    build_objective = partial(build_translation_objective, "translation", model, model.source_encoder)
    train_objective = build_objective(train_examples)
    task = Task(
        model.network,
        [train_objective],
        [build_objective(validation_examples)],
        lambda directory: model.export(directory, train_objective),
        learning_rate_scales=model.compute_learning_rate_scales(),
        metric=_build_chrf_metric(model, model.source_encoder, validation_examples),
    )
    general_objective = build_objective(general_examples) if general_examples else None
    return add_weight_interpolation(task, recipe.anchor, general_objective)


def _build_native_task(
    recipe: TranslateOptions, initial_translator: ModelComponent | None, data: TranslationData, device: torch.device
) -> Task:
    """Return the task of training anytell's own translator, from scratch or from `recipe.init`."""
    if recipe.interpolation != "linear":
        raise UsageError(f"interpolation={recipe.interpolation} requires a pretrained init, got init={recipe.init}")
    model, source_encoder, inherited_languages = _build_model(recipe, initial_translator, data.train_examples, device)
    train_objective = build_translation_objective("translation", model, source_encoder, data.train_examples)
    validation_objective = build_translation_objective("translation", model, source_encoder, data.validation_examples)
    source_languages = list({source for source, _ in data.example_counts} | inherited_languages)
    task = build_translator_task(model, source_encoder, [train_objective], validation_objective, source_languages)

    def export_model(directory: Path) -> dict[str, Any]:
        if recipe.marked:
            copied_entries = find_copied_words(bitext for _, bitext in read_training_directions(recipe))
            inherited_entries = read_known_words(initial_translator) if initial_translator else None
            write_known_words(directory, data.train_examples, copied_entries, inherited_entries or frozenset())
        return task.export(directory)

    metric = _build_chrf_metric(model, source_encoder, data.validation_examples)
    anchor = recipe.anchor if initial_translator else 0
    return add_weight_interpolation(replace(task, export=export_model, metric=metric), anchor)


def build_supervised_task(recipe: TranslateOptions, device: torch.device) -> Task:
    """Build the task of the `translate` and `deep-shallow` recipes."""
    expand_sources(recipe.general, ())  # raises for a missing file, which is otherwise read after training
    data = read_translation_data(recipe, device)
    data.train_examples.extend(build_replay_examples(recipe, data.example_counts))
    if recipe.init and (pretrained := find_pretrained_translator(recipe.init, *next(iter(data.example_counts)))):
        task = _build_pretrained_task(recipe, pretrained[1], data)
    else:
        task = _build_native_task(recipe, find_initial_translator(recipe), data, device)

    def export_model(directory: Path) -> dict[str, Any]:
        return task.export(directory) | {"directions": list(data.example_counts)}

    return replace(task, export=export_model, compare=partial(compare_translators, recipe, data))

"""Unsupervised translation: reconstruction, denoising and online back-translation on monolingual text.

A text tower or a language model maps all languages into one space, and the decoder learns to generate from it.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from anytell.errors import UsageError
from anytell.inputs.text.normalization import format_sentence
from anytell.runtime.vocabulary.tokenization import MASK_ID
from anytell.training.data.datasets import (
    DataSource,
    find_sources,
    read_monolingual,
    require_languages,
    split_validation,
)
from anytell.training.data.masking import choose_masking
from anytell.training.data.noising import add_token_noise
from anytell.training.data.placeholders import insert_markers
from anytell.training.data.word_alignment import Link, find_word_spans
from anytell.training.recipes.translation.datasets import read_translation_data
from anytell.training.recipes.translation.options import (
    BackTranslationOptions,
    MonolingualOptions,
    ReconstructTranslationOptions,
    TranslateOptions,
)
from anytell.training.recipes.translation.supervised import (
    build_translation_objective,
    build_translator_task,
)
from anytell.training.seq2seq.model import Example, TrainableSeq2Seq, find_component
from anytell.training.seq2seq.source_encoders import SourceEncoder, TowerSourceEncoder, load_source_encoder
from anytell.training.seq2seq.warm_start import build_towerless_translator, find_initial_translator
from anytell.training.task import Objective, Task
from anytell.training.tower_loading import load_aligned_tower
from anytell.training.weight_interpolation import add_weight_interpolation


def _read_monolingual_examples(recipe: MonolingualOptions, sources: list[DataSource]) -> list[Example]:
    """Return reconstruction examples, with placeholders inserted into the fraction `recipe.marked` of them."""
    rng = np.random.default_rng(0)
    examples = []
    for _, lang, texts in read_monolingual(sources, recipe.to, recipe.lang, disjoint=recipe.disjoint):
        for text in texts:
            sentence = format_sentence(text, lang)
            if rng.random() < recipe.marked:
                spans = [span for span in find_word_spans(sentence, lang) if len(sentence[slice(*span)].encode()) > 3]
                links = [Link(span, span, False) for span in spans]
                sentence, _ = insert_markers(sentence, sentence, links, rng, mark_any_word=True)
            examples.append(Example(sentence, sentence, lang))
    return examples


def _read_monolingual_splits(
    recipe: MonolingualOptions, parallel_languages: Iterable[str] = ()
) -> tuple[list[Example], list[Example]]:
    """Return the training and validation examples. Languages in `parallel_languages` need no monolingual text."""
    splits = (_read_monolingual_examples(recipe, sources) for sources in find_sources(recipe))
    train, val = split_validation(*splits, max_held_out=600)
    require_languages(recipe.to, {*parallel_languages, *(example.lang for example in train)})
    return train, val


def build_reconstruction_task(recipe: ReconstructTranslationOptions, device: torch.device) -> Task:
    """Return the `reconstruct-translation` task: decode each sentence from the tower's masked, noised token states."""
    train, val = _read_monolingual_splits(recipe)
    tower = load_aligned_tower(recipe.tower, {example.lang for example in train}, device, "aligned")
    encoder = TowerSourceEncoder(tower, noise=recipe.noise, masking=choose_masking(recipe))
    initial_component = find_component(recipe.init, "translator") if recipe.init else None
    model = TrainableSeq2Seq.create(recipe, train, encoder.input_sizes, tower, initial_component, ordered_source=False)
    train_objective = build_translation_objective("reconstruction", model, encoder, train)
    val_objective = build_translation_objective("reconstruction", model, encoder, val)
    source_languages = tower.languages or model.network.config.languages
    return build_translator_task(model, encoder, [train_objective], val_objective, source_languages)


def _build_monolingual_objectives(
    recipe: BackTranslationOptions, model: TrainableSeq2Seq, encoder: SourceEncoder, examples: list[Example]
) -> list[Objective]:
    """Return the back-translation objective, followed by the denoising objective if `recipe.denoising` > 0."""
    examples, targets = model.tokenize_targets(examples)
    texts = [example.source for example in examples]
    languages, max_length = model.network.config.languages, model.network.config.positions
    source_ids = [ids[:max_length] for ids in encoder.tokenize(texts)]
    build_source_inputs = encoder.make_input_builder(texts, source_ids)
    language_ids = np.array([languages.index(example.lang) for example in examples])
    mask_token = encoder.tower.config.mask_token if isinstance(encoder, TowerSourceEncoder) else MASK_ID

    def build_back_translated_inputs(rows: np.ndarray, rng: np.random.Generator) -> dict[str, Tensor]:
        # Use two pivot languages per batch: each one costs a separate decoding pass.
        primary_pivot, fallback_pivot = rng.permutation(len(languages))[:2]
        pivots = np.where(language_ids[rows] == primary_pivot, fallback_pivot, primary_pivot)
        translations = np.empty(len(rows), object)
        for pivot in np.unique(pivots):
            inputs = build_source_inputs(rows[pivots == pivot], rng)
            translations[pivots == pivot] = model.translate_batch(inputs, languages[pivot])
        return encoder.encode_batch([ids[:max_length] for ids in encoder.tokenize(translations.tolist())])

    def build_noised_inputs(rows: np.ndarray, rng: np.random.Generator) -> dict[str, Tensor]:
        noise_options = {
            "mask_probability": recipe.blank,
            "drop_probability": recipe.drop,
            "max_shuffle_distance": recipe.shuffle,
        }
        return encoder.encode_batch(
            [add_token_noise(source_ids[row], rng, mask_token, **noise_options) for row in rows]
        )

    objectives = [model.build_objective("back_translation", examples, targets, build_back_translated_inputs)]
    if recipe.denoising:
        denoising_objective = model.build_objective("denoising", examples, targets, build_noised_inputs)
        objectives.append(replace(denoising_objective, batch_fraction=recipe.denoising))
    return objectives


def _read_parallel_splits(recipe: BackTranslationOptions, device: torch.device) -> tuple[list[Example], list[Example]]:
    """Read `recipe.pairs` as the `translate` recipe does, so that both hold out the same validation pairs."""
    if not recipe.pairs:
        return [], []
    common_options = recipe.model_dump(include={"to", "marked", "max_tokens"})
    options = TranslateOptions(
        data=recipe.pairs, source=recipe.to, lexicon=False, check_pairs=recipe.check_pairs, **common_options
    )
    return read_translation_data(options, device)[:2]


def build_back_translation_task(recipe: BackTranslationOptions, device: torch.device) -> Task:
    """Return the `back-translate` task: online back-translation, plus optional denoising and supervised objectives."""
    initial_component = find_initial_translator(recipe)
    parallel_train, parallel_val = _read_parallel_splits(recipe, device)
    parallel_languages = {example.lang for example in parallel_train}
    train, val = _read_monolingual_splits(recipe, parallel_languages)
    languages = {example.lang for example in train + parallel_train}
    if len(languages) < 2:
        raise UsageError(
            f"back-translate requires data in two or more languages, or pairs=FILE; got only {', '.join(languages)}"
        )
    if not (initial_component or parallel_train or recipe.denoising):
        raise UsageError("denoising must be above 0 when init is not a translator and pairs is empty; got denoising=0")
    if initial_component:
        encoder, tower = load_source_encoder(initial_component, device, choose_masking(recipe))
        model = TrainableSeq2Seq.create(recipe, train + parallel_train, encoder.input_sizes, tower, initial_component)
    else:
        model, encoder = build_towerless_translator(recipe, train + parallel_train)
    objectives = _build_monolingual_objectives(recipe, model, encoder, train)
    val_objectives = _build_monolingual_objectives(recipe, model, encoder, val)
    # Without an initial translator, validate on denoising: the back-translation loss is lowest while the model copies.
    val_objective = val_objectives[0] if initial_component else val_objectives[-1]
    objectives[0] = replace(objectives[0], delay=0 if initial_component else recipe.delay)
    if parallel_train:
        objectives.append(build_translation_objective("translation", model, encoder, parallel_train))
        val_objective = build_translation_objective("translation", model, encoder, parallel_val)
    source_languages = {*initial_component.config["reads"], *parallel_languages} if initial_component else languages
    task = build_translator_task(model, encoder, objectives, val_objective, list(source_languages))
    task = add_weight_interpolation(task, recipe.anchor if initial_component else 0)
    return replace(task, loss_weights={"denoising": recipe.denoising})

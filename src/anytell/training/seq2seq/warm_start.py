"""Translators without a tower, whose encoder and decoder are initialized from XLM language models or randomly."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer, processors
from torch import Tensor, nn

from anytell.errors import UsageError
from anytell.loading import load_components
from anytell.network.language_model import read_language_model
from anytell.network.seq2seq import Seq2SeqModel
from anytell.runtime.model_directory.component_config import LanguageModelConfig
from anytell.runtime.model_directory.components import CONFIG_FILE, ModelComponent, read_model_type
from anytell.runtime.model_directory.config import Seq2SeqConfig, StackConfig
from anytell.runtime.vocabulary.tokenization import (
    BOS_ID,
    EOS_ID,
    MASK_ID,
    UNK_ID,
    encode_targets,
    get_marker_ids,
    read_tokenizer,
)
from anytell.training.data.sampling import sample_texts
from anytell.training.recipes.translation.options import WarmStartOptions
from anytell.training.seq2seq.model import Example, TrainableSeq2Seq, find_component
from anytell.training.seq2seq.source_encoders import VocabularySourceEncoder
from anytell.training.seq2seq.vocabulary import train_vocabulary


def train_shared_vocabulary(texts_by_language: Mapping[str, Sequence[str]], size: int, exponent: float) -> Tokenizer:
    """Train one vocabulary on temperature-sampled text. Like a tower's tokenizer, it adds both BOS and EOS."""
    vocabulary = train_vocabulary(sample_texts(texts_by_language, exponent), size, "all")
    special_tokens = [("<s>", BOS_ID), ("</s>", EOS_ID)]
    vocabulary.post_processor = processors.TemplateProcessing("<s> $A </s>", "<s> $A </s> $B </s>", special_tokens)
    vocabulary.encode_special_tokens = True
    return vocabulary


def compute_log_prior(vocabulary: Tokenizer, texts: Sequence[str]) -> Tensor:
    """Return each piece's smoothed log unigram frequency, up to a constant, to initialize an LM head's bias."""
    sequences = encode_targets(vocabulary, texts[:: len(texts) // 50_000 + 1])
    token_ids = [token_id for sequence in sequences for token_id in (*sequence, EOS_ID)]
    counts = np.bincount(token_ids, minlength=vocabulary.get_vocab_size())
    return torch.from_numpy(np.log((counts + 0.05) / counts.mean())).float()


def find_language_model(name: str, *, allow_hub: bool = True) -> ModelComponent | None:
    """Return the component of the model `name` that the `xlm` recipe trained, if any.

    Unless `allow_hub` is set, only a local anytell model directory is searched.
    """
    if not allow_hub and (not Path(name, CONFIG_FILE).exists() or read_model_type(Path(name))):
        return None
    return next((component for component in load_components(name) if component.model_type == "language_model"), None)


def find_initial_translator(recipe: WarmStartOptions) -> ModelComponent | None:
    """Return the translator of `recipe.init`, or None if `init` is unset or names a language model."""
    if not recipe.init or load_components(recipe.init)[0].model_type == "language_model":
        return None
    return find_component(recipe.init, "translator")


class StackInitialization(NamedTuple):
    """The config, vocabulary and initial weights of an encoder or a decoder."""

    config: StackConfig
    vocabulary: Tokenizer
    embeddings: Tensor
    tensors: dict[str, Tensor]  # the language model's state dict; empty for random initialization
    languages: list[str]  # the languages with a trained language embedding


def _load_initialization(name: str) -> StackInitialization:
    """Read the `xlm` model `name` as the initialization of an encoder or a decoder."""
    component = find_language_model(name)
    if not component:
        raise UsageError(f"model {name} is not a language model; train one with `anytell train xlm`")
    tower_directory = component.resolve_tower_directory()
    config, arrays = read_language_model(tower_directory)
    if config.input_norm:
        raise UsageError(
            f"model {name} has the BERT layer layout of a hub encoder and cannot initialize a translator; "
            f"use tower={name}"
        )
    tensors = {key: torch.from_numpy(array) for key, array in arrays.items()}
    vocabulary = read_tokenizer(tower_directory / "tokenizer.json")
    embeddings, marker_ids = tensors["words.table"], get_marker_ids(vocabulary)
    # Markers are never targets in pretraining, so their embeddings have become nearly identical.
    embeddings[marker_ids] = torch.randn(len(marker_ids), config.stack.width)
    model_config = component.parse_config(LanguageModelConfig)
    languages = model_config.languages if model_config.has_language_embeddings else []
    return StackInitialization(config.stack, vocabulary, embeddings * config.stack.width**-0.5, tensors, languages)


def _resolve_initializations(
    recipe: WarmStartOptions, texts_by_language: Mapping[str, Sequence[str]]
) -> tuple[StackInitialization, StackInitialization]:
    """Return the encoder's and the decoder's initialization.

    If only one has a language model, the other is random, with the same vocabulary and layer sizes.
    """
    names = (recipe.encoder_init or recipe.init, recipe.decoder_init or recipe.init)
    encoder, decoder = (_load_initialization(name) if name else None for name in names)
    if encoder and decoder and encoder.config.width != decoder.config.width:
        raise UsageError(
            "encoder_init and decoder_init must have the same width, "
            f"got {encoder.config.width} and {decoder.config.width}"
        )
    if pretrained := encoder or decoder:
        config, vocabulary = pretrained.config, pretrained.vocabulary
    else:
        config = StackConfig(layers=0, width=recipe.width, heads=recipe.heads, hidden=recipe.hidden)
        vocabulary = train_shared_vocabulary(texts_by_language, recipe.pieces, 1.0)
    embeddings = torch.randn(vocabulary.get_vocab_size(), config.width) * config.width**-0.5

    def create_random_initialization(layer_count: int) -> StackInitialization:
        return StackInitialization(replace(config, layers=layer_count), vocabulary, embeddings, {}, [])

    return (
        encoder or create_random_initialization(recipe.encoder_layers or recipe.decoder_layers),
        decoder or create_random_initialization(recipe.decoder_layers),
    )


def _load_stack_weights(initialization: StackInitialization, stack: nn.Module, position_embeddings: Tensor) -> None:
    """Copy the language model's weights, if any. It has no cross-attention, so those weights stay random."""
    if initialization.tensors:
        state_dict = {name.removeprefix("stack."): tensor for name, tensor in initialization.tensors.items()}
        stack.load_state_dict(state_dict, strict=False)
        position_embeddings.copy_(initialization.tensors["positions"])


@torch.no_grad()
def build_towerless_translator(
    recipe: WarmStartOptions, examples: Sequence[Example]
) -> tuple[TrainableSeq2Seq, VocabularySourceEncoder]:
    """Build a translator from the language models that `recipe` names, or with random weights.

    Each target language gets the full vocabulary and a separate unigram prior as its LM head's bias, which prevents
    the decoder from copying the source.
    """
    texts_by_language, texts_by_vocabulary = defaultdict(list), defaultdict(list)
    for example in examples:
        texts_by_language[example.lang].append(example.target)
        texts_by_vocabulary["all" if recipe.shared_vocabulary else example.lang].append(example.target)
    encoder_init, decoder_init = _resolve_initializations(recipe, texts_by_language)
    source_encoder = VocabularySourceEncoder(encoder_init.vocabulary)
    vocabulary_size = len(decoder_init.embeddings)
    config = Seq2SeqConfig(
        inputs=source_encoder.input_sizes,
        encoder=replace(encoder_init.config, dropout=recipe.dropout),
        decoder=replace(decoder_init.config, dropout=recipe.dropout),
        vocabularies=dict.fromkeys(sorted(texts_by_vocabulary), vocabulary_size),
        voices=sorted(texts_by_language),
        voice_at="type",
    )
    network = Seq2SeqModel(config)
    network.get_parameter("source.readers.ids.table").copy_(encoder_init.embeddings)
    _load_stack_weights(encoder_init, network.encoder, network.get_parameter("source.positions"))
    _load_stack_weights(decoder_init, network.decoder, network.positions)
    for tag_id, lang in enumerate(config.voices):
        if lang in decoder_init.languages:
            network.voices[tag_id] = decoder_init.tensors["voices"][1 + decoder_init.languages.index(lang)]
    target_vocabulary = Tokenizer.from_str(decoder_init.vocabulary.to_str())
    target_vocabulary.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", EOS_ID)])
    for name, texts in texts_by_vocabulary.items():
        lm_head = network.get_lm_head(name)
        lm_head.pieces.table[:vocabulary_size] = decoder_init.embeddings
        lm_head.bias[:vocabulary_size] = compute_log_prior(target_vocabulary, texts)
        lm_head.bias[[BOS_ID, UNK_ID, MASK_ID]] = -1e4
    return TrainableSeq2Seq(recipe, network, dict.fromkeys(config.vocabularies, target_vocabulary)), source_encoder

"""The `xlm` recipe: multilingual pretraining with a shared vocabulary and the CLM, MLM and TLM objectives of XLM."""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.utils import parametrize

from anytell.convert.tower_conversion import read_pretrained_tower
from anytell.convert.towers import CHECKPOINT_FILES
from anytell.errors import InputError, UsageError
from anytell.network.export.onnx_graphs import export_graph, export_tower
from anytell.network.language_model import (
    LanguageModel,
    build_language_model,
    read_language_model,
    read_pretrained_lm_head,
)
from anytell.network.towers import build_tower
from anytell.network.transformer import build_sinusoidal_positions
from anytell.runtime.language_model import SCORE_GRAPH_FILE, split_into_windows
from anytell.runtime.model_directory.config import Seq2SeqConfig, StackConfig, TowerConfig
from anytell.runtime.model_directory.download import Repository
from anytell.runtime.model_directory.tower_cache import LOCAL_REVISION_PREFIX, Tower, write_tower
from anytell.runtime.model_directory.weights import Tensors
from anytell.runtime.vocabulary.tokenization import MASK_ID, encode_sources, pad_sequences, read_tokenizer
from anytell.training.data.datasets import (
    DataSource,
    expand_sources,
    find_sources,
    read_directions,
    read_monolingual,
    require_languages,
    split_validation,
)
from anytell.training.data.noising import mask_tokens
from anytell.training.data.sampling import ObjectiveSchedule
from anytell.training.losses import compute_smoothed_cross_entropy
from anytell.training.model_card import extract_tensors
from anytell.training.recipes.cross_lingual.options import XlmOptions
from anytell.training.seq2seq.warm_start import compute_log_prior, find_language_model, train_shared_vocabulary
from anytell.training.task import Objective, Task
from anytell.training.tower_loading import pin_repository

MAX_VALIDATION_SENTENCES = 2000  # per language if read from `val`; over all languages if held out from `data`

type TextsByLanguage = dict[str, list[str]]
type PairsByLanguages = dict[tuple[str, str], list[tuple[str, str]]]


def _read_texts(recipe: XlmOptions, sources: list[DataSource], *, disjoint: bool = False) -> TextsByLanguage:
    texts: TextsByLanguage = defaultdict(list)
    for _, lang, sentences in read_monolingual(sources, recipe.to, recipe.lang, disjoint=disjoint):
        texts[lang] += sentences
    return {lang: sentences for lang, sentences in sorted(texts.items()) if sentences}


def _read_datasets(recipe: XlmOptions) -> tuple[TextsByLanguage, TextsByLanguage, PairsByLanguages]:
    """Return the training sentences, the validation sentences, and the TLM pairs without a validation sentence."""
    train_sources, val_sources = find_sources(recipe)
    train_texts = _read_texts(recipe, train_sources, disjoint=recipe.disjoint)
    val_texts = _read_texts(recipe, val_sources)
    require_languages(recipe.to, set(train_texts))
    val_texts = {lang: texts[:MAX_VALIDATION_SENTENCES] for lang, texts in val_texts.items() if lang in train_texts}
    if not val_texts:
        if val_sources:
            raise InputError(f"val has no text in a training language, expected one of {', '.join(train_texts)}")
        max_held_out = MAX_VALIDATION_SENTENCES // len(train_texts) + 1
        for lang, texts in train_texts.items():
            train_texts[lang], val_texts[lang] = split_validation(texts, [], max_held_out=max_held_out)
    pairs: PairsByLanguages = defaultdict(list)
    val_sentences = {text for texts in val_texts.values() for text in texts}
    if "tlm" in recipe.objectives:
        for source, bitext in read_directions(expand_sources(recipe.pairs, ()) or train_sources, recipe.to, recipe.to):
            if bitext.a < bitext.b:  # positions restart in the second sentence, so both directions are equivalent
                pairs[bitext.a, bitext.b] += filter(val_sentences.isdisjoint, source.sample_items(bitext.pairs))
    return train_texts, val_texts, dict(sorted(pairs.items()))


def _initialize_from_scratch(recipe: XlmOptions, texts: TextsByLanguage) -> tuple[TowerConfig, Tensors, Tokenizer]:
    """Train a vocabulary on `texts`. Return the config, the tensors with custom initialization, and the tokenizer."""
    tokenizer = train_shared_vocabulary(texts, recipe.pieces, recipe.exponent)
    stack = StackConfig(layers=recipe.layers, width=recipe.width, heads=recipe.heads, hidden=recipe.hidden)
    vocabulary_size, max_positions = tokenizer.get_vocab_size(), Seq2SeqConfig.positions
    tensors = {
        "words.table": torch.randn(vocabulary_size, recipe.width),
        "positions": 0.5 * build_sinusoidal_positions(max_positions, recipe.width),
        "stack.norm.weight": torch.full([recipe.width], 0.5),
        "prior": compute_log_prior(tokenizer, [text for sentences in texts.values() for text in sentences]),
    }
    config = TowerConfig(
        model_type="text_transformer",
        stack=stack,
        positions=max_positions,
        words=vocabulary_size,
        input_norm=False,
        mask_token=MASK_ID,
    )
    return config, {name: tensor.numpy() for name, tensor in tensors.items()}, tokenizer


def _load_initial_state(
    recipe: XlmOptions, texts: TextsByLanguage
) -> tuple[TowerConfig, Tensors, Tokenizer, list[str]]:
    """Return the config, the available initial tensors, the tokenizer, and the languages that have an embedding."""
    if not recipe.init:
        return *_initialize_from_scratch(recipe, texts), []
    if component := find_language_model(recipe.init, allow_hub=False):
        tower_directory = component.resolve_tower_directory()
        config, tensors = read_language_model(tower_directory)
        return config, tensors, read_tokenizer(tower_directory / "tokenizer.json"), component.config["voices"]
    repository = pin_repository(recipe.init)
    config, tensors, tokenizer = read_pretrained_tower(repository)
    if not tokenizer:
        raise UsageError(f"init={recipe.init} has no tokenizer, expected a text encoder")
    tokenizer.encode_special_tokens = True
    head_tensors = read_pretrained_lm_head(repository.fetch_files(*CHECKPOINT_FILES), config)
    return replace(config, projection=0), tensors | head_tensors, tokenizer, []


class _EmbeddingScale(nn.Module):
    """Parametrization that stores embeddings divided by sqrt(hidden_size), so they train as fast as the layers."""

    def forward(self, weight: Tensor) -> Tensor:
        return weight * weight.shape[1] ** 0.5

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight / weight.shape[1] ** 0.5


def _build_network(recipe: XlmOptions, config: TowerConfig, tensors: Tensors, language_count: int) -> LanguageModel:
    network = LanguageModel(replace(config, stack=replace(config.stack, dropout=recipe.dropout)), language_count)
    if recipe.tagged and not recipe.init:
        network.voices.data[1:].normal_(std=0.3)
    for name, tensor in network.state_dict().items():
        if name in tensors:  # copy a prefix: `voices`, the language embeddings, has extra rows for added languages
            tensor[: len(tensors[name])] = torch.from_numpy(tensors[name])
    if not network.has_bert_layout:
        parametrize.register_parametrization(network.words, "table", _EmbeddingScale())
    network.words.requires_grad_(recipe.train_words)
    return network


@dataclass
class TrainableLanguageModel:
    """A language model with its tokenizer, its CLM, MLM and TLM objectives, and its export."""

    recipe: XlmOptions
    network: LanguageModel
    tokenizer: Tokenizer
    languages: list[str]  # languages[i] has language ID i + 1; ID 0 adds no language embedding

    def _to_tensors(self, *arrays: np.ndarray) -> list[Tensor]:
        return [torch.from_numpy(array).to(self.network.prior.device) for array in arrays]

    def _get_language_id(self, lang: str) -> int:
        return self.languages.index(lang) + 1 if self.recipe.tagged else 0

    def _compute_token_loss(self, states: Tensor, ids: np.ndarray, target_mask: np.ndarray) -> tuple[Tensor, int]:
        """Return the summed cross-entropy of `ids` at the positions in `target_mask`, and their count."""
        target_indices, target_ids = self._to_tensors(np.flatnonzero(target_mask), ids[target_mask])
        logits = self.network.compute_logits(states.flatten(0, 1).index_select(0, target_indices))
        return compute_smoothed_cross_entropy(logits, target_ids, 0.0), len(target_ids)

    def compute_causal_loss(self, sequences: list[list[int]], language_ids: np.ndarray) -> tuple[Tensor, int]:
        """Return the summed next-token loss and the number of targets. `language_ids` is [batch]."""
        ids, mask = pad_sequences(sequences)
        states = self.network.encode_causal(*self._to_tensors(ids[:, :-1], language_ids))
        return self._compute_token_loss(states, ids[:, 1:], mask[:, 1:])

    def compute_masked_loss(
        self, sequences: list[list[int]], first_lengths: np.ndarray, language_ids: np.ndarray, rng: np.random.Generator
    ) -> tuple[Tensor, int]:
        """Return the summed masked-token loss and the number of targets.

        The second segment of sequence i starts at `first_lengths[i]`, where positions restart at 0. `language_ids` is
        [batch, 2], one ID per segment.
        """
        ids, mask = pad_sequences(sequences)
        config, indices = self.network.config, np.arange(ids.shape[1])
        is_second_segment = indices >= first_lengths[:, None]
        is_maskable = mask & ~np.isin(ids, self.tokenizer.encode("").ids)  # excludes the BOS and EOS tokens
        input_ids, target_mask = mask_tokens(
            ids, is_maskable, rng, self.recipe.masking, config.mask_token, config.words
        )
        token_language_ids = np.where(is_second_segment, language_ids[:, 1:], language_ids[:, :1])
        positions = np.where(is_second_segment, indices - first_lengths[:, None], indices) * mask
        states = self.network.encode_bidirectional(*self._to_tensors(input_ids, token_language_ids, positions, mask))
        return self._compute_token_loss(states, ids, target_mask)

    def build_monolingual_objective(self, objective_name: str, lang: str, texts: Sequence[str]) -> Objective:
        """Return the "clm" or "mlm" objective over `texts`, split into windows of `max_tokens`."""
        sequences = [
            window
            for ids in encode_sources(self.tokenizer, texts)
            for window in split_into_windows(ids, self.recipe.max_tokens)
            if len(window) > 2
        ]
        lengths = np.array([len(ids) for ids in sequences], int)

        def compute_loss(indices: np.ndarray, rng: np.random.Generator) -> tuple[dict[str, Tensor], int]:
            tag_probability = self.recipe.tagged if self.network.training else 1
            language_ids = np.where(rng.random(len(indices)) < tag_probability, self._get_language_id(lang), 0)
            batch = [sequences[index] for index in indices]
            if objective_name == "clm":
                loss, target_count = self.compute_causal_loss(batch, language_ids)
            else:
                segment_language_ids = np.stack([language_ids, language_ids], axis=1)
                loss, target_count = self.compute_masked_loss(batch, lengths[indices], segment_language_ids, rng)
            return {objective_name: loss}, target_count

        return Objective(lengths, compute_loss)

    def build_tlm_objective(self, language_pair: tuple[str, str], pairs: Sequence[tuple[str, str]]) -> Objective:
        """Return the TLM objective over the concatenated `pairs` whose sentences both fit in `max_tokens`."""
        first_sequences = encode_sources(self.tokenizer, [first for first, _ in pairs])
        second_sequences = encode_sources(self.tokenizer, [second for _, second in pairs])
        max_length = self.recipe.max_tokens + 1
        encoded_pairs = [
            (first_ids, second_ids)
            for first_ids, second_ids in zip(first_sequences, second_sequences, strict=True)
            if 2 < len(first_ids) <= max_length and len(second_ids) <= max_length
        ]
        sequences = [first_ids + second_ids for first_ids, second_ids in encoded_pairs]
        first_lengths = np.array([len(first_ids) for first_ids, _ in encoded_pairs])

        def compute_loss(indices: np.ndarray, rng: np.random.Generator) -> tuple[dict[str, Tensor], int]:
            language_ids = np.tile([self._get_language_id(lang) for lang in language_pair], (len(indices), 1))
            batch = [sequences[index] for index in indices]
            loss, target_count = self.compute_masked_loss(batch, first_lengths[indices], language_ids, rng)
            return {"tlm": loss}, target_count

        return Objective(np.array([len(ids) for ids in sequences], int), compute_loss)

    def build_objectives(self, objective_name: str, texts: TextsByLanguage, pairs: PairsByLanguages) -> list[Objective]:
        """Return one nonempty objective per language, or per language pair if `objective_name` is "tlm"."""
        if objective_name == "tlm":
            objectives = [self.build_tlm_objective(languages, pairs[languages]) for languages in pairs]
        else:
            objectives = [self.build_monolingual_objective(objective_name, lang, texts[lang]) for lang in texts]
        objectives = [objective for objective in objectives if len(objective.lengths)]
        if not objectives:
            raise InputError(
                f"objective {objective_name} has no example in the languages {', '.join(self.languages)} "
                f"within max_tokens={self.recipe.max_tokens}"
            )
        return objectives

    def export_model(self, output_directory: Path) -> dict[str, Any]:
        """Write a text tower whose weights include the LM head and language embeddings. Return its config entries."""
        config, tensors = self.network.config, extract_tensors(self.network)
        config = replace(config, stack=replace(config.stack, dropout=0.0))
        digest = hashlib.sha256(b"".join(tensors[name].tobytes() for name in ("prior", "positions"))).hexdigest()
        tower = Tower(Repository("xlm", f"{LOCAL_REVISION_PREFIX}-{digest[:16]}"))
        tower_directory = output_directory / "towers" / tower.key
        shutil.rmtree(tower_directory, ignore_errors=True)
        tower_directory.mkdir(parents=True)
        write_tower(tower_directory, config, tensors, self.tokenizer)
        export_tower(output_directory / "tower.onnx", build_tower(config, tensors))
        if "clm" in self.recipe.objectives:
            ids = torch.zeros(3, 5, dtype=torch.int64)
            example_inputs = {"ids": ids, "asked": ids, "voice": ids[:, 0]}
            export_graph(output_directory / SCORE_GRAPH_FILE, build_language_model(config, tensors), example_inputs, {})
        return {"kind": "text", "tower": asdict(tower), "reads": sorted(self.languages), "voices": self.languages}


def build_task(recipe: XlmOptions, _: torch.device) -> Task:
    """Build the `xlm` task. TLM is validated with the MLM objective."""
    train_texts, val_texts, pairs = _read_datasets(recipe)
    all_texts = defaultdict(list, {lang: list(texts) for lang, texts in train_texts.items()})
    if recipe.pairs:  # otherwise the pairs come from `data`, and their sentences are already in train_texts
        for language_pair, sentence_pairs in pairs.items():
            for side, lang in enumerate(language_pair):
                all_texts[lang] += [pair[side] for pair in sentence_pairs]
    vocabulary_texts = {lang: texts for lang, texts in all_texts.items() if texts}
    config, tensors, tokenizer, initial_languages = _load_initial_state(recipe, vocabulary_texts)
    if recipe.max_tokens >= config.positions:
        raise UsageError(
            f"max_tokens={recipe.max_tokens} must be less than the {config.positions} positions of init={recipe.init}"
        )
    languages = list(dict.fromkeys([*initial_languages, *all_texts]))
    network = _build_network(recipe, config, tensors, len(languages))
    model = TrainableLanguageModel(recipe, network, tokenizer, languages)
    objectives_by_name = {name: model.build_objectives(name, train_texts, pairs) for name in set(recipe.objectives)}
    val_names = sorted({"clm" if name == "clm" else "mlm" for name in recipe.objectives})
    val_objectives = [objective for name in val_names for objective in model.build_objectives(name, val_texts, {})]
    schedule = ObjectiveSchedule([objectives_by_name[name] for name in recipe.objectives], recipe.exponent)
    return Task(network, [schedule], val_objectives, model.export_model)

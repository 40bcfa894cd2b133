"""Construction, loss and export of the encoder-decoder model, for every recipe that trains one."""

import copy
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from anytell.errors import InputError, UsageError
from anytell.loading import load_components
from anytell.network.decoder_step import DecoderStep, EncoderGraph
from anytell.network.export.onnx_graphs import export_seq2seq
from anytell.network.export.quantization import calibrate_activation_ranges
from anytell.network.seq2seq import LMHead, Seq2SeqModel
from anytell.network.torch_backend import TorchGraph, load_network
from anytell.network.towers import load_tensors
from anytell.runtime.attribution import write_baseline_features
from anytell.runtime.generation.beam_search import SearchOptions, run_beam_search
from anytell.runtime.generation.decoder_state import start_decoding
from anytell.runtime.generation.logits_processors import build_logits_processors
from anytell.runtime.model_directory.components import ModelComponent
from anytell.runtime.model_directory.config import Seq2SeqConfig, StackConfig
from anytell.runtime.vocabulary.tokenization import (
    BOS_ID,
    MASK_ID,
    UNK_ID,
    decode_target,
    encode_targets,
    pad_sequences,
    read_tokenizer,
)
from anytell.training.feature_cache import FrozenTower
from anytell.training.losses import compute_smoothed_cross_entropy
from anytell.training.model_card import extract_tensors, write_network_weights
from anytell.training.seq2seq.options import Seq2SeqOptions
from anytell.training.seq2seq.vocabulary import initialize_embeddings_from_tower, map_pieces, train_vocabulary
from anytell.training.task import Objective

logger = logging.getLogger(__name__)

# Maps a batch of example indices to the encoder's inputs.
type InputBuilder = Callable[[np.ndarray, np.random.Generator], dict[str, Tensor]]

GREEDY_SEARCH = SearchOptions(beams=1, no_repeat=4)
_compute_cross_entropy = torch.compile(compute_smoothed_cross_entropy, dynamic=True)


class Example(NamedTuple):
    source: Any  # a sentence or an image path
    target: str
    target_tag: str  # the target language with an optional style: "de" or "de:coco"

    @property
    def lang(self) -> str:
        return _get_tag_language(self.target_tag)


def _get_tag_language(target_tag: str) -> str:
    return target_tag.partition(":")[0]


def get_pretrained_name(component: ModelComponent) -> str:
    """Return the third-party model that `component` was converted or fine-tuned from, or "" if there is none."""
    return component.config.get("converted_from") or component.config.get("fine_tuned_from", "")


def find_component(model_name: str, kind: str, *, avoid_input: str = "") -> ModelComponent:
    """Return the model's first component of `kind` that was trained with anytell rather than converted.

    With `avoid_input`, a captioner that has that input or a lexicon is returned only if there is no other.
    """

    def has_avoided_input(component: ModelComponent) -> bool:
        if component.model_type == "lexicon_captioner":
            return bool(avoid_input)
        return component.kind == "captioner" and avoid_input in component.network_config.inputs

    for component in sorted(load_components(model_name), key=has_avoided_input):
        if component.kind == kind and not get_pretrained_name(component):
            return component
    raise UsageError(f"model {model_name} has no {kind} component that was trained with anytell")


@contextmanager
def record_baseline_features(network: Seq2SeqModel, directory: Path) -> Iterator[None]:
    """Record the image features that `network` receives, and on exit write the baseline features for `explain`.

    Nothing is written unless the network has both a "vector" and a "grid" input.
    """
    batches: list[dict[str, Tensor]] = []

    def record_inputs(_module: nn.Module, args: tuple[dict[str, Tensor]]) -> None:
        if args[0].keys() >= {"vector", "grid"}:
            batches.append(args[0])

    with network.source.register_forward_pre_hook(record_inputs):
        yield
    if batches:
        vectors, grids = (torch.cat([batch[name] for batch in batches]).cpu().numpy() for name in ("vector", "grid"))
        write_baseline_features(directory, vectors, grids)


def _build_base_config(recipe: Seq2SeqOptions) -> Seq2SeqConfig:
    """Return the model config of `recipe`, with the data-dependent fields left empty."""
    decoder = StackConfig(layers=recipe.decoder_layers, width=recipe.width, heads=recipe.heads, hidden=recipe.hidden)
    encoder = replace(decoder, layers=recipe.encoder_layers)
    return Seq2SeqConfig(
        inputs={}, encoder=encoder, decoder=decoder, vocabularies={}, voices=[], voice_at=recipe.voice_at
    )


def _find_tag_indices(target_tags: Sequence[str], prefix: str) -> list[int]:
    """Return the indices of the tags that equal `prefix` or extend it with a style."""
    return [index for index, tag in enumerate(target_tags) if f"{tag}:".startswith(f"{prefix}:")]


@dataclass
class TrainableSeq2Seq:
    """An encoder-decoder network with its recipe and its target vocabularies."""

    recipe: Seq2SeqOptions
    network: Seq2SeqModel
    vocabularies: dict[str, Tokenizer]  # by language, or one shared vocabulary under "all"

    @classmethod
    def create(
        cls,
        recipe: Seq2SeqOptions,
        examples: Sequence[Example],
        input_sizes: dict[str, int],
        tower: FrozenTower | None,
        initial_component: ModelComponent | None = None,
        **config_overrides: Any,
    ) -> Self:
        """Train vocabularies on the targets of `examples` and initialize a network for them.

        `initial_component` supplies the layer sizes, its existing vocabularies and all compatible weights.
        """
        base_config = initial_component.network_config if initial_component else _build_base_config(recipe)
        is_shared = "all" in base_config.vocabularies if initial_component else recipe.shared_vocabulary
        texts_by_vocabulary = defaultdict(set)
        for example in examples:
            texts_by_vocabulary["all" if is_shared else example.lang].add(example.target)
        initial_vocabularies, vocabularies = {}, {}
        for name, texts in sorted(texts_by_vocabulary.items()):
            if initial_component and name in base_config.vocabularies:
                initial_vocabularies[name] = read_tokenizer(initial_component.directory / f"vocabulary.{name}.json")
            if name in initial_vocabularies and not recipe.new_vocabulary:
                vocabularies[name] = initial_vocabularies[name]
            else:
                vocabularies[name] = train_vocabulary(sorted(texts), recipe.pieces, name, recipe.subwords)
        config = replace(
            recipe.apply_dropout(base_config),
            inputs=input_sizes,
            vocabularies={name: vocabulary.get_vocab_size() for name, vocabulary in vocabularies.items()},
            voices=sorted({example.target_tag for example in examples}),
            spaces=[],
            **config_overrides,
        )
        network = Seq2SeqModel(recipe.apply_architecture(config))
        for name in vocabularies:
            network.get_lm_head(name).bias.data[[BOS_ID, UNK_ID, MASK_ID]] = -1e4
        new_embeddings = [
            (network.get_lm_head(name).pieces, vocabulary)
            for name, vocabulary in vocabularies.items()
            if name not in initial_vocabularies
        ]
        if new_embeddings and tower and recipe.embeddings != "apart":
            initialize_embeddings_from_tower(new_embeddings, tower, tie=recipe.embeddings == "tied")
        model = cls(recipe, network, vocabularies)
        if initial_component:
            model._copy_initial_weights(initial_component, initial_vocabularies)
        return model

    def _copy_initial_weights(self, component: ModelComponent, initial_vocabularies: dict[str, Tokenizer]) -> None:
        """Copy the tensors of `component` whose names and shapes match, and remap piece and tag embeddings.

        A piece gets the mean of the initial pieces that it splits into. A target tag gets the mean of the initial tags
        that it is a prefix of, else of the tags of its language, else of all tags.
        """
        source_state_dict, target_state_dict = load_network(component).state_dict(), self.network.state_dict()
        for name in target_state_dict.keys() & source_state_dict.keys() - {"voices"}:
            source_tensor, target_tensor = source_state_dict[name], target_state_dict[name]
            if name.startswith("words."):
                lang = name.split(".")[1].removeprefix("@")
                for piece_id, initial_ids in enumerate(map_pieces(self.vocabularies[lang], initial_vocabularies[lang])):
                    if initial_ids:
                        target_tensor[piece_id] = source_tensor[initial_ids].mean(0)
            elif target_tensor.shape == source_tensor.shape:
                target_tensor.copy_(source_tensor)
        initial_tags = component.network_config.voices
        for tag_id, tag in enumerate(self.network.config.voices):
            indices = _find_tag_indices(initial_tags, tag) or _find_tag_indices(initial_tags, _get_tag_language(tag))
            target_state_dict["voices"][tag_id] = source_state_dict["voices"][indices or slice(None)].mean(0)

    def is_valid_target(self, token_ids: Sequence[int]) -> bool:
        """Return whether `token_ids` has no special token."""
        return min(token_ids) > MASK_ID

    def tokenize_targets(self, examples: Sequence[Example]) -> tuple[list[Example], list[list[int]]]:
        """Return the usable examples and their target token IDs, with EOS appended.

        An example is skipped if its tag is unknown, or if its target is empty, exceeds `recipe.max_tokens` or contains
        a special token such as UNK.
        """
        config, max_tokens = self.network.config, self.recipe.max_tokens
        vocabulary_names = {tag: config.get_vocabulary_name(_get_tag_language(tag)) for tag in config.voices}
        supported_examples = [example for example in examples if example.target_tag in vocabulary_names]
        keys = [(vocabulary_names[example.target_tag], example.target) for example in supported_examples]
        ids_by_key = {}
        for name, vocabulary in self.vocabularies.items():
            texts = list({text for vocabulary_name, text in keys if vocabulary_name == name})
            for text, token_ids in zip(texts, encode_targets(vocabulary, texts), strict=True):
                if 0 < len(token_ids) <= max_tokens and self.is_valid_target(token_ids):
                    ids_by_key[name, text] = [*token_ids, config.end]
        usable_examples = [example for example, key in zip(supported_examples, keys, strict=True) if key in ids_by_key]
        if not usable_examples:
            raise InputError(
                f"none of the {len(examples)} examples has a target in {', '.join(config.languages)} "
                f"that is within max_tokens={max_tokens} and has no out-of-vocabulary character"
            )
        skipped_count = len(supported_examples) - len(usable_examples)
        if skipped_count > 0.05 * len(examples):
            logger.warning(
                "skipped %d of %d examples that exceed max_tokens=%d or contain out-of-vocabulary characters",
                skipped_count,
                len(examples),
                max_tokens,
            )
        return usable_examples, [ids_by_key[key] for key in keys if key in ids_by_key]

    def compute_cross_entropy(self, lm_head: LMHead, states: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        return _compute_cross_entropy(lm_head(states), labels, smoothing)

    def compute_loss(
        self, inputs: Mapping[str, Tensor], targets: Sequence[Sequence[int]], target_tag_ids: np.ndarray
    ) -> tuple[Tensor, int]:
        """Return the summed cross-entropy and the target token count. `target_tag_ids` must be sorted.

        Each sequence is scored over the vocabulary of its target language.
        """
        network, config, device = self.network, self.network.config, self.network.voices.device
        target_ids, mask = (torch.from_numpy(array).to(device) for array in pad_sequences(targets))
        decoder_input_ids = nn.functional.pad(target_ids[:, :-1], (1, 0), value=config.start)
        vocabulary_names = [
            config.get_vocabulary_name(_get_tag_language(config.voices[tag_id])) for tag_id in target_tag_ids
        ]
        starts = [
            index for index, name in enumerate(vocabulary_names) if not index or name != vocabulary_names[index - 1]
        ]
        groups = [
            (network.get_lm_head(vocabulary_names[start]), slice(start, stop))
            for start, stop in zip(starts, [*starts[1:], None], strict=True)
        ]
        embeddings = torch.cat([lm_head.pieces(decoder_input_ids[rows]) for lm_head, rows in groups])
        encoder_inputs = {name: tensor.to(device) for name, tensor in inputs.items()}
        hidden_states = network(encoder_inputs, embeddings, torch.from_numpy(target_tag_ids).to(device))
        token_counts = [int(mask[rows].sum()) for _, rows in groups]
        unpadded_states = hidden_states.flatten(0, 1).index_select(0, mask.flatten().nonzero()[:, 0])
        smoothing = self.recipe.label_smoothing if network.training else 0.0
        losses = [
            self.compute_cross_entropy(lm_head, states, labels, smoothing)
            for (lm_head, _), states, labels in zip(
                groups, unpadded_states.split(token_counts), target_ids[mask].split(token_counts), strict=True
            )
        ]
        return torch.stack(losses).sum(), sum(token_counts)

    def translate_batch(self, inputs: dict[str, Tensor], lang: str, length_ratio: float = 1.5) -> list[str]:
        """Translate `inputs` into `lang` with the runtime's greedy search and the current weights."""
        network, config = self.network, self.network.config
        was_training = network.training
        source_lengths = inputs["mask"].sum(1).cpu().numpy()
        max_lengths = np.minimum((source_lengths * length_ratio).astype(int) + 4, self.recipe.max_tokens)
        with torch.compiler.set_stance("force_eager"):
            encoder_outputs = TorchGraph(EncoderGraph(network.eval()))(**inputs)
            state = start_decoding(TorchGraph(DecoderStep(network, lang)), encoder_outputs, config, lang)
            processors = build_logits_processors(GREEDY_SEARCH, config.end)
            hypotheses = run_beam_search(state, max_lengths, GREEDY_SEARCH, processors)
        network.train(was_training)
        torch.clear_autocast_cache()  # it holds weight casts that were created with gradients disabled
        vocabulary = self.vocabularies[config.get_vocabulary_name(lang)]
        return [decode_target(vocabulary, hypothesis.tokens) for (hypothesis,) in hypotheses]

    def build_objective(
        self,
        loss_name: str,
        examples: Sequence[Example],
        targets: Sequence[Sequence[int]],
        build_inputs: InputBuilder,
        source_lengths: np.ndarray | None = None,
    ) -> Objective:
        """Return the cross-entropy objective for `examples` and `targets`, as returned by `tokenize_targets`."""
        tag_to_id = {tag: tag_id for tag_id, tag in enumerate(self.network.config.voices)}
        target_tag_ids = np.array([tag_to_id[example.target_tag] for example in examples])

        def compute_batch_loss(indices: np.ndarray, rng: np.random.Generator) -> tuple[dict[str, Tensor], int]:
            indices = indices[np.argsort(target_tag_ids[indices], kind="stable")]
            batch_targets = [targets[index] for index in indices]
            loss, token_count = self.compute_loss(build_inputs(indices, rng), batch_targets, target_tag_ids[indices])
            return {loss_name: loss}, token_count

        return Objective(np.array([len(token_ids) for token_ids in targets]), compute_batch_loss, source_lengths)

    def export(
        self,
        directory: Path,
        calibration_objective: Objective,
        finalize: Callable[[Seq2SeqModel], Seq2SeqModel] = copy.copy,
    ) -> dict[str, Any]:
        """Write the weights, the int8 ONNX graphs and the vocabularies, and return the config.json entries.

        Activation ranges are calibrated on `calibration_objective`. `finalize` may add untrained modules to the
        exported network.
        """
        rng = np.random.default_rng(0)

        def run_calibration_batches() -> None:
            for indices in calibration_objective.make_batches(256, rng)[:40]:
                calibration_objective.loss(indices, rng)

        with record_baseline_features(self.network, directory):
            activation_ranges = calibrate_activation_ranges(self.network.eval(), run_calibration_batches)
        export_network = Seq2SeqModel(self.network.config)
        load_tensors(export_network, extract_tensors(self.network))
        export_network = finalize(export_network)
        write_network_weights(directory, export_network)
        export_seq2seq(directory, export_network, activation_ranges)
        for name, vocabulary in self.vocabularies.items():
            vocabulary.save(str(directory / f"vocabulary.{name}.json"), pretty=False)
        search_options = {"beams": self.recipe.beams, "length_penalty": self.recipe.length_penalty}
        return {"network": asdict(export_network.config), "search": search_options}

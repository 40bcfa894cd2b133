"""Fine-tuning of pretrained translators (T5, Marian and Mozilla's), which keep their vocabularies and graphs."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, override

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor, nn

from anytell.loading import load_float_tensors
from anytell.network.seq2seq import LMHead, Seq2SeqModel
from anytell.network.towers import load_tensors
from anytell.runtime.generation.shortlist import LEXICON_IDS, LEXICON_OFFSETS, build_lexical_candidates
from anytell.runtime.model_directory.component_config import TranslatorConfig
from anytell.runtime.model_directory.components import ModelComponent
from anytell.runtime.model_directory.weights import SHORTLIST_TENSOR, Tensors, write_weights
from anytell.runtime.vocabulary.tokenization import get_unk_id, read_tokenizer
from anytell.training.losses import compute_smoothed_cross_entropy
from anytell.training.seq2seq.model import Example, TrainableSeq2Seq, get_pretrained_name
from anytell.training.seq2seq.options import Seq2SeqOptions
from anytell.training.seq2seq.source_encoders import TokenSequences, VocabularySourceEncoder
from anytell.training.task import Objective

MIN_PARAMETER_SCALE = 1e-3  # as in Adafactor, so that a tensor of zeros can change
# Keys of the initial model's config that do not describe the fine-tuned one.
_UNINHERITED_KEYS = {"converted_from", "float_weights", "format", "model_name", "parts", "regressions", "scores"}


def extend_shortlist(shortlist: np.ndarray, required_ids: set[int], vocabulary: Tokenizer) -> np.ndarray:
    """Return `shortlist` with `required_ids` in place of its other tokens with the highest IDs, which are the rarest.

    The graphs fix the shortlist's size. Single characters stay, because any word can be spelled with them.
    """
    missing_ids = sorted(required_ids - set(shortlist.tolist()))
    replaceable_indices = [
        index
        for index in np.argsort(-shortlist).tolist()
        if shortlist[index] not in required_ids and len((vocabulary.id_to_token(shortlist[index]) or "").strip("▁")) > 1
    ]
    count = min(len(missing_ids), len(replaceable_indices))
    extended_shortlist = shortlist.copy()
    extended_shortlist[replaceable_indices[:count]] = missing_ids[:count]
    return extended_shortlist


def extend_lexicon(
    weights: Tensors, shortlist: np.ndarray, sources: TokenSequences, targets: TokenSequences
) -> Tensors:
    """Return the lexicon tensors of `weights`, extended so that each target is among its source's candidates.

    A missing target token becomes a translation of the source token with which it co-occurs most consistently.
    """
    common_ids = set(shortlist.tolist())
    missing_ids = [
        set(target) - common_ids - set(build_lexical_candidates(weights, [source], 0)[0].tolist())
        for source, target in zip(sources, targets, strict=True)
    ]
    source_counts = Counter(chain.from_iterable(map(set, sources)))
    cooccurrences: dict[int, Counter[int]] = defaultdict(Counter)
    for source, target_ids in zip(sources, missing_ids, strict=True):
        for target_id in target_ids:
            cooccurrences[target_id].update(set(source))
    new_entries = {
        (max(source, key=lambda token: cooccurrences[target_id][token] / (source_counts[token] + 1)), target_id)
        for source, target_ids in zip(sources, missing_ids, strict=True)
        for target_id in target_ids
    }
    source_ids, new_ids = np.array(sorted(new_entries), np.int64).reshape(-1, 2).T
    offsets = weights[LEXICON_OFFSETS]
    return {
        LEXICON_IDS: np.insert(weights[LEXICON_IDS], offsets[source_ids], new_ids),
        LEXICON_OFFSETS: (offsets + np.searchsorted(source_ids, np.arange(len(offsets)))).astype(offsets.dtype),
    }


class TrainablePretrainedTranslator(TrainableSeq2Seq):
    """Trains the Transformer layers of a pretrained translator. Its embeddings and output layer are frozen."""

    def __init__(self, recipe: Seq2SeqOptions, model_name: str, component: ModelComponent) -> None:
        self.component = component
        config = component.network_config
        with torch.device("meta"):
            network = Seq2SeqModel(recipe.apply_dropout(config))
        load_tensors(network, {name: array.copy() for name, array in load_float_tensors(model_name, component).items()})
        for name, parameter in network.named_parameters():
            parameter.requires_grad_(name.startswith(("encoder.", "decoder.")) and not name.endswith(".distances"))
        super().__init__(recipe, network, {"all": read_tokenizer(component.directory / "vocabulary.all.json")})
        self.source_encoder = VocabularySourceEncoder(read_tokenizer(component.directory / "vocabulary.source.json"))
        self.candidate_tensors: Tensors = {}  # the shortlists and the lexicon, extended to the training data
        self._output_ids: Tensor | None = None  # the sorted tokens that the loss is computed over; None for all
        self._output_rows: tuple[Tensor, Tensor] | None = None  # their embeddings and biases

    def add_prompts(self, examples: Sequence[Example]) -> list[Example]:
        """Prefix each source with the prompt that selects its target language."""
        prompts = self.component.parse_config(TranslatorConfig).prompts
        return [example._replace(source=prompts.get(example.lang, "") + example.source) for example in examples]

    def compute_learning_rate_scales(self) -> dict[nn.Parameter, float]:
        """Return the root mean square of each tensor, which differs a hundredfold among a model's tensors."""
        return {
            parameter: max(parameter.detach().square().mean().sqrt().item(), MIN_PARAMETER_SCALE)
            for parameter in self.network.parameters()
            if parameter.requires_grad
        }

    def extend_candidates(self, train_examples: Sequence[Example], validation_examples: Sequence[Example]) -> None:
        """Add the target tokens of `train_examples` to the shortlists, and restrict the loss to their union."""
        weights, shortlists = self.component.weights, []
        examples, all_targets = self.tokenize_targets(train_examples)
        for lang in sorted({example.lang for example in examples}):
            if (name := f"{SHORTLIST_TENSOR}.@{lang}") not in weights:
                return
            targets = [ids for example, ids in zip(examples, all_targets, strict=True) if example.lang == lang]
            if LEXICON_IDS in weights:  # the shortlist holds only the most common tokens
                sources = self.source_encoder.tokenize([example.source for example in examples])
                self.candidate_tensors = extend_lexicon(weights, weights[name], sources, targets)
                return
            required_ids = set(chain.from_iterable(targets))
            self.candidate_tensors[name] = extend_shortlist(weights[name], required_ids, self.vocabularies["all"])
            shortlists.append(self.candidate_tensors[name])
        _, validation_targets = self.tokenize_targets(validation_examples)
        self._output_ids = torch.from_numpy(np.unique(np.concatenate([*shortlists, *all_targets, *validation_targets])))

    @override
    def is_valid_target(self, token_ids: Sequence[int]) -> bool:
        config = self.network.config
        return {get_unk_id(self.vocabularies["all"]), config.start, config.end}.isdisjoint(token_ids)

    @override
    def compute_cross_entropy(self, lm_head: LMHead, states: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        if self._output_ids is None:
            return super().compute_cross_entropy(lm_head, states, labels, smoothing)
        if self._output_rows is None:  # on first use, when the network is on its device
            self._output_ids = self._output_ids.to(states.device)
            self._output_rows = lm_head.pieces.table[self._output_ids], lm_head.bias[self._output_ids]
        logits = F.linear(states, *self._output_rows)
        return compute_smoothed_cross_entropy(logits, torch.searchsorted(self._output_ids, labels), smoothing)

    @override
    def export(self, directory: Path, calibration_objective: Objective, finalize: Any = None) -> dict[str, Any]:
        """Write the initial model's files with the trained tensors. Static activation scales are inherited."""
        for path in self.component.directory.iterdir():
            if path.suffix == ".onnx" or path.name.startswith("vocabulary."):
                shutil.copyfile(path, directory / path.name)
        trained_tensors = {
            name: parameter.detach().cpu().numpy()
            for name, parameter in self.network.named_parameters()
            if parameter.requires_grad
        }
        write_weights(directory, self.component.weights | self.candidate_tensors | trained_tensors)
        config = {key: value for key, value in self.component.config.items() if key not in _UNINHERITED_KEYS}
        config["fine_tuned_from"] = get_pretrained_name(self.component)
        return config | {"search": {"beams": self.recipe.beams, "length_penalty": self.recipe.length_penalty}}

"""Reads T5 checkpoints: t5-small, t5-base, t5-large and their fine-tunes."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from anytell.convert.checkpoint import read_checkpoint_tensors, read_json_file
from anytell.convert.pretrained_translator import MAX_POSITIONS, PROJECTION_NAMES, PretrainedTranslator
from anytell.convert.templates import OUTPUT_BIAS, SOURCE_EMBEDDINGS, SUPPRESSED_LOGIT, TARGET_EMBEDDINGS, GraphTemplate
from anytell.convert.unigram import build_unigram_tokenizer, read_sentencepiece_model
from anytell.errors import ModelError
from anytell.inputs.languages import normalize_language
from anytell.runtime.caching.cache import compute_digest
from anytell.runtime.model_directory.config import Seq2SeqConfig, StackConfig
from anytell.runtime.model_directory.weights import SHORTLIST_TENSOR, Tensors
from anytell.runtime.vocabulary.tokenization import read_tokenizer

# The defaults of `transformers.T5Config`, which are the hyperparameters of t5-small.
DEFAULT_CONFIG: dict[str, Any] = {
    "vocab_size": 32128,
    "d_model": 512,
    "d_kv": 64,
    "d_ff": 2048,
    "num_layers": 6,
    "num_heads": 8,
    "relative_attention_max_distance": 128,
    "layer_norm_epsilon": 1e-6,
    "feed_forward_proj": "relu",
    "pad_token_id": 0,
    "eos_token_id": 1,
}
SHORTLIST_FILE = Path(__file__).with_name("t5_shortlists.npz")  # written by recipes/build_t5_shortlists.py
SHORTLIST_SIZE = 18_112


def build_config(source_config: dict[str, Any], target_languages: list[str]) -> Seq2SeqConfig:
    encoder = StackConfig(
        layers=source_config["num_layers"],
        width=source_config["d_model"],
        heads=source_config["num_heads"],
        hidden=source_config["d_ff"],
        rms_norm=True,
        reach=source_config["relative_attention_max_distance"],
        eps=source_config["layer_norm_epsilon"],
    )
    return Seq2SeqConfig(
        inputs={"ids": source_config["vocab_size"]},
        encoder=encoder,
        decoder=replace(encoder, layers=source_config.get("num_decoder_layers") or encoder.layers),
        vocabularies={"all": source_config["vocab_size"]},
        voices=target_languages,
        voice_at="none",
        positions=MAX_POSITIONS,
        ordered_source=False,
        start=source_config.get("decoder_start_token_id") or source_config["pad_token_id"],
        end=source_config["eos_token_id"],
    )


TEMPLATES = [
    GraphTemplate(name, build_config(DEFAULT_CONFIG | sizes, ["de"]), SHORTLIST_SIZE, has_output_bias=False)
    for name, sizes in (
        ("t5-small", {}),
        ("t5-base", {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12}),
    )
]


def read_t5(directory: Path, model_name: str) -> PretrainedTranslator:
    """Read the T5 checkpoint in `directory`."""
    source_config = DEFAULT_CONFIG | read_json_file(directory / "config.json")
    _validate_architecture(source_config)
    source_language, prompts = _parse_directions(source_config, model_name)
    config, tokenizer = build_config(source_config, list(prompts)), _read_t5_tokenizer(directory)
    tensors = convert_t5_tensors(config, read_checkpoint_tensors(directory))
    tensors[OUTPUT_BIAS][source_config["pad_token_id"]] = SUPPRESSED_LOGIT
    if source_language == "en":
        tensors |= _load_shortlists(tokenizer, list(prompts))
    return PretrainedTranslator(config, tensors, tokenizer, tokenizer, [source_language], prompts)


def _validate_architecture(source_config: dict[str, Any]) -> None:
    activation, hidden_size = source_config["feed_forward_proj"], source_config["d_model"]
    attention_size = source_config["d_kv"] * source_config["num_heads"]
    is_tied = source_config.get("tie_word_embeddings", True) and source_config.get("scale_decoder_outputs", True)
    if activation != "relu" or attention_size != hidden_size or not is_tied:
        raise ModelError(
            f"unsupported T5 model with feed_forward_proj={activation!r}, d_kv * num_heads={attention_size} and tied "
            f"embeddings={is_tied}; expected 'relu', {hidden_size} and True, as in t5-small, t5-base, t5-large and "
            "their fine-tunes"
        )


def _parse_directions(source_config: dict[str, Any], model_name: str) -> tuple[str, dict[str, str]]:
    """Return the source language, and the task prefix for each target language."""
    tasks = source_config.get("task_specific_params") or {}
    matches = [match for task in tasks if (match := re.fullmatch(r"translation_(\w+)_to_(\w+)", task))]
    source_languages = sorted({normalize_language(match[1]) for match in matches})
    if len(source_languages) != 1:
        raise ModelError(
            f"task_specific_params in config.json of {model_name} has translation tasks with source languages "
            f"{source_languages}; expected exactly one source language"
        )
    return source_languages[0], {normalize_language(match[2]): tasks[match[0]].get("prefix", "") for match in matches}


def _read_t5_tokenizer(directory: Path) -> Tokenizer:
    if (directory / "tokenizer.json").exists():
        tokenizer = read_tokenizer(directory / "tokenizer.json")
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer
    sp_model = read_sentencepiece_model(directory / "spiece.model")
    return build_unigram_tokenizer([(piece.piece, piece.score) for piece in sp_model.pieces], sp_model)


def compute_vocabulary_digest(tokenizer: Tokenizer) -> str:
    """Return a digest of the first 32,000 pieces, which excludes T5's sentinel tokens and any added ones."""
    return compute_digest([tokenizer.id_to_token(token_id) for token_id in range(32_000)])


def _load_shortlists(tokenizer: Tokenizer, target_languages: list[str]) -> Tensors:
    """Return the packaged shortlists, or none for a model with another vocabulary or with other target languages."""
    with np.load(SHORTLIST_FILE) as archive:
        if archive["digest"] != compute_vocabulary_digest(tokenizer) or not set(target_languages) <= set(archive):
            return {}
        return {
            f"{SHORTLIST_TENSOR}.@{lang}": np.flatnonzero(np.unpackbits(archive[lang])) for lang in target_languages
        }


def convert_t5_tensors(config: Seq2SeqConfig, source_tensors: Tensors) -> Tensors:
    """Return the `Seq2SeqModel` tensors of a T5 state dict."""
    hidden_size, head_size = config.encoder.width, config.encoder.width // config.encoder.heads
    # Seq2SeqModel multiplies input embeddings by sqrt(d_model), whereas T5 divides the decoder output by it.
    embeddings = source_tensors["shared.weight"] * hidden_size**-0.5
    tensors = {
        SOURCE_EMBEDDINGS: embeddings,
        TARGET_EMBEDDINGS: embeddings,
        OUTPUT_BIAS: np.zeros(len(embeddings), np.float32),
        "positions": np.zeros((config.positions, hidden_size), np.float32),
    }
    for stack_name, stack in (("encoder", config.encoder), ("decoder", config.decoder)):
        tensors[f"{stack_name}.norm.weight"] = source_tensors[f"{stack_name}.final_layer_norm.weight"]
        bucket_biases = source_tensors[f"{stack_name}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
        buckets = _compute_distance_buckets(stack.reach, len(bucket_biases), bidirectional=stack_name == "encoder")
        tensors[f"{stack_name}.distances"] = bucket_biases[buckets]
        attentions = [("own", "SelfAttention"), ("cross", "EncDecAttention")][: 1 if stack_name == "encoder" else 2]
        module_names = {
            "up": f"{len(attentions)}.DenseReluDense.wi",
            "down": f"{len(attentions)}.DenseReluDense.wo",
            "feed_norm": f"{len(attentions)}.layer_norm",
        }
        for index, (target_name, source_name) in enumerate(attentions):
            module_names[f"{target_name}_norm"] = f"{index}.layer_norm"
            module_names |= {f"{target_name}.{PROJECTION_NAMES[key]}": f"{index}.{source_name}.{key}" for key in "qkvo"}
        for index in range(stack.layers):
            for target_name, source_name in module_names.items():
                tensor = source_tensors[f"{stack_name}.block.{index}.layer.{source_name}.weight"]
                # T5 does not divide attention scores by sqrt(head_size), so cancel that division in the query weights.
                is_query = target_name.endswith(".query")
                tensors[f"{stack_name}.layers.{index}.{target_name}.weight"] = (
                    tensor * head_size**0.5 if is_query else tensor
                )
    return tensors


def _compute_distance_buckets(max_distance: int, bucket_count: int, *, bidirectional: bool) -> np.ndarray:
    """Return T5's bucket for each key-minus-query distance in [-max_distance, max_distance].

    Half of the buckets hold exact distances, and the others grow logarithmically.
    """
    distances = np.arange(-max_distance, max_distance + 1)
    if bidirectional:
        bucket_count //= 2
        offsets, distances = (distances > 0) * bucket_count, np.abs(distances)
    else:
        offsets, distances = np.zeros_like(distances), np.maximum(-distances, 0)
    exact_count = bucket_count // 2
    log_fractions = np.log(np.maximum(distances, 1) / exact_count) / np.log(max_distance / exact_count)
    # The epsilon keeps a distance on a bucket boundary, such as 16, from rounding down.
    log_buckets = exact_count + (log_fractions * (bucket_count - exact_count) + 1e-9).astype(int)
    return offsets + np.where(distances < exact_count, distances, np.minimum(log_buckets, bucket_count - 1))

"""Reads Marian checkpoints in the transformers layout, such as OPUS-MT's.

Their vocab.json covers both languages, but each side was trained only on the pieces of its own SentencePiece model.
The reader therefore builds one vocabulary per side. That halves the output layer, and gives EOS the id 0 in every
model, so that one graph template serves all models of an architecture.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import AddedToken, Tokenizer

from anytell.convert.checkpoint import read_checkpoint_tensors, read_json_file
from anytell.convert.marian_languages import parse_marian_directions
from anytell.convert.pretrained_translator import MAX_POSITIONS, PROJECTION_NAMES, PretrainedTranslator
from anytell.convert.templates import OUTPUT_BIAS, SOURCE_EMBEDDINGS, SUPPRESSED_LOGIT, TARGET_EMBEDDINGS, GraphTemplate
from anytell.convert.unigram import (
    EOS_PIECE,
    PAD_PIECE,
    SPECIAL_PIECES,
    build_unigram_tokenizer,
    read_sentencepiece_model,
)
from anytell.errors import ModelError
from anytell.runtime.model_directory.config import Seq2SeqConfig, StackConfig
from anytell.runtime.model_directory.weights import Tensors

MODULE_NAMES = {
    "self_attn_layer_norm": "own_norm",
    "encoder_attn_layer_norm": "cross_norm",
    "final_layer_norm": "feed_norm",
    "fc1": "up",
    "fc2": "down",
    **{f"self_attn.{source}_proj": f"own.{target}" for source, target in PROJECTION_NAMES.items()},
    **{f"encoder_attn.{source}_proj": f"cross.{target}" for source, target in PROJECTION_NAMES.items()},
}
EOS_ID, PAD_ID = SPECIAL_PIECES.index(EOS_PIECE), SPECIAL_PIECES.index(PAD_PIECE)


def _build_config(
    encoder: StackConfig, decoder: StackConfig, source_size: int, target_size: int, target_languages: list[str]
) -> Seq2SeqConfig:
    return Seq2SeqConfig(
        inputs={"ids": source_size},
        encoder=encoder,
        decoder=decoder,
        vocabularies={"all": target_size},
        voices=target_languages,
        voice_at="none",
        positions=MAX_POSITIONS,
        start=PAD_ID,
        end=EOS_ID,
    )


# OPUS-MT's SentencePiece models have at most 32,000 pieces. The source side also holds the target language tags.
TEMPLATES = [
    GraphTemplate(name, _build_config(stack, stack, 32_768, 32_064, ["de"]))
    for name, stack in {
        "opus-mt-base": StackConfig(
            layers=6, width=512, heads=8, hidden=2048, activation="silu", pre_norm=False, bias=True
        ),
        "opus-mt-big": StackConfig(layers=6, width=1024, heads=16, hidden=4096, pre_norm=False, bias=True),
    }.items()
]


def read_marian(directory: Path, model_name: str) -> PretrainedTranslator:
    """Read the Marian checkpoint in `directory`."""
    source_config = read_json_file(directory / "config.json")
    tokenizer_path = directory / "tokenizer_config.json"
    tokenizer_config = read_json_file(tokenizer_path) if tokenizer_path.exists() else {}
    source_vocabulary = target_vocabulary = read_json_file(directory / "vocab.json")
    if tokenizer_config.get("separate_vocabs"):
        target_vocabulary = read_json_file(directory / "target_vocab.json")
    tags = [piece for piece in source_vocabulary if re.fullmatch(">>.+<<", piece)]
    source_languages, prompts = parse_marian_directions(tokenizer_config, tags, model_name)
    source_tokenizer, source_ids = _build_tokenizer(directory / "source.spm", source_vocabulary, tags)
    target_tokenizer, target_ids = _build_tokenizer(directory / "target.spm", target_vocabulary, [])
    # The padding token is never generated, so its row can hold the embedding of whichever token starts the decoder.
    if (start_id := source_config.get("decoder_start_token_id")) is not None:
        target_ids[PAD_ID] = start_id
    config, tensors = convert_marian_tensors(
        source_config, read_checkpoint_tensors(directory), source_ids, target_ids, list(prompts)
    )
    return PretrainedTranslator(config, tensors, source_tokenizer, target_tokenizer, source_languages, prompts)


def _build_tokenizer(path: Path, vocabulary: dict[str, int], tags: list[str]) -> tuple[Tokenizer, list[int]]:
    """Return a tokenizer for the SentencePiece model at `path`, and the id in `vocabulary` of each of its tokens."""
    sp_model = read_sentencepiece_model(path)
    scores = {
        piece.piece: piece.score
        for piece in sp_model.pieces
        if piece.type in (piece.NORMAL, piece.USER_DEFINED) and piece.piece in vocabulary
    }
    scores = dict.fromkeys([*SPECIAL_PIECES, *tags], min(scores.values())) | scores
    tokenizer = build_unigram_tokenizer(list(scores.items()), sp_model)
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in tags])
    return tokenizer, [vocabulary[piece] for piece in scores]


def convert_marian_tensors(
    source_config: dict[str, Any],
    source_tensors: Tensors,
    source_ids: list[int],
    target_ids: list[int],
    target_languages: list[str],
) -> tuple[Seq2SeqConfig, Tensors]:
    """Convert a Marian state dict, keeping the embedding rows `source_ids` and `target_ids` in that order."""
    source_embeddings, target_embeddings = (
        source_tensors.get(f"model.{stack_name}.embed_tokens.weight", source_tensors.get("model.shared.weight"))
        for stack_name in ("encoder", "decoder")
    )
    if source_embeddings is None or target_embeddings is None:
        raise KeyError("model.shared.weight")
    is_tied = np.array_equal(source_tensors.get("lm_head.weight", target_embeddings), target_embeddings)
    if not source_config.get("scale_embedding") or not is_tied:
        raise ModelError(
            f"unsupported Marian model with scale_embedding={source_config.get('scale_embedding')} and tied "
            f"embeddings={is_tied}; expected both to be True"
        )
    positions = _build_sinusoidal_positions(source_config["d_model"])
    tensors = {
        SOURCE_EMBEDDINGS: source_embeddings[source_ids],
        TARGET_EMBEDDINGS: target_embeddings[target_ids],
        OUTPUT_BIAS: source_tensors["final_logits_bias"][0, target_ids],
        "source.positions": positions,
        "positions": positions,
    }
    tensors[OUTPUT_BIAS][PAD_ID] = SUPPRESSED_LOGIT
    for name, tensor in source_tensors.items():
        if match := re.fullmatch(r"model\.(\w+\.layers\.\d+)\.(.+)\.(weight|bias)", name):
            tensors[f"{match[1]}.{MODULE_NAMES[match[2]]}.{match[3]}"] = tensor
    encoder, decoder = (
        StackConfig(
            layers=source_config[f"{stack_name}_layers"],
            width=source_config["d_model"],
            heads=source_config[f"{stack_name}_attention_heads"],
            hidden=source_config[f"{stack_name}_ffn_dim"],
            activation=source_config.get("activation_function", "gelu").replace("swish", "silu"),
            pre_norm=False,
            bias=True,
        )
        for stack_name in ("encoder", "decoder")
    )
    return _build_config(encoder, decoder, len(source_ids), len(target_ids), target_languages), tensors


def _build_sinusoidal_positions(hidden_size: int) -> np.ndarray:
    """Return Marian's fixed position embeddings, with all sines before all cosines."""
    angles = np.outer(np.arange(MAX_POSITIONS), 10000.0 ** (-np.arange(0, hidden_size, 2) / hidden_size))
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1, dtype=np.float32)

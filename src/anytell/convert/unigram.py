"""Builds `tokenizers` equivalents of SentencePiece unigram models."""

from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from anytell.errors import ModelError

SPECIAL_PIECES = EOS_PIECE, UNK_PIECE, PAD_PIECE = "</s>", "<unk>", "<pad>"


def read_sentencepiece_model(path: Path) -> Any:
    """Return the `ModelProto` of a SentencePiece file."""
    from google.protobuf.message import DecodeError
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    try:
        return ModelProto.FromString(path.read_bytes())
    except (OSError, DecodeError) as error:
        raise ModelError(f"SentencePiece file {path} is missing or corrupt ({error})") from None


def build_unigram_tokenizer(scored_pieces: list[tuple[str, float]], sp_model: Any) -> Tokenizer:
    """Return a tokenizer over `scored_pieces` that normalizes as `sp_model` does and appends EOS."""
    pieces = [piece for piece, _ in scored_pieces]
    tokenizer = Tokenizer(models.Unigram(scored_pieces, pieces.index(UNK_PIECE), False))
    normalizer_steps = [normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")]
    if character_map := sp_model.normalizer_spec.precompiled_charsmap:
        normalizer_steps.insert(0, normalizers.Precompiled(character_map))
    tokenizer.normalizer = normalizers.Sequence(normalizer_steps)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(list(SPECIAL_PIECES))
    eos = (EOS_PIECE, pieces.index(EOS_PIECE))
    tokenizer.post_processor = processors.TemplateProcessing(f"$A {EOS_PIECE}", special_tokens=[eos])
    return tokenizer

"""SentencePiece models behind the methods of `tokenizers.Tokenizer` that anytell calls.

A model is not converted to a `Tokenizer`, whose port of the normalizer drops combining marks of decomposed text.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

SENTENCEPIECE_SUFFIX = ".spm"
SOFT_HYPHEN = "\xad"  # invisible, but it would split a word into rare pieces


@dataclass(frozen=True)
class Encoding:
    ids: list[int]
    offsets: list[tuple[int, int]] = field(default_factory=list)  # character ranges, without special tokens

    def __len__(self) -> int:
        return len(self.ids)


@lru_cache(maxsize=1)  # most translators have the same source and target vocabulary
def _load_processor(serialized_model: bytes) -> Any:
    from sentencepiece import SentencePieceProcessor

    processor = SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(serialized_model)
    except (RuntimeError, ValueError) as error:
        raise ValueError("the vocabulary is not a valid SentencePiece model") from error
    return processor


class SentencePieceTokenizer:
    """A tokenizer whose only added special token is a final EOS."""

    def __init__(self, serialized_model: bytes) -> None:
        """Load the content of a `.spm` file. Raise ValueError if it is malformed."""
        self.sp_model = _load_processor(serialized_model)

    def encode(self, text: str, add_special_tokens: bool = True) -> Encoding:
        """Return the token IDs of `text` with their offsets."""
        encoding = self.sp_model.encode(text, return_type="offset_mapping")
        return Encoding(encoding["ids"] + ([self.sp_model.eos_id()] if add_special_tokens else []), encoding["offsets"])

    def encode_batch_fast(self, texts: Sequence[str], add_special_tokens: bool = True) -> list[Encoding]:
        """Return the token IDs of each text, without offsets."""
        texts = [text.replace(SOFT_HYPHEN, "") for text in texts]
        return [Encoding(ids) for ids in self.sp_model.encode(texts, add_eos=add_special_tokens, num_threads=1)]

    def decode(self, token_ids: Sequence[int]) -> str:
        """Return the text of `token_ids`, without incomplete UTF-8 byte sequences."""
        return self.sp_model.decode(list(token_ids)).replace("\N{REPLACEMENT CHARACTER}", "")

    def token_to_id(self, token: str) -> int | None:
        token_id = self.sp_model.piece_to_id(token)
        return token_id if self.sp_model.id_to_piece(token_id) == token else None

    def id_to_token(self, token_id: int) -> str | None:
        return self.sp_model.id_to_piece(token_id) if token_id < self.get_vocab_size() else None

    def get_vocab_size(self) -> int:
        return self.sp_model.get_piece_size()

    def get_vocab(self) -> dict[str, int]:
        """Return the ID of each piece, in order."""
        return {self.sp_model.id_to_piece(token_id): token_id for token_id in range(self.get_vocab_size())}

    def save(self, path: str, pretty: bool = False) -> None:
        """Write the model to `path` with the suffix `.spm`, where `read_tokenizer(path)` finds it."""
        Path(path).with_suffix(SENTENCEPIECE_SUFFIX).write_bytes(self.sp_model.serialized_model_proto())

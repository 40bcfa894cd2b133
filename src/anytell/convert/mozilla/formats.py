"""Readers of Marian's binary model and lexical shortlist files. They raise ValueError for a malformed file."""

import math
import struct
from typing import Any, NamedTuple

import numpy as np

FLOAT32_TYPE, INTGEMM8_TYPE = 0x404, 0x4101
CONFIG_ITEM = "special:model.yml"
SHORTLIST_MAGIC = 0xF11A48D5013417F5
MAX_ITEM_COUNT = 10_000
MAX_CONFIG_BYTES = 2**16


class QuantizedMatrix(NamedTuple):
    """The matrix `values / multiplier`, as [outputs, inputs] or as [vocabulary, hidden_size]."""

    values: np.ndarray
    multiplier: np.float32


class MarianModel(NamedTuple):
    options: dict[str, Any]  # the YAML config
    matrices: dict[str, QuantizedMatrix]
    vectors: dict[str, np.ndarray]  # float32 tensors, flattened


class LexicalShortlist(NamedTuple):
    """The likely translations of source token `s` are `target_ids[offsets[s] : offsets[s + 1]]`."""

    offsets: np.ndarray
    target_ids: np.ndarray


class _ByteReader:
    def __init__(self, data: bytes) -> None:
        self.remaining = memoryview(data)

    def read_bytes(self, size: int) -> memoryview:
        if size > len(self.remaining):
            raise ValueError(f"the file is truncated: expected {size:,} more bytes, found {len(self.remaining):,}")
        block, self.remaining = self.remaining[:size], self.remaining[size:]
        return block

    def read_integers(self, count: int, type_code: str = "Q") -> tuple[int, ...]:
        return struct.unpack(f"<{count}{type_code}", self.read_bytes(count * struct.calcsize(f"<{type_code}")))


def _parse_options(block: memoryview) -> dict[str, Any]:
    import yaml

    if len(block) > MAX_CONFIG_BYTES:
        raise ValueError(f"{CONFIG_ITEM} has {len(block):,} bytes, expected at most {MAX_CONFIG_BYTES:,}")
    try:
        options = yaml.safe_load(bytes(block).partition(b"\0")[0])
    except yaml.YAMLError, RecursionError:
        options = None
    if not isinstance(options, dict):
        raise ValueError(f"{CONFIG_ITEM} is not a YAML mapping")
    return options


def _parse_matrix(name: str, shape: tuple[int, ...], block: memoryview) -> QuantizedMatrix:
    """Parse an intgemm8 block. Except for embeddings, it holds the transpose of the declared `shape`."""
    reader = _ByteReader(bytes(block))
    values = np.frombuffer(reader.read_bytes(math.prod(shape)), np.int8)
    (multiplier,) = np.frombuffer(reader.read_bytes(4), "<f4")
    return QuantizedMatrix(values.reshape(shape if "Wemb" in name else shape[::-1]), multiplier)


def parse_marian_model(data: bytes) -> MarianModel:
    """Parse a `model.*.intgemm.alphas.bin` file."""
    reader = _ByteReader(data)
    version, item_count = reader.read_integers(2)
    if version != 1 or item_count > MAX_ITEM_COUNT:
        raise ValueError(f"the model file has format version {version} and {item_count} items; expected version 1")
    headers = [reader.read_integers(4) for _ in range(item_count)]
    names = [bytes(reader.read_bytes(name_size)).rstrip(b"\0").decode() for name_size, *_ in headers]
    shapes = [reader.read_integers(rank, "I") for _, _, rank, _ in headers]
    reader.read_bytes(*reader.read_integers(1))  # alignment padding
    model = MarianModel({}, {}, {})
    for name, shape, (_, item_type, _, block_size) in zip(names, shapes, headers, strict=True):
        block = reader.read_bytes(block_size)
        if name == CONFIG_ITEM:
            model.options.update(_parse_options(block))
        elif item_type == INTGEMM8_TYPE:
            model.matrices[name] = _parse_matrix(name, shape, block)
        elif item_type == FLOAT32_TYPE:
            model.vectors[name] = np.frombuffer(block[: 4 * math.prod(shape)], "<f4")
        else:
            raise ValueError(f"tensor {name} has type {item_type:#x}, expected float32 or intgemm8")
    return model


def parse_lexical_shortlist(data: bytes, source_size: int, target_size: int) -> LexicalShortlist:
    """Parse a `lex.*.s2t.bin` file, and validate it against the sizes of the source and target vocabularies."""
    reader = _ByteReader(data)
    magic, _checksum, _first_count, _best_count, offset_count, id_count = reader.read_integers(6)
    if magic != SHORTLIST_MAGIC:
        raise ValueError(f"the shortlist has the magic number {magic:#x}, expected {SHORTLIST_MAGIC:#x}")
    if offset_count != source_size + 1:
        raise ValueError(f"the shortlist has {offset_count - 1} source tokens, expected {source_size}")
    offsets = np.frombuffer(reader.read_bytes(8 * offset_count), "<i8")
    target_ids = np.frombuffer(reader.read_bytes(4 * id_count), "<u4")
    if offsets[0] != 0 or offsets[-1] != id_count or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"the shortlist's offsets do not increase from 0 to {id_count}")
    if target_ids.max(initial=0) >= target_size:
        raise ValueError(f"the shortlist has the target token {target_ids.max()}, expected less than {target_size}")
    return LexicalShortlist(offsets, target_ids)

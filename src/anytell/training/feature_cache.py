"""Features of frozen towers, computed once and memory-mapped from the cache directory.

The cache is content-addressed, so recipes share it and an interrupted run loses at most one shard. On CPU the features
come from the int8 ONNX graph, which is faster than PyTorch and matches the model's inputs at inference time.
"""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from anytell.convert.tower_conversion import convert_tower
from anytell.inputs.media import ImageProcessorConfig, read_media
from anytell.network.export.onnx_graphs import export_tower
from anytell.network.torch_backend import TorchGraph
from anytell.network.towers import load_tower
from anytell.runtime.caching.cache import get_cache_directory, get_or_build_directory, is_entry_intact
from anytell.runtime.execution.backend import Graph, OnnxGraph
from anytell.runtime.execution.batching import map_batches
from anytell.runtime.model_directory.tower_cache import LOCAL_REVISION_PREFIX, Tower, read_tower_config
from anytell.runtime.model_directory.weights import WEIGHTS_FILE, read_weights
from anytell.runtime.vocabulary.tokenization import encode_sources, pad_sequences, read_tokenizer
from anytell.training.data.masking import Masker
from anytell.training.data.noising import add_token_noise
from anytell.training.progress import track_progress

TEXTS_PER_SHARD = 16384
IMAGES_PER_SHARD = 1024
# Indexing this lookup table is faster than torch's cast from float8.
_FLOAT8_TO_FLOAT32 = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn).float()

type FeatureFunction[T] = Callable[[list[T]], list[np.ndarray]]
type ShardLocation = tuple[int, int, int]  # shard index, start row, stop row


def pad_features(arrays: Sequence[np.ndarray]) -> Tensor:
    """Zero-pad `arrays` into a float32 [batch, length, dim] tensor. uint8 arrays are decoded as float8_e4m3fn."""
    batch = np.zeros((len(arrays), max(map(len, arrays)), arrays[0].shape[1]), arrays[0].dtype)
    for row, array in zip(batch, arrays, strict=True):
        row[: len(array)] = array
    tensor = torch.from_numpy(batch)
    if batch.dtype == np.uint8:
        return _FLOAT8_TO_FLOAT32.index_select(0, tensor.flatten().int()).view(batch.shape)
    return tensor.float()


class CachedFeatures:
    """One [length, dim] array per item, stored in memory-mapped shards."""

    def __init__(self, shards: list[np.ndarray], locations: np.ndarray) -> None:
        self.shards = shards
        self.locations = locations  # [item_count, 3]: one ShardLocation per item

    def __len__(self) -> int:
        return len(self.locations)

    def __getitem__(self, indices: np.ndarray) -> Tensor:
        locations = self.locations[indices].tolist()
        return pad_features([self.shards[shard_index][start:stop] for shard_index, start, stop in locations])

    def get_vectors(self) -> Tensor:
        """Return all features as [item_count, dim]. Every item must have length 1."""
        return self[np.arange(len(self))][:, 0]


def _hash_strings(strings: Sequence[str]) -> list[int]:
    """Return a signed 64-bit hash of each string."""
    return [int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True) for text in strings]


def _write_shard[T](keys: list[int], items: list[T], compute_features: FeatureFunction[T], directory: Path) -> None:
    arrays = compute_features(items)
    np.save(directory / "data.npy", np.concatenate(arrays))
    np.save(directory / "index.npy", np.stack([keys, np.cumsum([len(array) for array in arrays])]))


def _read_shard_indexes(directory: Path, requested_keys: set[int]) -> tuple[list[Path], dict[int, ShardLocation]]:
    """Return the shards' index files in `directory`, and the location of each requested key that is cached."""
    index_paths = sorted(path for path in directory.glob("shard*/index.npy") if is_entry_intact(path.parent))
    locations = {}
    for shard_index, path in enumerate(index_paths):
        keys, stops = np.load(path).tolist()
        for key, start, stop in zip(keys, [0, *stops[:-1]], stops, strict=True):
            if key in requested_keys:
                locations[key] = (shard_index, start, stop)
    return index_paths, locations


def _load_or_compute_features[T](
    directory: Path, keys: list[int], items: Sequence[T], compute_features: FeatureFunction[T], shard_size: int
) -> CachedFeatures:
    """Return the features of `items`, after computing and caching those whose key is not in `directory`."""
    index_paths, locations = _read_shard_indexes(directory, set(keys))
    missing_items = {key: item for key, item in zip(keys, items, strict=True) if key not in locations}
    if missing_items:
        with track_progress("computing features", "item", total=len(missing_items)) as progress_bar:
            for shard_keys in map(list, batched(missing_items, shard_size, strict=False)):
                shard_items = [missing_items[key] for key in shard_keys]
                (shard_hash,) = _hash_strings([repr(shard_keys)])
                write_shard = partial(_write_shard, shard_keys, shard_items, compute_features)
                get_or_build_directory(directory / f"shard{shard_hash:+x}", write_shard)
                progress_bar.update(len(shard_keys))
        index_paths, locations = _read_shard_indexes(directory, set(keys))
    shards = [np.asarray(np.load(path.with_name("data.npy"), mmap_mode="r")) for path in index_paths]
    return CachedFeatures(shards, np.array([locations[key] for key in keys]))


class FrozenTower:
    """A tower used as a fixed feature extractor.

    `model_directory` is the model that bundles its weights, if any. `languages` lists the languages that it was
    aligned on, and is empty if they are unknown.
    """

    def __init__(
        self, tower: Tower, device: torch.device, model_directory: Path | None = None, languages: Sequence[str] = ()
    ) -> None:
        self.tower = tower
        self.device = device
        self.model_directory = model_directory
        self.languages = list(languages)
        self.weights_directory = tower.resolve_directory(model_directory, convert_tower)
        self.config = read_tower_config(self.weights_directory)
        cache_name = f"{tower.key}-{tower.layers or 'all'}-{tower.output}"
        self.cache_directory = get_cache_directory() / "features" / cache_name
        self.cache_directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # features reveal their texts
        self.threads = torch.get_num_threads() if device.type == "cpu" else 1

    def _get_or_export_graph(self) -> Path:
        def export_graph(directory: Path) -> None:
            export_tower(directory / "tower.onnx", load_tower(self.tower, self.model_directory))

        return get_or_build_directory(self.cache_directory / "graph", export_graph) / "tower.onnx"

    def save(self, directory: Path, model_directory: Path | None = None) -> dict[str, Any]:
        """Copy the ONNX graph to `directory` and return the tower's entry for config.json.

        Weights that are not on the hub are bundled too: in `model_directory` if `directory` is one of its components.
        """
        shutil.copyfile(self._get_or_export_graph(), directory / "tower.onnx")
        if (self.tower.repository.revision or "").startswith(LOCAL_REVISION_PREFIX):
            destination = (model_directory or directory) / "towers" / self.tower.key
            shutil.copytree(self.weights_directory, destination, dirs_exist_ok=True)
        return asdict(self.tower)

    @cached_property
    def graph(self) -> Graph:
        if self.device.type == "cpu":
            return OnnxGraph(self._get_or_export_graph(), read_weights(self.weights_directory / WEIGHTS_FILE))
        return TorchGraph(load_tower(self.tower, self.model_directory).to(self.device))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return read_tokenizer(self.weights_directory / "tokenizer.json")

    @cached_property
    def _quantized_embeddings(self) -> tuple[Tensor, Tensor]:
        """The int8 input embedding matrix and its per-row scales."""
        weights = read_weights(self.weights_directory / WEIGHTS_FILE)
        return torch.from_numpy(weights["words.table"]), torch.from_numpy(weights["words.scale"])[:, None]

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        return encode_sources(self.tokenizer, texts)

    def embed_tokens(self, token_ids: Tensor) -> Tensor:
        """Return the dequantized input embeddings of `token_ids`."""
        embeddings, scales = self._quantized_embeddings
        return torch.embedding(embeddings, token_ids).float().mul_(scales[token_ids])

    def encode_token_ids(self, sequences: list[list[int]]) -> list[np.ndarray]:
        """Return a float16 sentence vector or float8 token states for each sequence, without using the cache."""
        graph = self.graph

        def process_batch(batch: list[list[int]]) -> list[np.ndarray]:
            token_ids, mask = pad_sequences(batch)
            outputs = graph(ids=token_ids, mask=mask)
            if "vector" in outputs:
                return list(outputs["vector"].astype(np.float16)[:, None])
            states = torch.as_tensor(outputs["states"]) * (16 if self.tower.output == "aligned" else 1)
            float8_states = states.to(torch.float8_e4m3fn).view(torch.uint8).cpu().numpy()
            return [padded[: len(sequence)] for padded, sequence in zip(float8_states, batch, strict=True)]

        batch_tokens = 512 if self.device.type == "cpu" else 32768
        lengths = [len(sequence) for sequence in sequences]
        return map_batches(process_batch, sequences, lengths, batch_tokens=batch_tokens, threads=self.threads)

    def encode_texts(self, texts: Sequence[str], masking: float | Masker = 0) -> CachedFeatures:
        """Return the cached features of `texts`.

        `masking` is a token masking probability or a whole-word masker. Its RNG is seeded with the hash of the text,
        so equal texts get equal masks.
        """
        max_length, mask_token = self.config.positions, self.config.mask_token

        def compute_features(batch: list[str]) -> list[np.ndarray]:
            rngs = (np.random.default_rng(abs(key)) for key in _hash_strings(batch))
            if isinstance(masking, Masker):
                masked_sequences = masking.mask_texts(batch, rngs, self.tokenizer, mask_token)
                return self.encode_token_ids([token_ids[:max_length] for token_ids in masked_sequences])
            sequences = [token_ids[:max_length] for token_ids in self.tokenize(batch)]
            if masking:
                sequences = [
                    add_token_noise(token_ids, rng, mask_token, mask_probability=masking)
                    for token_ids, rng in zip(sequences, rngs, strict=True)
                ]
            return self.encode_token_ids(sequences)

        directory = self.cache_directory / f"masked-{masking}" if masking else self.cache_directory
        return _load_or_compute_features(directory, _hash_strings(texts), texts, compute_features, TEXTS_PER_SHARD)

    def encode_images(
        self, paths: Sequence[Path], image_config: ImageProcessorConfig, *, mirrored: bool = False
    ) -> CachedFeatures:
        """Return one cached row per image or video: the tower's outputs, averaged over frames and concatenated."""

        def compute_features(shard_paths: list[Path]) -> list[np.ndarray]:
            graph = self.graph

            def process_batch(batch: list[Path]) -> list[np.ndarray]:
                pixels = read_media(batch[0], image_config)
                outputs = graph(pixels=pixels[:, :, ::-1].copy() if mirrored else pixels).values()
                frame_means = [output.mean(0).reshape(1, -1) for output in outputs]
                return [np.concatenate(frame_means, axis=1).astype(np.float16)]

            return map_batches(process_batch, shard_paths, [1] * len(shard_paths), batch_tokens=1, threads=self.threads)

        suffix = " mirrored" if mirrored else ""
        keys = _hash_strings(
            [f"{path.resolve()} {(stat := path.stat()).st_size} {stat.st_mtime_ns}{suffix}" for path in paths]
        )
        return _load_or_compute_features(self.cache_directory, keys, paths, compute_features, IMAGES_PER_SHARD)

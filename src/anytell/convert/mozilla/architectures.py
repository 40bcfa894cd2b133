"""The network of Mozilla's translators: a post-norm Transformer encoder and an SSRU decoder, trained with Marian."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from anytell.runtime.model_directory.config import Seq2SeqConfig, StackConfig

EOS_ID, UNK_ID = 0, 1  # in all of Mozilla's vocabularies
MAX_POSITIONS = 256


class LayerSizes(NamedTuple):
    hidden_size: int
    intermediate_size: int
    encoder_layers: int
    decoder_layers: int
    heads: int = 8


ARCHITECTURES = {
    "tiny": LayerSizes(256, 1536, 6, 2),
    "base-memory": LayerSizes(384, 1536, 6, 4),
    "base": LayerSizes(512, 2048, 6, 2),
}


def apply_mozilla_architecture(config: Seq2SeqConfig) -> Seq2SeqConfig:
    """Return `config` with Mozilla's layers and inputs. It keeps target tags only if there are several."""
    encoder, decoder = (
        replace(stack, pre_norm=False, bias=True, eps=1e-6) for stack in (config.encoder, config.decoder)
    )
    voice_at = config.voice_at if len(config.voices) > 1 else "none"
    return replace(config, encoder=encoder, decoder=replace(decoder, ssru=True), voice_at=voice_at, marian_inputs=True)


def build_mozilla_config(sizes: LayerSizes, source_size: int, target_size: int, lang: str) -> Seq2SeqConfig:
    """Return the config of a translator into `lang`, with `source_size` and `target_size` embedding rows."""
    encoder = StackConfig(
        layers=sizes.encoder_layers, width=sizes.hidden_size, heads=sizes.heads, hidden=sizes.intermediate_size
    )
    config = Seq2SeqConfig(
        inputs={"ids": source_size},
        encoder=encoder,
        decoder=replace(encoder, layers=sizes.decoder_layers),
        vocabularies={"all": target_size},
        voices=[lang],
        positions=MAX_POSITIONS,
        start=UNK_ID,  # arbitrary, because `marian_inputs` ignores its embedding
        end=EOS_ID,
        alignment=True,
    )
    return apply_mozilla_architecture(config)


def build_marian_positions(length: int, hidden_size: int) -> np.ndarray:
    """Return Marian's sinusoidal position embeddings, whose frequencies range from 1 to 1e-4 inclusive."""
    angles = np.arange(length)[:, None] * np.geomspace(1, 1e-4, hidden_size // 2)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1, dtype=np.float32)

"""Converts SmolVLM (Idefics3) checkpoints to int8 model directories for `network.vision_language`."""

import shutil
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import save

from anytell.convert.checkpoint import read_json_file
from anytell.convert.rotation import build_rotation, rotate_blocks, rotate_inputs, rotate_output, rotate_states
from anytell.convert.templates import TEMPLATE_DIRECTORY
from anytell.convert.towers import SIGLIP_DEFAULTS, convert_siglip_backbone
from anytell.errors import ModelError
from anytell.runtime.model_directory.components import CONFIG_FILE, write_config
from anytell.runtime.model_directory.config import StackConfig, TowerConfig
from anytell.runtime.model_directory.weights import WEIGHTS_FILE, Tensors, quantize_weights, read_weights
from anytell.runtime.vision_language.config import ROTATION_BLOCK_SIZE, LlamaConfig, VisionLanguageNetworkConfig

NO_REPEAT_NGRAM_SIZE = 8  # long enough to allow a recurring phrase such as "on the left side of the image"
_TOWER_CONFIG = TowerConfig(
    model_type="siglip_image",
    stack=StackConfig(
        layers=12, width=768, heads=12, hidden=3072, activation="gelu_pytorch_tanh", rms_norm=True, bias=True, eps=1e-6
    ),
    positions=1024,
    patch=16,
    input_norm=False,
)


class VisionLanguageTemplate(NamedTuple):
    """An architecture whose graphs ship in the package; see `convert.templates`."""

    name: str
    config: VisionLanguageNetworkConfig


TEMPLATES = [
    VisionLanguageTemplate(
        name,
        VisionLanguageNetworkConfig(
            tower=_TOWER_CONFIG,
            decoder=LlamaConfig(
                layer_count=layer_count,
                hidden_size=hidden_size,
                intermediate_size=hidden_size * 8 // 3,
                head_count=hidden_size // 64,
                key_value_head_count=hidden_size // 192,
                vocabulary_size=49280,
            ),
            shuffle_factor=4,
        ),
    )
    for name, layer_count, hidden_size in (("smolvlm-256m", 30, 576), ("smolvlm-500m", 32, 960))
]


def convert_smolvlm(
    checkpoint_directory: Path,
    model_name: str,
    output_directory: Path,
    export_graphs: Callable[[Path, VisionLanguageNetworkConfig], None],
) -> None:
    """Write a checkpoint as an int8 model directory. `export_graphs` is called only if no template fits."""
    source_config = read_json_file(checkpoint_directory / CONFIG_FILE)
    weights_path = checkpoint_directory / WEIGHTS_FILE
    weight_files = {graph_name: f"{graph_name}.{WEIGHTS_FILE}" for graph_name in ("image_tokens", "step")}
    try:
        tower_config, tensors = convert_image_encoder(source_config, weights_path)
        _write_quantized(output_directory / weight_files["image_tokens"], tensors)
        decoder_config, tensors = convert_decoder(source_config, weights_path)
        _write_quantized(output_directory / weight_files["step"], tensors)
    except KeyError as error:
        raise ModelError(f"checkpoint {model_name} lacks the tensor or config key {error}") from None
    shuffle_factor = source_config.get("scale_factor", 2)
    config = VisionLanguageNetworkConfig(tower=tower_config, decoder=decoder_config, shuffle_factor=shuffle_factor)
    if template_name := next((template.name for template in TEMPLATES if template.config == config), None):
        shutil.unpack_archive(next(TEMPLATE_DIRECTORY.glob(f"{template_name}.*.zip")), output_directory)
    else:
        export_graphs(output_directory, config)
    shutil.copyfile(checkpoint_directory / "tokenizer.json", output_directory / "vocabulary.all.json")
    component_config = {
        "kind": "vision_language",
        "model_type": "vision_language",
        "network": asdict(config),
        "weight_files": weight_files,
        "search": {"beams": 1, "no_repeat": NO_REPEAT_NGRAM_SIZE},
        "converted_from": model_name,
    }
    write_config(output_directory, component_config)


def _write_quantized(path: Path, tensors: Tensors) -> None:
    """Write `tensors` in int8. The dictionary is emptied, so that each float tensor is released once quantized."""
    stored_tensors: Tensors = {}
    while tensors:
        quantized_tensors = quantize_weights(dict([tensors.popitem()]))
        stored_tensors |= {name: np.ascontiguousarray(tensor) for name, tensor in quantized_tensors.items()}
    path.write_bytes(save(stored_tensors))


def _read_submodule(path: Path, prefix: str) -> Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in read_weights(path, prefix).items()}


def convert_image_encoder(source_config: dict[str, Any], weights_path: Path) -> tuple[TowerConfig, Tensors]:
    """Return the config and the float32 tensors of `ImageTokenEncoder`."""
    config, tensors = convert_siglip_backbone(
        SIGLIP_DEFAULTS | source_config["vision_config"], _read_submodule(weights_path, "model.vision_model.")
    )
    tensors["connector.weight"] = _read_submodule(weights_path, "model.connector.")["modality_projection.proj.weight"]
    for name in ("patches", "positions"):
        tensors[name] = rotate_states(tensors[name], center=True)
    for index in range(config.stack.layers):
        prefix = f"stack.layers.{index}"
        rotate_inputs(tensors, f"{prefix}.own_norm", *(f"{prefix}.own.{name}" for name in ("query", "key", "value")))
        rotate_inputs(tensors, f"{prefix}.feed_norm", f"{prefix}.up")
        rotate_output(tensors, f"{prefix}.own.out", center=True)
        rotate_output(tensors, f"{prefix}.down", center=True)
    rotate_inputs(tensors, "stack.norm", "connector")
    rotate_output(tensors, "connector", center=False)
    return replace(config, model_type="siglip_image", stack=replace(config.stack, rms_norm=True)), tensors


def convert_decoder(source_config: dict[str, Any], weights_path: Path) -> tuple[LlamaConfig, Tensors]:
    """Return the config and the float32 tensors of `LlamaStep`."""
    text_config, source_tensors = source_config["text_config"], _read_submodule(weights_path, "model.text_model.")
    embeddings = source_tensors.pop("embed_tokens.weight")
    head_count = text_config.get("num_attention_heads", 32)
    config = LlamaConfig(
        layer_count=text_config["num_hidden_layers"],
        hidden_size=embeddings.shape[1],
        intermediate_size=len(source_tensors["layers.0.mlp.up_proj.weight"]),
        head_count=head_count,
        key_value_head_count=text_config.get("num_key_value_heads") or head_count,
        vocabulary_size=len(embeddings),
        eps=text_config.get("rms_norm_eps", 1e-6),
    )
    rope_theta = (text_config.get("rope_parameters") or text_config).get("rope_theta", 10_000)
    tensors = {
        "rotary_frequencies": (rope_theta ** -(np.arange(0, config.head_size, 2) / config.head_size)).astype("float32"),
        "block_rotation": build_rotation(ROTATION_BLOCK_SIZE).copy(),
        "norm.weight": source_tensors.pop("norm.weight"),
        "lm_head.weight": _read_submodule(weights_path, "lm_head.").get("weight", embeddings),
    }
    rotate_inputs(tensors, "norm", "lm_head")
    tensors["embedding.table"] = embeddings = rotate_states(embeddings, center=False)
    for index in range(config.layer_count):
        tensors |= _convert_decoder_layer(source_tensors, f"layers.{index}", config.head_size)
    return config, tensors


def _convert_decoder_layer(source_tensors: Tensors, prefix: str, head_size: int) -> Tensors:
    """Return the tensors of one `LlamaLayer`, removing their sources from `source_tensors` to limit memory use."""

    def pop_weight(name: str) -> np.ndarray:
        return source_tensors.pop(f"{prefix}.{name}.weight")

    # Attention is linear in the values, so a rotation of each value head can be undone by the output projection.
    value_weight = rotate_blocks(pop_weight("self_attn.v_proj").T, head_size).T
    tensors = {
        "attention_norm.weight": pop_weight("input_layernorm"),
        "query_key_value.weight": np.concatenate(
            [pop_weight("self_attn.q_proj"), pop_weight("self_attn.k_proj"), value_weight]
        ),
        "out.weight": rotate_blocks(pop_weight("self_attn.o_proj"), head_size),
        "feed_forward_norm.weight": pop_weight("post_attention_layernorm"),
        "gate_up.weight": np.concatenate([pop_weight("mlp.gate_proj"), pop_weight("mlp.up_proj")]),
        "down.weight": rotate_blocks(pop_weight("mlp.down_proj"), ROTATION_BLOCK_SIZE),
    }
    rotate_inputs(tensors, "attention_norm", "query_key_value")
    rotate_inputs(tensors, "feed_forward_norm", "gate_up")
    rotate_output(tensors, "out", center=False)
    rotate_output(tensors, "down", center=False)
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}

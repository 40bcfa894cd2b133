"""Converts pretrained BERT-style, DINOv2, CLIP, SigLIP and ResNet checkpoints to the tensors of `network.towers`."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from anytell.errors import ModelError
from anytell.runtime.model_directory.config import ConvolutionConfig, StackConfig, TowerConfig
from anytell.runtime.model_directory.weights import WEIGHTS_FILE, Tensors, read_weights

IMAGE_SIZE = 224
DINOV2_SMALL_SIZES = (12, 384, 257)  # layers, hidden size and tokens of the tower that token merging was tuned for
IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
CLIP_MEAN, CLIP_STD = [0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]
SIGLIP_DEFAULTS = {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}  # config.json omits default values
SIGLIP_HEAD_NAMES = {"attention.out_proj": "attention.out", "layernorm": "norm", "mlp.fc1": "up", "mlp.fc2": "down"}
CHECKPOINT_FILES = ("config.json", WEIGHTS_FILE, "tokenizer.json", f"2_Dense/{WEIGHTS_FILE}")

# Maps each module of a `TransformerLayer` to a pattern for its name in DistilBERT, BERT, DINOv2 and CLIP checkpoints.
LAYER_NAME_PATTERNS = {
    "own.query": r"attention\.q_lin|attention\.\w+\.query|self_attn\.q_proj",
    "own.key": r"attention\.k_lin|attention\.\w+\.key|self_attn\.k_proj",
    "own.value": r"attention\.v_lin|attention\.\w+\.value|self_attn\.v_proj",
    "own.out": r"attention\.out_lin|attention\.output\.dense|self_attn\.out_proj",
    "own_norm": r"sa_layer_norm|attention\.output\.LayerNorm|norm1|layer_norm1",
    "up": r"ffn\.lin1|intermediate\.dense|mlp\.fc1",
    "down": r"ffn\.lin2|output\.dense|mlp\.fc2",
    "feed_norm": r"output_layer_norm|output\.LayerNorm|norm2|layer_norm2",
}


def _rename_layers(source_tensors: Tensors, prefix_pattern: str) -> Tensors:
    """Return the tensors of the Transformer layers under `prefix_pattern`, with their `TransformerTower` names."""
    target_tensors = {}
    for source_name, tensor in source_tensors.items():
        for module_name, pattern in LAYER_NAME_PATTERNS.items():
            if match := re.fullmatch(rf"{prefix_pattern}\.(\d+)\.(?:{pattern})\.(weight|bias)", source_name):
                target_tensors[f"stack.layers.{match[1]}.{module_name}.{match[2]}"] = tensor
    return target_tensors


def _rename_module(source_tensors: Tensors, source_name: str, target_name: str) -> Tensors:
    return {f"{target_name}.{suffix}": source_tensors[f"{source_name}.{suffix}"] for suffix in ("weight", "bias")}


def _infer_stack_config(source_config: dict[str, Any], target_tensors: Tensors, *, pre_norm: bool) -> StackConfig:
    intermediate_size, hidden_size = target_tensors["stack.layers.0.up.weight"].shape
    return StackConfig(
        layers=sum(name.endswith("up.weight") for name in target_tensors),
        width=hidden_size,
        hidden=intermediate_size,
        heads=source_config.get("num_attention_heads") or source_config.get("n_heads", 12),
        activation=source_config.get("hidden_act") or source_config.get("activation", "quick_gelu"),
        eps=source_config.get("layer_norm_eps", 1e-5 if pre_norm else 1e-12),
        pre_norm=pre_norm,
        bias=True,
    )


def _convert_bert(source_config: dict[str, Any], source_tensors: Tensors) -> tuple[TowerConfig, Tensors]:
    """Convert a BERT-style encoder, folding the embedding of token type 0 into the position embeddings."""
    substitutions = {r"^(distilbert|bert|roberta)\.": "", r"\.gamma$": ".weight", r"\.beta$": ".bias"}
    for pattern, replacement in substitutions.items():
        source_tensors = {re.sub(pattern, replacement, name): tensor for name, tensor in source_tensors.items()}
    position_offset = source_config["pad_token_id"] + 1 if "roberta" in source_config["model_type"] else 0
    position_embeddings = source_tensors["embeddings.position_embeddings.weight"][position_offset:]
    token_type_embedding = source_tensors.get("embeddings.token_type_embeddings.weight", np.zeros(1, np.float32))[0]
    target_tensors = _rename_layers(source_tensors, r"\w+\.layer")
    target_tensors |= _rename_module(source_tensors, "embeddings.LayerNorm", "input_norm")
    target_tensors["words.table"] = source_tensors["embeddings.word_embeddings.weight"]
    target_tensors["positions"] = position_embeddings + token_type_embedding
    if "linear.weight" in source_tensors:  # the Dense module of sentence-transformers
        target_tensors["projection.weight"] = source_tensors["linear.weight"]
    config = TowerConfig(
        model_type="text_transformer",
        lm_head="bert",
        stack=_infer_stack_config(source_config, target_tensors, pre_norm=False),
        positions=len(target_tensors["positions"]),
        words=len(target_tensors["words.table"]),
        projection=len(target_tensors.get("projection.weight", ())),
    )
    return config, target_tensors


def _convert_vit(
    source_config: dict[str, Any], target_tensors: Tensors, kernel: np.ndarray, mean: list[float], std: list[float]
) -> tuple[TowerConfig, Tensors]:
    """Complete a ViT conversion, folding pixel normalization into the patch `kernel` so that the tower takes uint8."""
    kernel = kernel.transpose(0, 2, 3, 1) / np.array(std, np.float32)  # [hidden_size, patch, patch, channels]
    target_tensors["patches"] = kernel.reshape(len(kernel), -1).T / np.float32(255)
    patch_count = math.isqrt(len(target_tensors["positions"])) ** 2  # any CLS token comes first
    target_tensors["positions"][-patch_count:] -= (kernel * np.array(mean, np.float32)).sum((1, 2, 3))
    config = TowerConfig(
        model_type="vit",
        stack=_infer_stack_config(source_config, target_tensors, pre_norm=True),
        positions=len(target_tensors["positions"]),
        patch=kernel.shape[1],
        input_norm="input_norm.weight" in target_tensors,
        projection=len(target_tensors.get("projection.weight", ())),
    )
    return config, target_tensors


def _build_bicubic_matrix(input_size: int, output_size: int) -> np.ndarray:
    """Return the matrix [output_size, input_size] of PyTorch's bicubic interpolation with `align_corners=False`."""
    centers = (np.arange(output_size) + 0.5) * input_size / output_size - 0.5
    taps = np.floor(centers)[:, None] + np.arange(-1, 3)
    distance = np.abs(taps - centers[:, None])
    inner_weights = (1.25 * distance - 2.25) * distance**2 + 1
    outer_weights = -0.75 * (((distance - 5) * distance + 8) * distance - 4)
    weights = np.where(distance <= 1, inner_weights, outer_weights)
    one_hot_taps = taps.clip(0, input_size - 1)[..., None] == np.arange(input_size)
    return (weights[..., None] * one_hot_taps).sum(1).astype(np.float32)


def _convert_dinov2(source_config: dict[str, Any], source_tensors: Tensors) -> tuple[TowerConfig, Tensors]:
    """Convert DINOv2, folding LayerScale into the projections and resizing the position embeddings to `IMAGE_SIZE`."""
    target_tensors = _rename_layers(source_tensors, r"encoder\.layer")
    target_tensors |= _rename_module(source_tensors, "layernorm", "stack.norm")
    for layer_index in range(source_config["num_hidden_layers"]):
        for scale_name, module_name in (("layer_scale1", "own.out"), ("layer_scale2", "down")):
            layer_scale = source_tensors[f"encoder.layer.{layer_index}.{scale_name}.lambda1"]
            target_tensors[f"stack.layers.{layer_index}.{module_name}.weight"] *= layer_scale[:, None]
            target_tensors[f"stack.layers.{layer_index}.{module_name}.bias"] *= layer_scale
    positions = source_tensors["embeddings.position_embeddings"][0]
    source_size, target_size = round((len(positions) - 1) ** 0.5), IMAGE_SIZE // source_config["patch_size"]
    resize_matrix = _build_bicubic_matrix(source_size, target_size)
    source_grid = positions[1:].reshape(source_size, source_size, -1)
    target_grid = np.einsum("ia,abd,jb->ijd", resize_matrix, source_grid, resize_matrix, optimize=True)
    patch_bias = source_tensors["embeddings.patch_embeddings.projection.bias"]
    cls_position = positions[:1] + source_tensors["embeddings.cls_token"][0]
    target_tensors["positions"] = np.concatenate([cls_position, target_grid.reshape(target_size**2, -1) + patch_bias])
    kernel = source_tensors["embeddings.patch_embeddings.projection.weight"]
    config, target_tensors = _convert_vit(source_config, target_tensors, kernel, IMAGENET_MEAN, IMAGENET_STD)
    merges_tokens = (config.stack.layers, config.stack.width, config.positions) == DINOV2_SMALL_SIZES
    return replace(config, merges_tokens=merges_tokens), target_tensors


def _convert_clip(source_config: dict[str, Any], source_tensors: Tensors) -> tuple[TowerConfig, Tensors]:
    """Convert CLIP's image encoder, folding the class embedding into the first position embedding."""
    target_tensors = _rename_layers(source_tensors, r"vision_model\.encoder\.layers")
    target_tensors |= _rename_module(source_tensors, "vision_model.pre_layrnorm", "input_norm")
    target_tensors |= _rename_module(source_tensors, "vision_model.post_layernorm", "stack.norm")
    target_tensors["projection.weight"] = source_tensors["visual_projection.weight"]
    target_tensors["positions"] = source_tensors["vision_model.embeddings.position_embedding.weight"]
    target_tensors["positions"][0] += source_tensors["vision_model.embeddings.class_embedding"]
    kernel = source_tensors["vision_model.embeddings.patch_embedding.weight"]
    return _convert_vit(source_config["vision_config"], target_tensors, kernel, CLIP_MEAN, CLIP_STD)


def _convert_siglip(source_config: dict[str, Any], source_tensors: Tensors) -> tuple[TowerConfig, Tensors]:
    """Convert SigLIP's image encoder, or its text encoder if `source_tensors` has only that half."""
    modality = "vision" if any(name.startswith("vision_model.") for name in source_tensors) else "text"
    prefix = f"{modality}_model."
    tensors = {name.removeprefix(prefix): tensor for name, tensor in source_tensors.items() if name.startswith(prefix)}
    encoder_config = SIGLIP_DEFAULTS | source_config[f"{modality}_config"]
    convert_encoder = _convert_siglip_image_encoder if modality == "vision" else _convert_siglip_text_encoder
    return convert_encoder(encoder_config, tensors)


def convert_siglip_backbone(source_config: dict[str, Any], source_tensors: Tensors) -> tuple[TowerConfig, Tensors]:
    """Convert SigLIP's ViT without its pooling head. The names in `source_tensors` have no "vision_model." prefix."""
    target_tensors = _rename_layers(source_tensors, r"encoder\.layers")
    target_tensors |= _rename_module(source_tensors, "post_layernorm", "stack.norm")
    patch_bias = source_tensors["embeddings.patch_embedding.bias"]
    target_tensors["positions"] = source_tensors["embeddings.position_embedding.weight"] + patch_bias
    kernel = source_tensors["embeddings.patch_embedding.weight"]
    return _convert_vit(source_config, target_tensors, kernel, [0.5] * 3, [0.5] * 3)


def _convert_siglip_image_encoder(
    source_config: dict[str, Any], source_tensors: Tensors
) -> tuple[TowerConfig, Tensors]:
    config, target_tensors = convert_siglip_backbone(source_config, source_tensors)
    for source_name, target_name in SIGLIP_HEAD_NAMES.items():
        target_tensors |= _rename_module(source_tensors, f"head.{source_name}", f"head.{target_name}")
    for suffix in ("weight", "bias"):
        projections = np.split(source_tensors[f"head.attention.in_proj_{suffix}"], 3)
        for name, tensor in zip(("query", "key", "value"), projections, strict=True):
            target_tensors[f"head.attention.{name}.{suffix}"] = tensor
    target_tensors["head.probe"] = source_tensors["head.probe"]
    return replace(config, model_type="siglip_image"), target_tensors


def _convert_siglip_text_encoder(source_config: dict[str, Any], source_tensors: Tensors) -> tuple[TowerConfig, Tensors]:
    target_tensors = _rename_layers(source_tensors, r"encoder\.layers")
    target_tensors |= _rename_module(source_tensors, "final_layer_norm", "stack.norm")
    target_tensors |= _rename_module(source_tensors, "head", "projection")
    target_tensors["words.table"] = source_tensors["embeddings.token_embedding.weight"]
    target_tensors["positions"] = source_tensors["embeddings.position_embedding.weight"]
    config = TowerConfig(
        model_type="siglip_text",
        stack=_infer_stack_config(source_config, target_tensors, pre_norm=True),
        positions=len(target_tensors["positions"]),
        words=len(target_tensors["words.table"]),
        input_norm=False,
        projection=len(target_tensors["projection.weight"]),
    )
    return config, target_tensors


def _convert_resnet(source_config: dict[str, Any], source_tensors: Tensors) -> tuple[TowerConfig, Tensors]:
    """Convert a ResNet backbone, folding each batch normalization into its convolution."""
    if source_config.get("hidden_act", "relu") != "relu":
        raise ModelError(f"unsupported ResNet tower with hidden_act={source_config['hidden_act']!r}; expected 'relu'")
    source_tensors = {name.removeprefix("resnet."): tensor for name, tensor in source_tensors.items()}
    target_tensors = {}

    def convert_convolution(source_name: str, target_name: str, stride: int = 1) -> ConvolutionConfig:
        norm_name = f"{source_name}.normalization"
        std = np.sqrt(source_tensors[f"{norm_name}.running_var"] + np.float32(1e-5))
        scale = source_tensors[f"{norm_name}.weight"] / std
        weight = source_tensors[f"{source_name}.convolution.weight"] * scale[:, None, None, None]
        bias = source_tensors[f"{norm_name}.bias"] - scale * source_tensors[f"{norm_name}.running_mean"]
        output_channels, input_channels, kernel_size, _ = weight.shape
        # The stem and the first stage have outlier channels, so they are not quantized.
        keep_float = source_name.startswith(("embedder.", "encoder.stages.0."))
        if not keep_float:
            weight = np.moveaxis(weight, 1, 3).reshape(output_channels, -1)
        target_tensors[f"resnet.{target_name}.window.weight"] = weight
        target_tensors[f"resnet.{target_name}.window.bias"] = bias
        return ConvolutionConfig(input_channels, output_channels, kernel_size, stride, keep_float)

    blocks = [[convert_convolution("embedder.embedder", "stem", stride=2)]]
    convolution_count = 2 if source_config.get("layer_type") == "basic" else 3
    strided_index = 1 if convolution_count == 3 and not source_config.get("downsample_in_bottleneck") else 0
    for stage_index, depth in enumerate(source_config["depths"]):
        for layer_index in range(depth):
            source_name, target_name = f"encoder.stages.{stage_index}.layers.{layer_index}", f"blocks.{len(blocks) - 1}"
            downsamples = layer_index == 0 and (stage_index > 0 or source_config.get("downsample_in_first_stage"))
            block = []
            for index in range(convolution_count):
                stride = 2 if downsamples and index == strided_index else 1
                block.append(convert_convolution(f"{source_name}.layer.{index}", f"{target_name}.path.{index}", stride))
            blocks.append(block)
            if f"{source_name}.shortcut.convolution.weight" in source_tensors:
                convert_convolution(f"{source_name}.shortcut", f"{target_name}.shortcut")
    total_stride = 2 * math.prod(convolution.stride for block in blocks for convolution in block)  # with max pooling
    grid_size = math.ceil(IMAGE_SIZE / total_stride)
    stack_config = StackConfig(layers=0, width=blocks[-1][-1].outputs)
    return TowerConfig(model_type="resnet", stack=stack_config, positions=grid_size**2, blocks=blocks), target_tensors


CONVERTERS: dict[str, Callable[[dict[str, Any], Tensors], tuple[TowerConfig, Tensors]]] = {
    "bert": _convert_bert,
    "distilbert": _convert_bert,
    "roberta": _convert_bert,
    "xlm-roberta": _convert_bert,
    "dinov2": _convert_dinov2,
    "clip": _convert_clip,
    "siglip": _convert_siglip,
    "resnet": _convert_resnet,
}


def read_checkpoint(directory: Path, tensors: Tensors | None = None) -> tuple[TowerConfig, Tensors]:
    """Read the transformers checkpoint in `directory` as a tower config and float32 tensors.

    `tensors` replaces the directory's weight file, for one half of a dual encoder.
    """
    source_config = json.loads((directory / "config.json").read_bytes())
    model_type = source_config.get("model_type")
    if model_type not in CONVERTERS:
        raise ModelError(
            f"{directory} has model_type={model_type!r}, which cannot be a tower; "
            f"expected one of {', '.join(CONVERTERS)}"
        )
    tensors = tensors or read_weights(directory / WEIGHTS_FILE)
    if (dense_path := directory / "2_Dense" / WEIGHTS_FILE).exists():
        tensors |= read_weights(dense_path)
    tensors = {name: tensor.astype(np.float32, copy=False) for name, tensor in tensors.items()}
    return CONVERTERS[model_type](source_config, tensors)

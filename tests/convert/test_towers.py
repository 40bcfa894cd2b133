"""Converted towers, compared with their transformers implementations on tiny random checkpoints."""

import logging
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from hypothesis import given
from hypothesis import strategies as st
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from anytell.convert.tower_conversion import convert_tower, read_pretrained_tower
from anytell.convert.towers import read_checkpoint
from anytell.network.export.onnx_graphs import export_tower
from anytell.network.towers import build_tower
from anytell.runtime.execution.backend import OnnxGraph
from anytell.runtime.model_directory.download import Repository
from anytell.runtime.model_directory.tower_cache import Tower
from anytell.runtime.model_directory.weights import dequantize_weights, quantize_weights
from tests.support.training import build_tiny_tokenizer, perturb_weights

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
PIXELS = torch.randint(0, 256, (2, 224, 224, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
TOKEN_IDS = torch.tensor([[2, 9, 8, 7, 3], [2, 6, 3, 1, 1]])
ATTENTION_MASK = TOKEN_IDS != 1


def normalize_pixels(mean, std):
    return ((PIXELS / 255 - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2)


def build_int8_graph(path, tower, tensors):
    export_tower(path, tower)
    return OnnxGraph(path, {name: np.ascontiguousarray(tensor) for name, tensor in quantize_weights(tensors).items()})


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "xlm-roberta"])
@torch.no_grad()
def test_text_tower_matches_transformers(model_type, tmp_path):
    sizes = {"dim": 32, "hidden_dim": 48, "n_layers": 2, "n_heads": 2} if model_type == "distilbert" else SIZES
    config = transformers.AutoConfig.for_model(model_type, vocab_size=40, **sizes)
    reference_model = perturb_weights(transformers.AutoModelForMaskedLM.from_config(config))
    reference_model.save_pretrained(tmp_path)
    actual = build_tower(*read_checkpoint(tmp_path), output="states")(TOKEN_IDS, ATTENTION_MASK)["states"]
    expected = reference_model.base_model(TOKEN_IDS, attention_mask=ATTENTION_MASK).last_hidden_state
    torch.testing.assert_close(actual[ATTENTION_MASK], expected[ATTENTION_MASK], atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_dinov2_tower_matches_transformers(tower_directory):
    reference_model = transformers.Dinov2Model.from_pretrained(tower_directory / "picture")
    states = reference_model(normalize_pixels(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD))[0]
    outputs = build_tower(*read_checkpoint(tower_directory / "picture"))(PIXELS)
    expected_pooled_output = torch.cat([states[:, 0], states[:, 1:].mean(1)], 1)
    torch.testing.assert_close(outputs["summary"], expected_pooled_output, atol=1e-3, rtol=1e-3)
    expected_grid = F.avg_pool2d(states[:, 1:].unflatten(1, (8, 8)).permute(0, 3, 1, 2), 2).flatten(2).mT
    torch.testing.assert_close(outputs["grid"], expected_grid, atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_clip_tower_matches_transformers_in_float32_and_int8(tmp_path):
    config = transformers.CLIPConfig(text_config=SIZES, vision_config=SIZES | {"patch_size": 32}, projection_dim=24)
    reference_model = perturb_weights(transformers.CLIPModel(config))
    reference_model.save_pretrained(tmp_path)
    expected = reference_model(TOKEN_IDS, normalize_pixels(OPENAI_CLIP_MEAN, OPENAI_CLIP_STD)).image_embeds
    tower_config, tensors = read_checkpoint(tmp_path)
    tower = build_tower(tower_config, tensors)
    torch.testing.assert_close(tower(PIXELS)["vector"], expected, atol=1e-4, rtol=1e-4)
    int8_embeddings = build_int8_graph(tmp_path / "tower.onnx", tower, tensors)(pixels=PIXELS.numpy())["vector"]
    assert ((int8_embeddings * expected.numpy()).sum(1) > 0.995).all()


@torch.no_grad()
def test_siglip_towers_match_transformers_in_float32_and_int8(tmp_path):
    text_config = SIZES | {"vocab_size": 40, "max_position_embeddings": 8}
    config = transformers.SiglipConfig(text_config=text_config, vision_config=SIZES | {"patch_size": 32})
    reference_model = perturb_weights(transformers.SiglipModel(config))
    reference_model.save_pretrained(tmp_path)
    build_tiny_tokenizer().save(str(tmp_path / "tokenizer.json"))
    expected = reference_model(F.pad(TOKEN_IDS * ATTENTION_MASK, (0, 3)), normalize_pixels([0.5] * 3, [0.5] * 3))
    for prefix, inputs, expected_embeddings in [
        ("vision_model", {"pixels": PIXELS}, expected.image_embeds),
        ("text_model", {"ids": TOKEN_IDS, "mask": ATTENTION_MASK}, expected.text_embeds),
    ]:
        tower_config, tensors, _ = read_pretrained_tower(Repository(str(tmp_path), tensor_prefix=prefix))
        tower = build_tower(tower_config, tensors)
        torch.testing.assert_close(*tower(**inputs).values(), expected_embeddings, atol=1e-4, rtol=1e-4)
        graph = build_int8_graph(tmp_path / "tower.onnx", tower, tensors)
        (embeddings,) = graph(**{name: tensor.numpy() for name, tensor in inputs.items()}).values()
        assert ((embeddings * expected_embeddings.numpy()).sum(1) > 0.995).all()
        assert np.array_equal(embeddings[1:], *graph(**{name: x[1:].numpy() for name, x in inputs.items()}).values())


@pytest.mark.parametrize(
    "overrides", [{}, {"layer_type": "basic"}, {"downsample_in_bottleneck": True, "downsample_in_first_stage": True}]
)
@torch.no_grad()
def test_resnet_tower_matches_transformers_in_float32_and_int8(overrides, tmp_path):
    config = transformers.ResNetConfig(
        embedding_size=16, hidden_sizes=[16, 32, 64, 64], depths=[1, 1, 2, 1], **overrides
    )
    reference_model = perturb_weights(transformers.ResNetForImageClassification(config))
    pixels = normalize_pixels(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    reference_model.train()(pixels)  # update the running statistics of batch normalization
    reference_model.eval().save_pretrained(tmp_path)
    expected = reference_model.resnet(pixels).last_hidden_state.flatten(2).mT
    tower_config, tensors = read_checkpoint(tmp_path)
    tower = build_tower(tower_config, tensors)
    assert expected.shape[1:] == (tower_config.positions, tower_config.stack.width)
    torch.testing.assert_close(tower(PIXELS)["grid"], expected, atol=1e-3, rtol=1e-3)
    if not overrides:
        graph = build_int8_graph(tmp_path / "tower.onnx", tower, tensors)
        grids = graph(pixels=PIXELS.numpy())["grid"]
        assert torch.cosine_similarity(torch.from_numpy(grids), expected, dim=2).min() > 0.995
        assert np.array_equal(grids[1:], graph(pixels=PIXELS[1:].numpy())["grid"])


def test_markers_are_single_tokens_with_distinct_embeddings(tower_directory):
    config, tensors, tokenizer = read_pretrained_tower(Repository(str(tower_directory / "text")))
    ids = tokenizer.encode("⑴red❶①", add_special_tokens=False).ids
    embeddings = F.normalize(torch.from_numpy(tensors["words.table"][[ids[0], *ids[2:]]]))
    assert len(ids) == 4 and config.words > build_tiny_tokenizer().get_vocab_size()
    assert (embeddings @ embeddings.T - torch.eye(3)).abs().max() < 0.3


def test_tower_is_converted_once(tower_directory, isolated_cache):
    tower = Tower(Repository(str(tower_directory / "text"), "once"))
    with patch.object(logging.getLogger(convert_tower.__module__), "info") as log_info:
        assert tower.resolve_directory(None, convert_tower) == tower.resolve_directory(None, convert_tower)
    assert sum("preparing" in call.args[0] for call in log_info.call_args_list) == 1


@given(st.integers(0, 99))
def test_weight_quantization_error_is_at_most_half_the_scale(seed):
    rng = np.random.default_rng(seed)
    tensors = {
        name: (rng.normal(size=(5, 7)) * rng.random((5, 1))).astype(np.float32) for name in ("a.weight", "b.table", "c")
    }
    dequantized = dequantize_weights(quantize_weights(tensors))
    assert dequantized.keys() == tensors.keys()
    for name, tensor in tensors.items():
        pair_sums = tensor[:, :-1:2] + tensor[:, 1::2]  # the scale covers these as well as single entries
        peaks = np.abs(np.hstack([tensor, pair_sums])).max(1, keepdims=True)
        assert (np.abs(dequantized[name] - tensor) <= peaks / 253).all()

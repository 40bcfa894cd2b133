"""Tests of the bridge's additional training data: flipped images, and unpaired sentences matched to images."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from anytell.inputs.media import ImageProcessorConfig
from anytell.training.recipes.zeronlg.bridge import sample_matching_sentences
from anytell.training.tower_loading import load_frozen_tower


@given(st.integers(0, 2**16), st.integers(4, 40))
def test_sample_matching_sentences_is_invariant_to_language_offset(seed, count):
    torch.manual_seed(seed)
    captions, permutation = torch.randn(count, 128), torch.randperm(count)
    sentences = captions[permutation] + 0.3 * torch.randn(count, 128) + 5 * torch.randn(128)
    expected = [[index] * 3 for index in range(count)]
    assert permutation[sample_matching_sentences(sentences, captions, 3)].tolist() == expected


def test_sample_matching_sentences_samples_generic_sentences_uniformly():
    torch.manual_seed(0)
    captions = torch.randn(8, 64) + 2 * torch.randn(2, 64).repeat(4, 1)
    sentences = torch.cat([captions, captions[::2].mean(0, keepdim=True), captions[1::2].mean(0, keepdim=True)])
    frequencies = sample_matching_sentences(sentences, captions, 2000).flatten().bincount() / 16000
    assert frequencies.tolist() == pytest.approx([0.1] * 10, abs=0.02)


@pytest.mark.usefixtures("isolated_cache")
def test_encode_images_mirrored_matches_flipped_file(toy_data_directory, tower_directory, tmp_path):
    original_path, flipped_path = toy_data_directory / "images/0.png", tmp_path / "flipped.png"
    ImageOps.mirror(Image.open(original_path)).save(flipped_path)
    image_tower = load_frozen_tower(str(tower_directory / "picture"), torch.device("cpu"))
    original, expected = image_tower.encode_images([original_path, flipped_path], ImageProcessorConfig()).get_vectors()
    (flipped,) = image_tower.encode_images([original_path], ImageProcessorConfig(), mirrored=True).get_vectors()
    assert torch.allclose(flipped, expected, atol=0.01)
    assert not torch.allclose(original, expected, atol=0.01)

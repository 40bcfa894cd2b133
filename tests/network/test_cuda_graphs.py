"""CUDA graph capture, emulated on the CPU: image inputs, and the limit on static buffers."""

import numpy as np
import pytest
import torch

from anytell.network import cuda_graphs
from anytell.network.decoder_step import DecoderStep, EncoderGraph
from anytell.network.seq2seq import Seq2SeqModel
from anytell.network.torch_backend import TorchGraph
from anytell.runtime.generation.decoder_state import DecoderState
from anytell.runtime.model_directory.config import Seq2SeqConfig, StackConfig
from tests.network.test_decoder_step import capture_on_cpu
from tests.support.training import perturb_weights


@pytest.fixture(scope="module")
def captioner():
    torch.manual_seed(0)
    stack_config = StackConfig(layers=1, width=32, heads=2, hidden=48)
    fields = {"inputs": {"vector": 8, "grid": 6}, "vocabularies": {"en": 64}, "voices": ["en"]}
    return perturb_weights(Seq2SeqModel(Seq2SeqConfig(encoder=stack_config, decoder=stack_config, **fields)))


def score_captions(captioner, step, image_count):
    rng = np.random.default_rng(0)
    inputs = {"vector": rng.random((image_count, 8), np.float32), "grid": rng.random((image_count, 16, 6), np.float32)}
    encoder_outputs = TorchGraph(EncoderGraph(captioner))(**inputs) | {"voice": np.zeros(image_count, np.int64)}
    return DecoderState(TorchGraph(step), encoder_outputs).score_targets(rng.integers(64, size=(image_count, 5)))


def test_captured_step_matches_plain_step_on_image_features(captioner):
    step = DecoderStep(captioner, "en")
    scores = score_captions(captioner, cuda_graphs.CudaGraphStep(step, capture_on_cpu), 3)
    np.testing.assert_allclose(scores, score_captions(captioner, step, 3), atol=1e-4)


def test_graphs_over_the_memory_limit_are_freed_and_captured_again(captioner, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "MAX_STATIC_BYTES", 1)
    step = cuda_graphs.CudaGraphStep(DecoderStep(captioner, "en"), capture_on_cpu)
    first_scores, _, last_scores = (score_captions(captioner, step, image_count) for image_count in (1, 4, 1))
    assert len(step.graphs) == 1
    np.testing.assert_array_equal(first_scores, last_scores)

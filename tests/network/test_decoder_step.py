"""Each optimization of the decoder step, compared with the plain PyTorch modules on a small random translator."""

from dataclasses import replace
from functools import cache
from itertools import batched
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from anytell.network.cuda_graphs import CudaGraphStep
from anytell.network.decoder_step import DecoderStep, EncoderGraph, select_top_k
from anytell.network.export import quantization, token_merging
from anytell.network.export.onnx_graphs import export_seq2seq
from anytell.network.seq2seq import Seq2SeqModel
from anytell.network.torch_backend import TorchGraph, cast_decoder_to_half
from anytell.network.towers import VisionTransformerTower, load_tensors
from anytell.runtime.execution.backend import OnnxBackend
from anytell.runtime.generation.beam_search import SearchOptions, run_beam_search
from anytell.runtime.generation.decoder_state import DecoderState, concatenate_encoder_outputs
from anytell.runtime.model_directory.components import ModelComponent
from anytell.runtime.model_directory.config import Seq2SeqConfig, StackConfig, TowerConfig
from anytell.runtime.model_directory.weights import dequantize_weights, quantize_weights, write_weights
from anytell.runtime.vocabulary.tokenization import EOS_ID, pad_sequences
from tests.support.training import perturb_weights

VOCABULARY_SIZE = 192
SHORTLIST = torch.arange(EOS_ID, EOS_ID + 64)
SOURCE_BATCHES = st.lists(
    st.lists(st.integers(2, VOCABULARY_SIZE - 1), min_size=1, max_size=20), min_size=1, max_size=5
)


def build_translator(ssru=False, **stack_fields):
    """Return a random model whose weights are exactly representable in int8."""
    stack_config = StackConfig(layers=1, width=32, heads=2, hidden=48, reach=6, **stack_fields)
    config = Seq2SeqConfig(
        inputs={"ids": VOCABULARY_SIZE},
        encoder=stack_config,
        decoder=replace(stack_config, ssru=ssru),
        vocabularies={"de": VOCABULARY_SIZE},
        voices=["de"],
    )
    torch.manual_seed(0)
    model = perturb_weights(Seq2SeqModel(config))
    tensors = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    load_tensors(model, dequantize_weights(quantize_weights(tensors)))
    return model


@cache
def get_reference_model():
    return build_translator(rms_norm=True)


def build_torch_graphs(model, shortlist=None):
    encoder = EncoderGraph(model, use_shortlist=shortlist is not None)
    return TorchGraph(encoder), TorchGraph(DecoderStep(model, "de", shortlist))


def build_decoder_state(graphs, sources):
    (encode, step), (ids, mask) = graphs, pad_sequences(sources)
    return DecoderState(step, encode(ids=ids, mask=mask) | {"voice": np.zeros(len(ids), np.int64)})


def score_targets(graphs, sources, targets):
    return build_decoder_state(graphs, sources).score_targets(pad_sequences(targets)[0])


def find_best_hypotheses(graphs, sources):
    max_lengths = np.array([len(source) + 1 for source in sources])
    hypotheses = run_beam_search(build_decoder_state(graphs, sources), max_lengths, SearchOptions(beams=3))
    return [hypothesis for (hypothesis,) in hypotheses]


def assert_hypotheses_match(actual, expected, tolerance):
    assert [hypothesis.tokens for hypothesis in actual] == [hypothesis.tokens for hypothesis in expected]
    expected_scores = [hypothesis.score for hypothesis in expected]
    assert [hypothesis.score for hypothesis in actual] == pytest.approx(expected_scores, abs=tolerance)


def capture_on_cpu(run_step):
    """Emulate CUDA graph capture: a replay reads and writes only the tensors that existed at capture time."""
    static_outputs = run_step()

    def replay_graph():
        for name, tensor in run_step().items():
            static_outputs[name].copy_(tensor)

    return static_outputs, replay_graph


@cache
def get_captured_step():
    return CudaGraphStep(DecoderStep(get_reference_model(), "de"), capture_on_cpu)


@pytest.fixture(scope="module")
def int8_graphs(tmp_path_factory):
    """The reference model exported like a large pretrained one: with a shortlist and an 8-bit KV cache."""
    directory, model = tmp_path_factory.mktemp("large"), get_reference_model()
    tensors = model.state_dict() | {"shortlist.@de": SHORTLIST}
    write_weights(directory, {name: tensor.numpy() for name, tensor in tensors.items()})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantization, "LARGE_DECODER_THRESHOLD", 1)
        export_seq2seq(directory, model, {}, SHORTLIST)
    component, backend = ModelComponent(directory, directory, {}), OnnxBackend(1)
    component.__dict__["network_config"] = model.config
    encode, step = backend.open_graph(component, "encode"), backend.open_graph(component, "step", "de")
    assert "past_key_steps_0" in step.input_names
    return encode, step


@given(st.integers(0, 99), st.integers(1, 36))
def test_select_top_k_matches_torch_topk(seed, k):
    logits = torch.randn(2, 3, 4160, generator=torch.Generator().manual_seed(seed))
    values, token_ids = select_top_k(logits, k)
    assert torch.equal(token_ids.sort().values, logits.topk(k).indices.sort().values)
    assert torch.equal(values, logits.gather(2, token_ids))


@given(SOURCE_BATCHES)
@settings(max_examples=20)
def test_shortlist_step_normalizes_over_shortlist_and_source_tokens(sources):
    model, zeros = get_reference_model(), np.zeros((len(sources), 1), np.int64)
    scores, token_ids = build_decoder_state(build_torch_graphs(model, SHORTLIST), sources).advance(zeros, zeros, 60)
    full_decoder = build_decoder_state(build_torch_graphs(model), sources)
    full_scores, full_token_ids = full_decoder.advance(zeros, zeros, VOCABULARY_SIZE)
    full_scores = np.take_along_axis(full_scores[:, 0], full_token_ids[:, 0].argsort(1), 1)
    for row, source in enumerate(sources):
        is_allowed = np.isin(np.arange(VOCABULARY_SIZE), [*SHORTLIST.tolist(), *source])
        expected = np.where(is_allowed, full_scores[row] - np.logaddexp.reduce(full_scores[row, is_allowed]), -np.inf)
        assert sorted(token_ids[row, 0]) == sorted(np.argsort(-expected)[:60])
        np.testing.assert_allclose(scores[row, 0], expected[token_ids[row, 0]], atol=1e-4)


@given(SOURCE_BATCHES)
@settings(max_examples=20)
def test_int8_scores_match_torch(int8_graphs, sources):
    targets = [source[::-1] for source in sources]
    expected = score_targets(build_torch_graphs(get_reference_model(), SHORTLIST), sources, targets)
    np.testing.assert_allclose(score_targets(int8_graphs, sources, targets), expected, atol=0.08)


@given(SOURCE_BATCHES)
@settings(max_examples=20)
def test_int8_decoding_is_batch_invariant(int8_graphs, sources):
    expected = [find_best_hypotheses(int8_graphs, [source])[0] for source in sources]
    assert_hypotheses_match(find_best_hypotheses(int8_graphs, sources), expected, tolerance=1e-6)


@given(SOURCE_BATCHES, st.integers(1, 4))
@settings(max_examples=20)
def test_chunked_encoding_matches_single_batch(int8_graphs, sources, chunk_size):
    encode, step = int8_graphs

    def encode_in_chunks(**_):
        chunks = map(pad_sequences, batched(sources, chunk_size, strict=False))
        return concatenate_encoder_outputs([encode(ids=ids, mask=mask) for ids, mask in chunks], EOS_ID)

    actual = find_best_hypotheses((encode_in_chunks, step), sources)
    assert_hypotheses_match(actual, find_best_hypotheses(int8_graphs, sources), tolerance=1e-5)


@given(st.integers(0, 999), st.integers(1, 8))
def test_merge_matrix_assigns_each_token_once_and_merges_duplicates_first(seed, merge_count):
    x = torch.randn(2, 17, 32, generator=torch.Generator().manual_seed(seed))
    x[:, 3] = x[:, 10]
    matrix = token_merging.build_merge_matrix(x, merge_count)
    assert matrix.shape == (2, 17, 17 - merge_count) and (matrix.sum(2) == 1).all() and (matrix.sum(1) >= 1).all()
    assert (matrix[:, 0, 0] == 1).all() and (matrix[:, 1:, 0] == 0).all()
    assert matrix[:, 3].equal(matrix[:, 10])


def test_token_merging_is_lossless_for_identical_patches(monkeypatch):
    stack_config = StackConfig(layers=2, width=32, heads=2, hidden=48)
    tower = perturb_weights(
        VisionTransformerTower(TowerConfig(model_type="vit", stack=stack_config, positions=65, patch=2))
    )
    x = torch.randn(2, 33, 32).repeat_interleave(2, dim=1)[:, 1:]
    expected = tower.encode_tokens(x)
    monkeypatch.setattr(token_merging, "MERGE_COUNT_BY_LAYER", {1: 32})
    torch.testing.assert_close(token_merging.TokenMergingTower.encode_tokens(tower, x), expected)


@given(SOURCE_BATCHES)
@settings(max_examples=15)
def test_static_shape_step_matches_dynamic_step(sources):
    encode, step = build_torch_graphs(get_reference_model())
    actual = find_best_hypotheses((encode, TorchGraph(get_captured_step())), sources)
    assert_hypotheses_match(actual, find_best_hypotheses((encode, step), sources), tolerance=1e-4)


@given(SOURCE_BATCHES)
@settings(max_examples=10)
def test_ssru_beam_search_scores_match_whole_sequence_decoding(sources):
    model = build_translator(ssru=True)
    encode, step = build_torch_graphs(model)
    hypotheses = find_best_hypotheses((encode, step), sources)
    for source, hypothesis in zip(sources, hypotheses, strict=True):
        target_ids = [*hypothesis.tokens, EOS_ID][: len(source) + 1]
        inputs = {"ids": torch.tensor([source]), "mask": torch.ones(1, len(source), dtype=torch.bool)}
        lm_head = model.get_lm_head("de")
        states = model(
            inputs, lm_head.pieces(torch.tensor([[model.config.start, *target_ids[:-1]]])), torch.tensor([0])
        )
        expected = lm_head(states)[0].log_softmax(-1)[range(len(target_ids)), target_ids].mean().item()
        assert hypothesis.log_probability == pytest.approx(expected, abs=1e-4)
    static_step = TorchGraph(CudaGraphStep(DecoderStep(model, "de"), capture_on_cpu))
    assert_hypotheses_match(find_best_hypotheses((encode, static_step), sources), hypotheses, tolerance=1e-4)


@pytest.mark.parametrize(("rms_norm", "dtype"), [(False, torch.float16), (True, torch.bfloat16)])
@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_half_precision_scores_match_float32(rms_norm, dtype):
    model, sources = build_translator(rms_norm=rms_norm), [[5, 6, 7], [9]]
    expected = score_targets(build_torch_graphs(model), sources, sources)
    cast_decoder_to_half(model)
    assert model.get_lm_head("de").pieces.table.dtype == dtype
    graphs = TorchGraph(EncoderGraph(model)), TorchGraph(CudaGraphStep(DecoderStep(model, "de"), capture_on_cpu))
    with torch.autocast("cpu", dtype):
        np.testing.assert_allclose(score_targets(graphs, sources, sources), expected, atol=0.1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA GPU")
def test_cuda_graph_scores_match_cpu():
    model, sources = build_translator(), [[5, 6, 7] * 6, [9], [8, 8]]
    expected = score_targets(build_torch_graphs(model), sources, sources)
    cast_decoder_to_half(model.cuda())
    graphs = TorchGraph(EncoderGraph(model)), TorchGraph(CudaGraphStep(DecoderStep(model, "de")))
    np.testing.assert_allclose(score_targets(graphs, sources, sources), expected, atol=0.05)
    assert len(find_best_hypotheses(graphs, sources)) == 3


def test_batches_of_similar_size_replay_the_same_graphs():
    model, capture_graph = get_reference_model(), mock.Mock(wraps=capture_on_cpu)
    graphs = TorchGraph(EncoderGraph(model)), TorchGraph(CudaGraphStep(DecoderStep(model, "de"), capture_graph))
    for sources in ([[5, 6, 7]] * 3, [[5] * 9, [6], [7, 8], [9]]):
        score_targets(graphs, sources, sources)
    assert capture_graph.call_count == 1


def test_calibration_computes_one_range_for_all_lm_heads():
    model = Seq2SeqModel(
        replace(get_reference_model().config, vocabularies=dict.fromkeys(["de", "fr"], VOCABULARY_SIZE))
    )
    x = torch.linspace(-1, 1, 32).expand(2, 3, 32)
    activation_ranges = quantization.calibrate_activation_ranges(
        model, lambda: [model.get_lm_head("de")(x), model.get_lm_head("fr")(x * 1.2)]
    )
    ((minimum, maximum),) = activation_ranges.values()
    assert 1.2 <= maximum == -minimum < 2.4  # covers both inputs, and wastes less than one bit
    export_model = quantization.build_export_model(model, activation_ranges)
    assert export_model.get_lm_head("de").pieces.static_range == activation_ranges["words"]

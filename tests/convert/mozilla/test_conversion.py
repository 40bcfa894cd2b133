"""Mozilla's files, compared with fxtranslate, an independent engine that its authors checked against Marian."""

import struct
from contextlib import suppress
from functools import cache

import fxtranslate
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anytell.convert.mozilla.architectures import ARCHITECTURES, LayerSizes
from anytell.convert.mozilla.conversion import convert_mozilla_model, convert_weights
from anytell.convert.mozilla.formats import parse_lexical_shortlist, parse_marian_model
from anytell.convert.mozilla.smoke_test import read_smoke_sentences
from anytell.errors import ModelError
from anytell.network.torch_backend import TorchBackend
from anytell.runtime.execution.backend import OnnxBackend
from anytell.runtime.generation.alignment import align_tokens
from anytell.runtime.generation.beam_search import SearchOptions
from anytell.runtime.generation.decoder_state import DecoderState
from anytell.runtime.model_directory.components import read_components
from anytell.runtime.translation.translator import Translator
from tests.support.mozilla import (
    build_random_translator,
    compute_target_states,
    encode_source_texts,
    load_sentencepiece,
    load_trained_translator,
    pad_vocabulary,
    serialize_model,
    serialize_translator,
    train_sentencepiece,
    translate_in_float32,
)
from tests.support.training import generate_toy_pairs, train_tiny_model

PAIRS = list(generate_toy_pairs())
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))
SENTENCES = [SOURCES[0], "Red.", "The línea is 😀 here, left."]


@cache
def build_vocabulary(size, *, is_target=False):
    return pad_vocabulary(train_sentencepiece(TARGETS if is_target else SOURCES, 320, byte_fallback=True), size)


@cache
def build_small_translator():
    return build_random_translator(LayerSizes(32, 48, 1, 1, 2), build_vocabulary(320))


def open_translator(files, directory, backend):
    convert_mozilla_model(files, "test", ["en"], "de", directory)
    return Translator(read_components(directory)[0], backend)


def assert_float_outputs_match(translator, sentences):
    """Assert that both engines give the same outputs from the same values in float32, and return them."""
    reference = fxtranslate.Translator(serialize_model(translator, PAIRS[:1], as_float32=True), *translator[1:])
    pieces = translate_in_float32(serialize_translator(translator, PAIRS[:1]), sentences)
    outputs = ["".join(row).replace("▁", " ").strip() for row in pieces]
    assert outputs == [reference.translate(sentence).strip() for sentence in sentences]
    return outputs


@pytest.mark.parametrize(("architecture", "is_split"), [("tiny", False), ("base-memory", True), ("base", False)])
def test_random_model_matches_fxtranslate_in_float32(architecture, is_split):
    target_vocabulary = build_vocabulary(512, is_target=True) if is_split else None
    translator = build_random_translator(ARCHITECTURES[architecture], build_vocabulary(1024), target_vocabulary)
    assert len(set(assert_float_outputs_match(translator, SENTENCES))) == len(SENTENCES)


def test_trained_model_matches_fxtranslate_in_float32(toy_data_directory, tmp_path, isolated_cache, monkeypatch):
    monkeypatch.setattr("anytell.training.seq2seq.model.export_seq2seq", lambda *_, **__: None)  # slow, and unused here
    options = {"source": "en", "to": "de", "tower": None, "encoder_layers": 1, "marked": 0, "lexicon": False}
    options |= {"architecture": "mozilla", "subwords": "wordpiece", "steps": 120, "learning_rate": 0.01}
    train_tiny_model("translate", tmp_path, data=toy_data_directory / "pairs.en-de.tsv", **options)
    outputs = assert_float_outputs_match(load_trained_translator(tmp_path, 128), SOURCES)
    assert np.mean(np.equal(outputs, TARGETS)) > 0.9


@pytest.mark.parametrize(("architecture", "size"), [("tiny", 16000), ("base-memory", 64000), ("base", 32000)], ids=str)
def test_int8_template_agrees_with_the_float_network(architecture, size, tmp_path):
    random_translator = build_random_translator(ARCHITECTURES[architecture], build_vocabulary(size))
    translator = open_translator(serialize_translator(random_translator, PAIRS[:4]), tmp_path, OnnxBackend(1))
    vocabulary = translator.get_vocabulary("all")
    source_ids, target_ids = (np.array([vocabulary.encode(text).ids]) for text in PAIRS[0])
    encoder_outputs = translator.get_graph("encode")(ids=source_ids, mask=source_ids >= 0) | {"voice": np.zeros(1, int)}
    decoder_state = DecoderState(translator.get_graph("step", "de"), encoder_outputs)
    states, _ = compute_target_states(
        random_translator, encode_source_texts(random_translator, SOURCES[:1]), TARGETS[:1]
    )
    logits = random_translator.network.get_lm_head("de")(states).detach()
    log_normalizers = logits[:, translator.component.weights["shortlist.@de"].clip(max=size - 1)].logsumexp(1)
    expected = logits[range(len(logits)), target_ids[0]] - log_normalizers
    np.testing.assert_allclose(decoder_state.score_targets(target_ids)[0], expected, atol=0.3)


@pytest.fixture(scope="module")
def fitted_translator(get_fitted_files, tmp_path_factory):
    return open_translator(get_fitted_files("en", "de"), tmp_path_factory.mktemp("fitted"), OnnxBackend(1))


@pytest.mark.parametrize("beams", [1, 3])
def test_int8_outputs_match_fxtranslate_and_torch(fitted_translator, get_fitted_files, beams):
    sentences, reference = read_smoke_sentences()["en"][0], fxtranslate.Translator(*get_fitted_files("en", "de")[:3])
    expected = [reference.translate(sentence) for sentence in sentences]
    for translator in fitted_translator, Translator(fitted_translator.component, TorchBackend("torch", 1)):
        results = translator.translate_sentences(sentences, "de", SearchOptions(beams=beams))
        assert [result.text for result in results] == expected == read_smoke_sentences()["de"][0]


def test_alignment_is_the_first_head_of_the_last_cross_attention(fitted_translator):
    source, target = read_smoke_sentences()["en"][0][0], read_smoke_sentences()["de"][0][0]
    torch_translator = Translator(fitted_translator.component, TorchBackend("torch", 1))
    torch_translator.get_graph("encode")
    (network,), scores = torch_translator.backend.networks.values(), []

    def record_scores(attention, inputs):
        x, _, (keys, _) = inputs
        scores.append((attention.split_heads(attention.query(x)) @ keys.mT)[0, 0, 0, :-1])

    with network.decoder.layers[-1].cross.register_forward_pre_hook(record_scores):
        (alignment,) = align_tokens(torch_translator, [(source, target)], "de")
    offsets = fitted_translator.get_vocabulary("source").encode(source).offsets
    for (source_range, _), row in zip(alignment, scores[:-1], strict=True):
        assert source[slice(*offsets[row.argmax()])].strip() in (source[slice(*source_range)], "")
    int8_alignment, *others = align_tokens(fitted_translator, [(source, target), ("", ""), (source * 50, target)], "de")
    assert others == [[], []]
    assert np.mean([first == second for first, second in zip(int8_alignment, alignment, strict=True)]) > 0.8


def test_lexicon_adds_rare_tokens_only_for_sentences_with_their_source_token(tmp_path):
    random_translator = build_random_translator(ARCHITECTURES["tiny"], build_vocabulary(32000))
    vocabulary = load_sentencepiece(random_translator.source_vocabulary)
    random_translator.network.get_lm_head("de").bias.data[31999] = 30
    files = serialize_translator(random_translator, PAIRS[:4])
    translator, options = open_translator(files, tmp_path, OnnxBackend(1)), SearchOptions(beams=1, max_tokens=2)
    rare_word = vocabulary.decode([31999])
    sentences = [f"The {rare_word}", SOURCES[0]]
    results = translator.translate_sentences(sentences, "de", options)
    assert [rare_word in result.text for result in results] == [True, False]
    for sentence, result in zip(sentences, results, strict=True):
        (single_result,) = translator.translate_sentences([sentence], "de", options)
        assert (single_result.text, single_result.confidence) == (result.text, pytest.approx(result.confidence))


@pytest.mark.parametrize(
    ("option", "value"),
    [("dec-cell", "gru"), ("transformer-preprocess", "n"), ("transformer-ffn-activation", "swish"), ("dim-emb", "x")],
)
def test_unsupported_option_is_named(option, value):
    model = parse_marian_model(serialize_model(build_small_translator(), PAIRS[:1], options={option: value}))
    with pytest.raises(ValueError, match=f"{option}='{value}', expected"):
        convert_weights(model, 320, 320, "de")


def test_files_of_different_models_are_rejected(tmp_path):
    files = serialize_translator(build_small_translator(), PAIRS)
    other_shortlist = files.shortlist[:32] + struct.pack("<Q", 101) + files.shortlist[40:]
    for replacement, message in [
        ({"source_vocabulary": build_vocabulary(512)}, "has 512 pieces, expected the 320 rows of Wemb"),
        ({"shortlist": other_shortlist}, "has 100 source tokens, expected 320"),
        ({"shortlist": files.shortlist[:-4] + struct.pack("<I", 320)}, "target token 320, expected less than 320"),
        ({"shortlist": files.model}, "magic number"),
        ({"model": files.model[:-300]}, "truncated"),
        ({"model": serialize_model(build_small_translator(), PAIRS, as_float32=True)}, "no valid int8 matrix Wemb"),
    ]:
        with pytest.raises(ModelError, match=f"cannot convert test: .*{message}"):
            convert_mozilla_model(files._replace(**replacement), "test", ["en"], "de", tmp_path)


@cache
def build_small_files():
    return serialize_translator(build_small_translator(), PAIRS)


@given(st.integers(0, 4500), st.binary(min_size=1, max_size=8))
@settings(max_examples=150)
def test_corrupt_header_raises_only_value_error(offset, content):
    files = build_small_files()
    model, shortlist = (
        data[:offset] + content + data[offset + len(content) :] for data in (files.model, files.shortlist)
    )
    with suppress(ValueError):
        assert convert_weights(parse_marian_model(model), 320, 320, "de")[0].decoder.ssru
    with suppress(ValueError):
        assert parse_lexical_shortlist(shortlist, 320, 320).target_ids.max() < 320

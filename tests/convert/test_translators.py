"""Converted Marian and T5 translators, compared with their transformers implementations."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import sentencepiece
import torch
import transformers

import anytell
from anytell import loading
from anytell.convert import conversion_cache
from anytell.convert.templates import pad_tensors
from anytell.convert.translators import read_translator
from anytell.errors import ModelError, UsageError
from anytell.network.seq2seq import Seq2SeqModel
from anytell.network.towers import load_tensors
from anytell.runtime.generation.decoder_state import DecoderState
from anytell.runtime.vocabulary.tokenization import decode_target, encode_sources, pad_sequences
from tests.support.checkpoints import write_marian_checkpoint, write_t5_checkpoint

pytestmark = [pytest.mark.usefixtures("isolated_cache"), pytest.mark.filterwarnings("ignore:Recommended")]
SENTENCES = ["The box is red left.", "The  ﬁne ball, 7 Ωs!", "line " * 12 + "box"]
TARGET_TEXT = "Der Ball ist links grün. " * 4 + "Der"
BLOCK_TORCH = "import sys; sys.modules.update(torch=None, transformers=None, onnx=None, onnxscript=None)"


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pretrained")
    return {
        "marian": write_marian_checkpoint(directory / "marian", "en", "de"),
        "t5": write_t5_checkpoint(directory / "t5"),
    }


@torch.no_grad()
def compute_reference_scores(directory, target_tokenizer):
    """Return the log-probabilities of TARGET_TEXT in transformers, over the tokens of `target_tokenizer`."""
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(directory)
    if model.config.model_type == "marian":
        tokenizer = transformers.MarianTokenizer.from_pretrained(directory)
        source_ids, (target_ids,) = tokenizer(SENTENCES).input_ids, tokenizer(text_target=[TARGET_TEXT]).input_ids
        allowed_ids = tokenizer.convert_tokens_to_ids(list(target_tokenizer.get_vocab()))
    else:
        sp_model = sentencepiece.SentencePieceProcessor(str(directory / "spiece.model"), add_eos=True)
        source_ids, target_ids, allowed_ids = sp_model.encode(SENTENCES), sp_model.encode(TARGET_TEXT), slice(None)
    bias, labels = torch.full([model.config.vocab_size], -1e4), torch.tensor([target_ids] * len(SENTENCES))
    bias[allowed_ids] = 0
    bias[model.config.pad_token_id] = -1e4
    logits = model(*map(torch.from_numpy, pad_sequences(source_ids)), labels=labels).logits + bias
    return logits.log_softmax(-1).gather(2, labels[..., None])[..., 0].numpy()


def assert_int8_scores_match(directory, tolerance):
    (engine,) = anytell.load(directory)._engines
    vocabulary, config = engine.get_vocabulary("all"), engine.component.network_config
    ids, mask = pad_sequences(encode_sources(engine.get_source_tokenizer(), SENTENCES))
    target_ids = vocabulary.encode(TARGET_TEXT).ids
    assert decode_target(vocabulary, target_ids[:-1]) == TARGET_TEXT
    encoder_outputs = engine.get_graph("encode")(ids=ids, mask=mask) | {"voice": np.zeros(3, int)}
    decoder = DecoderState(engine.get_graph("step", "de"), encoder_outputs, config.start, config.end)
    scores = decoder.score_targets(np.array([target_ids] * 3))
    np.testing.assert_allclose(scores, compute_reference_scores(directory, vocabulary), atol=tolerance)


def run_without_torch(*arguments, setup="pass"):
    script = f"{BLOCK_TORCH}; {setup}; from anytell.apps.cli import main; sys.exit(main())"
    return subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize("model_type", ["marian", "t5"])
def test_float32_scores_match_transformers(checkpoints, model_type):
    translator = read_translator(checkpoints[model_type], model_type)
    model = Seq2SeqModel(translator.config).eval().requires_grad_(False)
    load_tensors(model, pad_tensors(translator.config, translator.tensors))
    model.requires_grad_(False)
    ids, mask = map(torch.from_numpy, pad_sequences(encode_sources(translator.source_tokenizer, SENTENCES)))
    labels = torch.tensor([translator.target_tokenizer.encode(TARGET_TEXT).ids] * 3)
    decoder_ids, lm_head = labels.roll(1, 1).index_fill(1, torch.tensor(0), model.config.start), model.get_lm_head("de")
    logits = lm_head(model({"ids": ids, "mask": mask}, lm_head.pieces(decoder_ids), torch.zeros(3, dtype=torch.int64)))
    scores = logits.log_softmax(-1).gather(2, labels[..., None])[..., 0]
    expected = compute_reference_scores(checkpoints[model_type], translator.target_tokenizer)
    np.testing.assert_allclose(scores, expected, atol=2e-3)


def test_nonstandard_architecture_converts_only_with_torch(checkpoints):
    process = run_without_torch("translate", "box", "--to", "de", "--model", checkpoints["t5"])
    assert process.returncode == 2 and "requires the train extra" in process.stderr
    assert_int8_scores_match(checkpoints["t5"], 0.2)


def test_opus_mt_base_converts_without_torch_and_matches_transformers(tmp_path):
    sizes = {
        f"{stack_name}_{key}": size
        for stack_name in ("encoder", "decoder")
        for key, size in (("layers", 6), ("attention_heads", 8), ("ffn_dim", 2048))
    }
    directory = write_marian_checkpoint(tmp_path / "base", "en", "de", d_model=512, **sizes)
    process = run_without_torch("translate", "box", "--from", "en", "--to", "de", "--model", directory, "--beams", 1)
    assert process.returncode == 0 and "converting" in process.stderr, process.stderr
    assert_int8_scores_match(directory, 0.1)


def test_conversion_is_repeated_for_a_new_revision_or_exporter(checkpoints, tmp_path, monkeypatch):
    directory, conversions = shutil.copytree(checkpoints["marian"], tmp_path / "model"), []

    def convert_checkpoint(_checkpoint_directory, _model_name, output_directory):
        conversions.append(output_directory)
        (output_directory / "config.json").write_text('{"format": 1}')

    def count_conversions_after_load():
        loading.load_components(directory)
        return len(conversions)

    monkeypatch.setitem(loading.CONVERTERS, "marian", conversion_cache.Converter(convert_checkpoint))
    assert [count_conversions_after_load(), count_conversions_after_load()] == [1, 1]
    (directory / "README.md").write_text("license: mit")
    assert count_conversions_after_load() == 2
    monkeypatch.setattr(conversion_cache, "get_exporter_version", lambda: "next")
    assert [count_conversions_after_load(), count_conversions_after_load()] == [3, 3]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"feed_forward_proj": "gated-gelu"}, "feed_forward_proj='gated-gelu'"),
        ({"task_specific_params": None}, "exactly one source language"),
        ({"num_layers": 3}, "lacks the tensor"),
        ({"model_type": "bart"}, "model_type 'bart'"),
    ],
)
def test_unsupported_checkpoint_is_refused_with_its_cause(checkpoints, tmp_path, overrides, message):
    config_path = shutil.copytree(checkpoints["t5"], tmp_path / "model") / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | overrides))
    with pytest.raises((ModelError, UsageError), match=message):
        anytell.load(config_path.parent)


def test_target_tag_is_one_source_token(tmp_path):
    directory = write_marian_checkpoint(tmp_path / "model", "zle", "mul", tags=[">>deu<<", ">>mar<<"])
    translator, reference = read_translator(directory, "model"), transformers.MarianTokenizer.from_pretrained(directory)
    assert (translator.source_languages, translator.prompts) == (["be", "ru", "uk"], {"de": ">>deu<<", "mr": ">>mar<<"})
    text = translator.prompts["mr"] + SENTENCES[0]
    assert translator.source_tokenizer.encode(text).tokens == [*reference.tokenize(text), "</s>"]


def test_t5_small_converts_without_torch_and_reopens_without_the_hub():
    arguments = ("translate", "The house is wonderful.", "--from", "en", "--to", "de", "--model", "google-t5/t5-small")
    process = run_without_torch(*arguments)
    if "cannot fetch" in process.stderr or "excludes hub" in process.stderr:
        pytest.skip("the hub is unavailable")
    assert process.stdout == "Das Haus ist wunderbar.\n", process.stderr
    process = run_without_torch(*arguments, setup="sys.modules.update(huggingface_hub=None, filelock=None)")
    assert (process.stdout, process.stderr) == ("Das Haus ist wunderbar.\n", "")

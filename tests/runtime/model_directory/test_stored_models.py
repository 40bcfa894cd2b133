"""Backward compatibility with format 1 model directories and checkpoints.

`tests/format-1/` was written by releases up to 0.4.0, and must not be regenerated with later code. `results.json` and
`outputs.json` record the outputs of those releases.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import anytell
from anytell.evaluation.perplexity import load_scorers
from anytell.training.recipes import RECIPES
from anytell.training.recipes.masking.task import load_masked_vision
from anytell.training.run import run_recipe
from tests.support.training import generate_toy_pairs

FORMAT_1_DIRECTORY = Path(__file__).parents[2] / "format-1"
EXPECTED_RESULTS = json.loads((FORMAT_1_DIRECTORY / "results.json").read_bytes())
EXPECTED_OUTPUTS = json.loads((FORMAT_1_DIRECTORY / "outputs.json").read_bytes())
ENGLISH = [english for english, _ in generate_toy_pairs()]
SAMPLE_INDICES = (0, 13, 26, 39)  # one toy example of each color
SAMPLE_TEXTS = [ENGLISH[index] for index in SAMPLE_INDICES]
TOLERANCE = 0.01  # int8 kernels differ slightly between CPUs

on_both_backends = pytest.mark.parametrize("device", ["cpu", "torch"])


def assert_results_match(results, expected, attribute="text"):
    """Compare the `attribute` and the confidence of each result with the pairs in `expected`."""
    expected_values, expected_confidences = zip(*expected, strict=True)
    assert tuple(getattr(result, attribute) for result in results) == expected_values
    assert [result.confidence for result in results] == pytest.approx(expected_confidences, abs=TOLERANCE)


def load_stored_model(name, device):
    return anytell.load(FORMAT_1_DIRECTORY / name, device=device)


def resume_stored_run(name, output_directory):
    """Resume an interrupted run in `output_directory`, and assert that it finishes as it did in release 0.4.0."""
    expected, stored_directory = EXPECTED_OUTPUTS[name], FORMAT_1_DIRECTORY / name
    shutil.copytree(stored_directory, output_directory)
    (output_directory / "metrics.jsonl").unlink()  # so that the log lists only the new steps
    run_recipe(RECIPES[expected["recipe"]].parse(expected["options"]), output_directory)

    records = [json.loads(line) for line in (output_directory / "metrics.jsonl").read_text().splitlines()]
    assert records[0]["step"] > expected["interrupted_at_step"]
    assert records[-1]["step"] == expected["options"]["steps"]
    assert records[-1]["validation"] == pytest.approx(expected["final_validation_loss"], abs=TOLERANCE)
    stored_state = load_file(stored_directory / "checkpoints/last.safetensors")
    final_state = load_file(output_directory / "checkpoints/last.safetensors")
    assert final_state.keys() == stored_state.keys()
    weight_names = [key for key in stored_state if key.startswith("network/") and key.endswith(".weight")]
    assert weight_names and not any(np.array_equal(final_state[key], stored_state[key]) for key in weight_names)


@pytest.fixture
def sample_images(toy_data_directory):
    return [toy_data_directory / "images" / f"{index}.png" for index in SAMPLE_INDICES]


@pytest.fixture
def working_directory(toy_data_directory, tmp_path, monkeypatch):
    """A current directory with the training data at the relative paths that the stored runs recorded."""
    shutil.copytree(toy_data_directory, tmp_path / "toy")
    labeled_rows = "".join(f"{text}\t{text.split()[3]}\n" for text in ENGLISH)
    (tmp_path / "colors.en.tsv").write_text(f"text\tlabel\n{labeled_rows}")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@on_both_backends
def test_translator_reproduces_recorded_outputs(device):
    expected = EXPECTED_RESULTS["translations"]
    assert_results_match(load_stored_model("translator", device).translate(list(expected), "de"), expected.values())


@on_both_backends
def test_captioner_reproduces_recorded_outputs(device, isolated_cache):
    model, expected = load_stored_model("captioner", device), EXPECTED_RESULTS["captions"]
    features = model.sights(model.embed(list(expected)))
    assert_results_match(model.describe(features), expected.values())
    correct, incorrect = model.explain(features[:1] * 2, ["The box is red left.", "The box is blue left."])
    assert incorrect.loss_gaps[3] < 0 < correct.loss_gaps[3]


@on_both_backends
def test_token_classifier_reproduces_recorded_outputs(device):
    labels = load_stored_model("token-classifier", device).classify(texts=[(ENGLISH[0], text) for text in SAMPLE_TEXTS])
    assert_results_match(labels, EXPECTED_OUTPUTS["token-classifier"][device], "label")


@on_both_backends
def test_vector_classifier_reproduces_recorded_outputs(device):
    labels = load_stored_model("vector-classifier", device).classify(texts=SAMPLE_TEXTS)
    assert_results_match(labels, EXPECTED_OUTPUTS["vector-classifier"][device], "label")


@on_both_backends
def test_bilstm_tower_reproduces_recorded_outputs(device):
    embeddings = load_stored_model("bilstm", device).embed(["de001 de002 de003", "de003 de002 de001", "en004"])
    np.testing.assert_allclose(embeddings, EXPECTED_OUTPUTS["bilstm"][device], atol=TOLERANCE)


@on_both_backends
def test_bridge_reproduces_recorded_outputs(device, sample_images):
    embeddings = load_stored_model("bridge", device).embed(images=sample_images)
    np.testing.assert_allclose(embeddings, EXPECTED_OUTPUTS["bridge"][device], atol=TOLERANCE)


@on_both_backends
def test_xlm_reproduces_recorded_outputs(device):
    expected = EXPECTED_OUTPUTS["xlm"][device]
    scorer = load_scorers([str(FORMAT_1_DIRECTORY / "xlm")], device)["en"]
    bits_per_character = scorer.compute_bits_per_character(SAMPLE_TEXTS, "en")
    np.testing.assert_allclose(bits_per_character, expected["bits_per_character"], atol=TOLERANCE)
    embeddings = load_stored_model("xlm", device).embed(SAMPLE_TEXTS)
    np.testing.assert_allclose(embeddings, expected["embeddings"], atol=TOLERANCE)


@torch.no_grad()
def test_masked_vision_model_reproduces_recorded_outputs(isolated_cache):
    expected = EXPECTED_OUTPUTS["masked-vision"]
    network, _ = load_masked_vision(str(FORMAT_1_DIRECTORY / "masked-vision"), torch.device("cpu"))
    grid = torch.arange(2 * 16 * 16.0).sin().reshape(2, 16, 16)
    np.testing.assert_allclose(network.embed_images(grid), expected["image_embeddings"], atol=1e-3)
    token_ids = network.encode_words(["a", "black", "ball", "on", "red", "."])
    np.testing.assert_allclose(network.embed_captions([token_ids]), expected["caption_embeddings"], atol=1e-3)


@on_both_backends
def test_grid_captioner_reproduces_recorded_outputs(device, sample_images):
    results = load_stored_model("grid-captioner", device).caption(sample_images)
    assert_results_match(results, EXPECTED_OUTPUTS["grid-captioner"][device])


@on_both_backends
def test_save_pretrained_checkpoint_reproduces_recorded_outputs(device, isolated_cache):
    results = load_stored_model("save-pretrained", device).translate(SAMPLE_TEXTS, "de")
    assert_results_match(results, EXPECTED_OUTPUTS["save-pretrained"][device])


def test_translator_loads_without_training_dependencies():
    program = f"""
import sys
sys.modules.update(torch=None, onnx=None, onnx_ir=None, transformers=None)
import anytell
print(anytell.load({str(FORMAT_1_DIRECTORY / "translator")!r}).translate("The box is red left.", "de"))"""
    assert b"Der Kasten ist links rot." in subprocess.check_output([sys.executable, "-c", program])


def test_finished_run_exports_without_training_steps(working_directory, isolated_cache):
    shutil.copytree(FORMAT_1_DIRECTORY / "translator/checkpoints", working_directory / "run/checkpoints")
    options = json.loads((FORMAT_1_DIRECTORY / "translator/config.json").read_bytes())["options"]
    model = anytell.load(run_recipe(RECIPES["translate"].parse(options), "run"))
    expected = EXPECTED_RESULTS["translations"]
    assert_results_match(model.translate(list(expected), "de"), expected.values())
    assert not (working_directory / "run/metrics.jsonl").exists()


def test_interrupted_translator_run_resumes(working_directory, isolated_cache):
    resume_stored_run("interrupted-translator", working_directory / "run")
    assert anytell.load("run").translate(ENGLISH[0], "de")[0].text.startswith("Der ")


def test_interrupted_run_that_extends_default_model_resumes(working_directory):
    resume_stored_run("interrupted-extends-default", working_directory / "run")
    labels = anytell.load("run").classify(texts=SAMPLE_TEXTS)
    assert [label.label for label in labels] == ["red", "green", "blue", "yellow"]

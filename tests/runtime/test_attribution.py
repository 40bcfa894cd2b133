"""Word-level attribution: batching, baseline features, directory input and `anytell evaluate explain`."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

import anytell
from anytell.apps.cli import main
from anytell.errors import UsageError
from anytell.network.seq2seq import Seq2SeqModel
from anytell.runtime.attribution import BASELINE_COUNT, read_baseline_features
from anytell.runtime.model_directory.components import ModelComponent
from anytell.runtime.model_directory.config import Seq2SeqConfig, StackConfig
from anytell.runtime.model_directory.weights import write_weights
from anytell.training.seq2seq.model import record_baseline_features

CAPTIONS = {
    "chelsea": "A cat looks at the camera.",
    "coffee": "A cup of coffee with a spoon on a plate.",
    "astronaut": "A smiling woman in an orange suit.",
}


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    for name, caption in CAPTIONS.items():
        Image.fromarray(getattr(data, name)()).save(directory / f"{name}.jpg")
        (directory / f"{name}.txt").write_text(caption)
    return directory


def test_explain_is_batch_invariant(image_directory):
    model = anytell.load("zero-shot")
    cat_features, cup_features = model.look([image_directory / "chelsea.jpg", image_directory / "coffee.jpg"])
    image_features = [cat_features, replace(cat_features, is_video=True), cup_features, cup_features]
    captions = [CAPTIONS["chelsea"]] * 3 + [CAPTIONS["coffee"]]
    batch_results = model.explain(image_features, captions)
    for features, caption, result in zip(image_features, captions, batch_results, strict=True):
        assert result.loss_gaps == pytest.approx(model.explain([features], [caption])[0].loss_gaps, abs=1e-4)
    assert batch_results[0].words[np.argmax(batch_results[0].loss_gaps)] == "cat"
    assert batch_results[2].loss_gaps[1] < 0
    with pytest.raises(UsageError, match="one caption per image"):
        model.explain(image_features, captions[:1])


def test_fit_of_bridged_image_separates_matching_from_unrelated_caption(image_directory):
    model = anytell.load("zero-shot")
    (cat_features,) = model.look(image_directory / "chelsea.jpg", vision="dinov2")
    image_features = [cat_features, cat_features, replace(cat_features, grid=None)]
    captions = [CAPTIONS["chelsea"], CAPTIONS["coffee"], CAPTIONS["chelsea"]]
    matched, mismatched, embedding_only = model.explain(image_features, captions)
    assert matched.fit > 0 > mismatched.fit
    assert embedding_only.loss_gaps == pytest.approx(matched.loss_gaps, abs=1e-4)
    assert embedding_only.fit == pytest.approx(np.mean(matched.loss_gaps), abs=1e-4) != matched.fit


def test_baseline_features_are_cluster_means_of_training_images(tmp_path):
    stack_config = StackConfig(layers=0, width=8, heads=1)
    fields = {"inputs": {"vector": 4, "grid": 3}, "vocabularies": {"en": 8}, "voices": ["en"]}
    network = Seq2SeqModel(Seq2SeqConfig(encoder=stack_config, decoder=stack_config, **fields))
    cluster_ids = torch.arange(2 * BASELINE_COUNT) // BASELINE_COUNT  # two clusters with distinct vectors and grids
    with record_baseline_features(network, tmp_path):
        network.encode(
            {"vector": torch.eye(4)[cluster_ids], "grid": torch.eye(3)[cluster_ids, None].expand(-1, 16, -1)}
        )
    write_weights(tmp_path, {"spaces.@en.axis": np.eye(4, dtype=np.float32)[3]})
    network_config = fields | {"encoder": vars(stack_config), "decoder": vars(stack_config)}
    baselines = read_baseline_features(ModelComponent(tmp_path, tmp_path, {"network": network_config}), "en")
    assert np.allclose(baselines["grid"], np.eye(3)[:2, None].repeat(16, 1))
    assert np.allclose(baselines["vector"], np.array([[1, 0, 0, 2], [0, 1, 0, 2]]) / 5**0.5)


def test_explain_command_continues_after_invalid_inputs(image_directory, tmp_path, capsys):
    (tmp_path / "cat.jpg").write_bytes((image_directory / "chelsea.jpg").read_bytes())
    (tmp_path / "cat.txt").write_text("A cat looks at the camera.\n???\nA man\trides a \x1b[2Jmotorcycle.\n")
    (tmp_path / "corrupt.jpg").write_text("not an image")
    (tmp_path / "corrupt.txt").write_text("A dog.")
    assert main(["explain", str(tmp_path), "--model", "zero-shot"]) == 1
    stdout, stderr = capsys.readouterr()
    printed_captions = [line.split("\t")[2] for line in stdout.splitlines()]
    assert printed_captions == [r"A man\trides a \x1b[2Jmotorcycle.", CAPTIONS["chelsea"]]
    assert "corrupt.jpg" in stderr and "has no words" in stderr


def test_evaluate_explain_separates_matched_from_mismatched_captions(image_directory, capsys):
    arguments = ["evaluate", "explain", "--data", str(image_directory), "--model", "zero-shot"]
    assert main([*arguments, "--format", "jsonl"]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert metrics["captions"] == 3 and 0.8 < metrics["AUROC"] <= 1
    assert metrics["own above 0"] > metrics["other above 0"]
    assert main([*arguments, "--limit", "1"]) == 1
    assert "two images" in capsys.readouterr().err

"""Tests of `masked-vision`, its evaluation and `compare-masking`, on images whose color identifies an animal."""

import csv
import json
import shutil

import pytest
import torch
from PIL import Image

from anytell.apps.cli import main
from anytell.errors import UsageError
from anytell.evaluation.masking import format_csv
from anytell.network.masked_vision import MaskedVisionModel
from anytell.runtime.model_directory.config import StackConfig
from anytell.runtime.vocabulary.tokenization import SPECIAL_TOKENS
from anytell.training.recipes.masking.strategy_comparison import StrategyComparison
from tests.support.training import train_tiny_model

pytestmark = pytest.mark.usefixtures("isolated_cache")
ANIMAL_COLORS = {"dog": "red", "cat": "green", "horse": "blue", "bird": "yellow", "cow": "white", "pig": "purple"}
ANIMAL_COLORS |= {"duck": "cyan", "goat": "black", "frog": "orange", "lion": "gray"}
CAPTION_TEMPLATES = ("A photo of a {}.", "The small {} sleeps.", "=1 {} on a hill")
FAST_OPTIONS = {"batch_tokens": 256, "learning_rate": 0.02, "layers": 1}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """A directory with one solid-color image per animal, captions.tsv, and the object and attribute lexicons."""
    directory = tmp_path_factory.mktemp("animals")
    rows = ["image\tlang\tcaption"]
    for animal, color in ANIMAL_COLORS.items():
        Image.new("RGB", (32, 32), color).save(directory / f"{animal}.png")
        rows += [f"{animal}.png\ten\t{template.format(animal)}" for template in CAPTION_TEMPLATES]
    (directory / "captions.tsv").write_text("\n".join(rows))
    (directory / "objects.txt").write_text("\n".join(ANIMAL_COLORS))
    (directory / "attributes.txt").write_text("small")
    return directory


@pytest.fixture(scope="module")
def model_directory(data_directory, tower_directory):
    options = {"data": data_directory / "captions.tsv", "val": data_directory / "captions.tsv"}
    options |= {"lexicons": data_directory, "vision": tower_directory / "picture", "steps": 120}
    run_directory = train_tiny_model("masked-vision", data_directory / "run", **options, **FAST_OPTIONS)
    return shutil.copytree(run_directory, data_directory / "model", ignore=shutil.ignore_patterns("checkpoints"))


def run_evaluation(data_directory, model, *arguments):
    """Run `anytell evaluate masking` and return its exit code."""
    required_arguments = ["--data", data_directory / "captions.tsv", "--model", model]
    return main(["evaluate", "masking", *map(str, [*required_arguments, *arguments])])


def parse_mean(cell):
    """Return the mean of a "MEAN ± STD" table cell."""
    return float(cell.split("±")[0])


def test_evaluate_masking_reports_image_dependence_of_object_words(data_directory, model_directory, tmp_path, capsys):
    arguments = ["--lexicons", data_directory, "--output", tmp_path / "words.csv", "--format", "jsonl"]
    assert run_evaluation(data_directory, model_directory, *arguments) == 0
    rows = {row["words"]: row for row in map(json.loads, capsys.readouterr().out.splitlines())}
    assert rows["object"]["loss_gap"] > 1
    assert rows["object"]["top-5"] == 100 > rows["object"]["top-5 without"]
    assert rows["attribute"]["count"] == len(ANIMAL_COLORS)
    assert rows["prompt, top 1"]["precision"] >= 90
    assert rows["prompt, top 1, without"]["precision"] == 10
    assert (rows["prompt, top 5"]["precision"], rows["prompt, top 5"]["recall"]) == pytest.approx((20, 100))

    table = list(csv.DictReader((tmp_path / "words.csv").read_text("utf-8").splitlines()))
    assert len(table) == rows["all"]["count"] == 18 * len(ANIMAL_COLORS)
    dog_row = table[4]
    assert (dog_row["masked_token"], dog_row["word_class"]) == ("dog", "object")
    assert dog_row["label_in_top_5_with_img"] == "True"
    assert dog_row["tagged_pos"] == "a/DT photo/NN of/IN a/DT dog/NN ./."
    assert dog_row["image"].endswith("dog.png")
    assert json.loads(dog_row["top_5_preds_token_with_img"])[0] == "dog"
    for difference, minuend, subtrahend in [
        ("loss_gap", "ind_loss_false_img", "ind_loss_with_img"),
        ("conf_gap", "conf_gap_of_label_with_img", "conf_gap_of_label_false_img"),
    ]:
        expected = float(dog_row[minuend]) - float(dog_row[subtrahend])
        assert float(dog_row[difference]) == pytest.approx(expected, abs=1e-3)
    assert (table[11]["sentence"], table[11]["masked_token"]) == ("'=1 dog on a hill.", "'=")
    with Image.open(tmp_path / "words.plot.png") as plot:
        assert plot.format == "PNG"


def test_evaluate_masking_rejects_invalid_arguments_and_preserves_existing_files(
    data_directory, model_directory, tmp_path, capsys
):
    (tmp_path / "words.plot.png").write_text("existing")
    arguments = ["--lexicons", data_directory, "--output", tmp_path / "words.csv"]
    assert run_evaluation(data_directory, model_directory, *arguments) == 1
    assert (tmp_path / "words.plot.png").read_text() == "existing"
    assert run_evaluation(data_directory, model_directory) == 2
    assert "--lexicons" in capsys.readouterr().err
    assert run_evaluation(data_directory, "zero-shot", "--lexicons", data_directory) == 2
    assert "no masked-vision" in capsys.readouterr().err
    assert main(["caption", str(data_directory / "dog.png"), "--model", str(model_directory)]) == 2


def test_format_csv_escapes_formulas_but_not_negative_numbers():
    expected = 'a,b,c,d\n\'-2+3,-0.5000,"[""@x""]",True\n'
    assert format_csv([{"a": "-2+3", "b": -0.5, "c": ["@x"], "d": True}]) == expected


def test_masked_vision_model_ignores_masked_images_and_padding():
    torch.manual_seed(0)
    network = MaskedVisionModel(StackConfig(layers=2, width=16, heads=2, hidden=16), 8, [*SPECIAL_TOKENS, *"abc"])
    token_ids, grids = [[4, 5], [6, 5, 4]], torch.randn(2, 16, 8)
    batch_states = network(token_ids, grids, torch.tensor([False, True]))
    assert torch.allclose(batch_states[0, :2], network(token_ids[:1])[0], atol=1e-5)
    assert torch.allclose(batch_states[1], network(token_ids[1:], grids[1:])[0], atol=1e-5)
    assert not torch.allclose(batch_states[1], network(token_ids[1:])[0], atol=1e-2)


def test_compare_masking_writes_table_and_reuses_finished_runs(data_directory, tower_directory, tmp_path, monkeypatch):
    overrides = FAST_OPTIONS | {"vision": tower_directory / "picture", "width": 32, "hidden": 32, "precision": "fp32"}
    options = {"data": data_directory / "captions.tsv", "test": data_directory / "captions.tsv"}
    options |= {"lexicons": data_directory, "seeds": 2, "shares": "1", "steps": 50, "matching_steps": 8}
    options["encoder"] = [f"{key}={value}" for key, value in overrides.items()]

    def run_comparison(strategies):
        """Return the score cells of masking.md by strategy."""
        output_directory = train_tiny_model("compare-masking", tmp_path, strategies=strategies, **options)
        lines = (output_directory / "masking.md").read_text("utf-8").splitlines()[2:]
        return {cells[2].strip(): cells[3:-1] for cells in (line.split("|") for line in lines)}

    initial_table = run_comparison("objects")
    non_content_percentage, _, prompt_recall, *matching_recalls = map(parse_mean, initial_table["objects"])
    assert non_content_percentage == 0
    assert prompt_recall >= 90
    assert min(matching_recalls) > 80  # chance level is about 50
    assert not initial_table["none"][0].strip()
    assert "±" in initial_table["none"][-1]

    trained_strategies, score_run = [], StrategyComparison.score_run

    def record_run(comparison, fraction, strategy, *args):
        trained_strategies.append(strategy)
        return score_run(comparison, fraction, strategy, *args)

    monkeypatch.setattr(StrategyComparison, "score_run", record_run)
    resumed_table = run_comparison("objects,baseline")
    assert trained_strategies == ["baseline"] * 2
    assert resumed_table["objects"] == initial_table["objects"]
    assert parse_mean(resumed_table["baseline"][0]) > 30
    with pytest.raises(UsageError, match="encoder=steps=5 is not allowed"):
        train_tiny_model("compare-masking", tmp_path / "other", **options | {"encoder": "steps=5"})

"""Tests of the trainer: exact resuming, distributed training and option parsing."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from datetime import datetime

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file

from anytell.apps.cli import configure_logging, main
from anytell.errors import UsageError
from anytell.training import progress, trainer
from anytell.training.recipe_loading import load_recipe
from anytell.training.recipes import RECIPES
from anytell.training.run_directory import lock_run_directory
from anytell.training.seq2seq import model as seq2seq_model
from anytell.training.task import Objective, Task
from anytell.training.weight_interpolation import add_weight_interpolation
from tests.support.training import TINY_OPTIONS, train_tiny_model

BASE_OPTIONS = {"tower": "none", "encoder_layers": 1, "batch_tokens": 100, "accumulate": 2}


@pytest.fixture
def skip_onnx_export(monkeypatch):
    monkeypatch.setattr(seq2seq_model, "export_seq2seq", lambda *_: None)


@pytest.fixture
def base_options(toy_data_directory, skip_onnx_export):
    return BASE_OPTIONS | {"data": toy_data_directory / "pairs.en-de.tsv"}


def read_metrics(run_directory):
    return [json.loads(line) for line in (run_directory / "metrics.jsonl").read_text().splitlines()]


def read_validation_metrics(run_directory):
    return [record | {"time": None} for record in read_metrics(run_directory) if "validation" in record]


def read_checkpoint_step(run_directory):
    with safe_open(run_directory / "checkpoints" / "last.safetensors", "pt") as file:
        return json.loads(file.metadata()["progress"])["step"]


def read_checkpoint(run_directory):
    return load_file(run_directory / "checkpoints" / "last.safetensors")


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_trainer_resumed_run_equals_uninterrupted_run(optimizer, base_options, tmp_path, monkeypatch):
    options = base_options | {"steps": 12, "dropout": 0.2, "optimizer": optimizer}
    options |= {"validations": 4, "patience": 3}
    reference_run = train_tiny_model("translate", tmp_path / "reference", **options)
    original_train_step = trainer.Trainer._train_step

    def interrupt_at_step_5(self, batch_iterators):
        if self.progress.step == 5:
            signal.raise_signal(signal.SIGINT)
        return original_train_step(self, batch_iterators)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.Trainer, "_train_step", interrupt_at_step_5)
        train_tiny_model("translate", tmp_path / "resumed", **options)
    assert read_checkpoint_step(tmp_path / "resumed") == 6
    resumed_run = train_tiny_model("translate", tmp_path / "resumed", **options)
    torch.testing.assert_close(read_checkpoint(resumed_run), read_checkpoint(reference_run), atol=0, rtol=0)
    assert (resumed_run / "model.safetensors").read_bytes() == (reference_run / "model.safetensors").read_bytes()
    assert read_validation_metrics(resumed_run) == read_validation_metrics(reference_run)


def test_trainer_distributed_run_resumes_after_sigkill_and_matches_single_process(base_options, tmp_path):
    options = base_options | {"steps": 40, "checkpoint_minutes": 0, "optimizer": "adamw"}
    single_process_run = train_tiny_model("translate", tmp_path / "single", **options)
    distributed_run = tmp_path / "distributed"
    with socket.socket() as port_socket:
        port_socket.bind(("127.0.0.1", 0))
        port = port_socket.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command += [f"--master-port={port}", "-m", "anytell", "train", "translate", "--output", str(distributed_run)]
    command += [f"{key}={value}" for key, value in (TINY_OPTIONS | options).items()]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "CUDA_VISIBLE_DEVICES": "",
    }
    launcher = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
    while not (distributed_run / "checkpoints" / "last.safetensors").exists():
        assert launcher.poll() is None
        time.sleep(0.01)
    psutil.Process(launcher.pid).children()[-1].send_signal(signal.SIGKILL)
    assert launcher.wait() != 0 and not (distributed_run / "config.json").exists()
    subprocess.run(command, env=environment, check=True)
    expected_loss = read_metrics(single_process_run)[-1]["validation"]
    assert read_metrics(distributed_run)[-1]["validation"] == pytest.approx(expected_loss, rel=1e-3)
    assert (distributed_run / "step.onnx").exists()


def test_keep_epochs_exports_one_model_per_epoch(base_options, tmp_path):
    train_tiny_model("translate", tmp_path, epochs=2, keep_epochs=True, **base_options)
    first_weights, second_weights = (
        (tmp_path / f"epoch-{epoch}" / "model.safetensors").read_bytes() for epoch in (1, 2)
    )
    assert first_weights != second_weights


def test_run_recipe_rejects_directory_with_other_contents(base_options, tmp_path):
    options = base_options | {"steps": 2}
    train_tiny_model("translate", tmp_path / "run", **options)
    with pytest.raises(UsageError, match="seed is 1, expected 0"):
        train_tiny_model("translate", tmp_path / "run", seed=1, **options)
    with pytest.raises(UsageError, match="not a training run"):
        train_tiny_model("translate", tmp_path, **options)


def test_run_recipe_rejects_second_run_in_same_directory(base_options, tmp_path):
    with lock_run_directory(tmp_path / "run"), pytest.raises(UsageError, match="another process is training"):
        train_tiny_model("translate", tmp_path / "run", steps=2, **base_options)
    assert not (tmp_path / "run").exists()


def test_finished_run_is_extended_by_more_epochs_but_not_shortened(base_options, tmp_path):
    initial_step = read_checkpoint_step(train_tiny_model("translate", tmp_path, epochs=1, **base_options))
    assert read_checkpoint_step(train_tiny_model("translate", tmp_path, epochs=2, **base_options)) > initial_step
    steps = [record["step"] for record in read_metrics(tmp_path)]
    assert steps == sorted(steps) and initial_step in steps
    with pytest.raises(UsageError, match=r"epochs is 1\.0, expected 2\.0"):
        train_tiny_model("translate", tmp_path, epochs=1, **base_options)


def test_trainer_logs_metrics_events_and_progress_lines(base_options, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    configure_logging()
    train_tiny_model("translate", tmp_path / "run", steps=12, warmup=0, learning_rate=0.012, **base_options)
    record = next(record for record in read_metrics(tmp_path / "run") if "learning_rate" in record)
    assert (record["step"], record["learning_rate"]) == (10, 0.003)
    assert datetime.fromisoformat(record["time"]).tzinfo
    (event_path,) = (tmp_path / "run" / "logs").glob("events.out.tfevents.*")
    assert b"learning_rate" in event_path.read_bytes()
    line = next(line for line in capsys.readouterr().err.splitlines() if "step 11 of 12" in line)
    assert all(word in line for word in ("training run", "remaining", "translation=", "validation="))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("epochs: 1\nseed: 1\nepochs: 2\n", "line 3: duplicate key 'epochs'"),
        ("batch-tokens: 1\nbatch_tokens: 2\n", "line 2: duplicate key"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(7)), "10,000 values"),
        ("val: &loop [*loop]\n", "not valid YAML"),
    ],
)
def test_load_recipe_rejects_ambiguous_or_oversized_yaml(text, expected_message, tmp_path):
    (tmp_path / "options.yaml").write_text(text)
    with pytest.raises(UsageError, match=expected_message):
        load_recipe("translate", ["data=x"], tmp_path / "options.yaml")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["translate", "data=x", "lerning_rate=1"], "did you mean 'learning_rate'"),
        (["translat", "data=x"], "did you mean 'translate'"),
        (["translate", "data=x", "epochs=many"], "epochs=many"),
        (["translate", "data=x", "heads=5"], "multiple of heads"),
        (["grid-captioner", "data=x", "new_vocabulary=true"], "new_vocabulary=true requires"),
        (["translate"], "missing required option data="),
        (["translate", "pairs.tsv"], "data=pairs.tsv"),
    ],
)
def test_train_command_reports_invalid_option_in_one_line(arguments, expected_message, tmp_path, capsys):
    assert main(["train", *arguments, "--output", str(tmp_path / "run")]) == 2
    (error_line,) = capsys.readouterr().err.splitlines()
    assert expected_message in error_line


@pytest.mark.parametrize("value", ["", "none", "None", "NULL"])
def test_load_recipe_treats_none_spellings_as_unset(value):
    assert load_recipe("translate", ["data=x", f"init={value}"]) == load_recipe("translate", ["data=x"])


@pytest.mark.parametrize("recipe_name", RECIPES)
def test_recipes_command_prints_loadable_yaml(recipe_name, tmp_path, capsys):
    assert main(["recipes", recipe_name]) == 0
    (tmp_path / "recipe.yaml").write_text(capsys.readouterr().out, "utf-8")
    assignments = [f"{key}=no" for key, field in RECIPES[recipe_name].model_fields.items() if field.is_required()]
    assert load_recipe(str(tmp_path / "recipe.yaml"), assignments) == load_recipe(recipe_name, assignments)


@given(st.lists(st.integers(1, 20), min_size=1, max_size=60), st.integers(0, 9))
def test_make_batches_includes_each_example_once(lengths, seed):
    objective = Objective(np.array(lengths), None, np.array(lengths[::-1]))
    batches = objective.make_batches(40, np.random.default_rng(seed))
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))


def test_weight_interpolation_exports_weighted_mean_of_initial_and_trained_weights(tmp_path):
    network = torch.nn.Linear(2, 2)
    initial_weight = network.weight.detach().clone()
    task = add_weight_interpolation(Task(network, [], [], lambda _: {"weight": network.weight.detach().clone()}), 0.25)
    network.weight.data += 4
    torch.testing.assert_close(task.export(tmp_path)["weight"], initial_weight + 3)

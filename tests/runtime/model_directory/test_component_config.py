"""Typed component configs, the completion of format 1 configs, and weight files."""

import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import anytell
from anytell.errors import ModelError
from anytell.runtime.model_directory.component_config import complete_config
from anytell.runtime.model_directory.components import read_config, read_model_type, write_config
from anytell.runtime.model_directory.tower_cache import read_tower_config

FORMAT_1_DIRECTORY = Path(__file__).parents[2] / "format-1"


@pytest.mark.parametrize(
    ("name", "declarations"),
    [
        ("translator", {"model_type": "seq2seq_translator", "multilingual_encoder": False}),
        ("captioner", {"model_type": "seq2seq_captioner"}),
        ("bridge", {"model_type": "image_encoder"}),
        ("bilstm", {"model_type": "text_encoder"}),
        ("token-classifier", {"model_type": "token_classifier"}),
        ("vector-classifier", {"model_type": "vector_classifier"}),
        ("xlm", {"model_type": "language_model", "is_causal": True}),
    ],
)
def test_reader_completes_format_1_config(name, declarations):
    assert declarations.items() <= read_config(FORMAT_1_DIRECTORY / name).items()


def test_stored_declarations_override_derived_ones():
    config = {"kind": "translator", "model_type": "seq2seq_translator", "multilingual_encoder": True}
    assert complete_config(config) == config


def test_float_weights_are_not_declared_if_export_changes_the_weights():
    assert "float_weights" in complete_config({"kind": "translator", "options": {"anchor": 0.0}})
    assert "float_weights" not in complete_config({"kind": "translator", "options": {"anchor": 0.5}})


def test_written_config_declares_model_type_but_is_no_transformers_checkpoint(tmp_path):
    write_config(tmp_path, {"kind": "text"})
    assert json.loads((tmp_path / "config.json").read_bytes())["model_type"] == "text_encoder"
    assert read_model_type(tmp_path) is None


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"kind": "translator"}, "lacks the key 'reads'"),
        ({"kind": "translator", "reads": "en"}, "'reads' must be of type list, got str"),
        ({"kind": "translator", "model_type": "mamba"}, "model_type 'mamba'"),
    ],
)
def test_load_names_invalid_config_key(tmp_path, config, message):
    write_config(tmp_path, config)
    with pytest.raises(ModelError, match=message):
        anytell.load(tmp_path)


def test_read_weights_converts_bfloat16_to_float32(tmp_path):
    save_file({"x": np.array([1.5, -(2.0**100)], ml_dtypes.bfloat16)}, tmp_path / "weights")
    script = (  # a new process, in which nothing has registered the dtype
        "import pathlib; from anytell.runtime.model_directory.weights import read_weights; "
        "x = read_weights(pathlib.Path('weights'))['x']; print(x.dtype, x.tolist())"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.strip() == f"float32 {[1.5, -(2.0**100)]}"


@pytest.mark.parametrize(
    ("name", "model_type"),
    [("bilstm", "bilstm"), ("xlm", "text_transformer"), ("masked-vision", "vit"), ("grid-captioner", "resnet")],
)
def test_reader_completes_format_1_tower_config(name, model_type):
    (directory,) = (FORMAT_1_DIRECTORY / name / "towers").iterdir()
    assert read_tower_config(directory).model_type == model_type

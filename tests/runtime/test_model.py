"""The public API inside another program: its arguments, the host's signal handlers and the host's global state."""

import inspect
import io
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import anytell
from anytell.errors import InputError, UsageError
from anytell.inputs.media import ImageProcessorConfig, read_media
from anytell.runtime.execution import backend
from anytell.runtime.protocols import MediaModel
from anytell.runtime.translation.translator import Translator
from anytell.runtime.vocabulary import tokenization
from tests.support.media_fakes import ColorModel
from tests.support.server import FakeModel
from tests.support.training import generate_toy_pairs

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "format-1"
ENGLISH, GERMAN = next(iter(generate_toy_pairs()))


@pytest.fixture(scope="module")
def model():
    return anytell.load([FORMAT_1_DIRECTORY / "translator", FORMAT_1_DIRECTORY / "grid-captioner"], threads=2)


@pytest.fixture
def image_path(toy_data_directory):
    return toy_data_directory / "images" / "0.png"


@pytest.mark.parametrize(
    ("arguments", "error_class", "message"),
    [
        ({"texts": pd.DataFrame({"text": ["a"]})}, InputError, "texts must be a sequence of str, got DataFrame"),
        ({"texts": {"greeting": "Hello"}}, InputError, "got dict"),
        ({"texts": None}, InputError, "texts must be a sequence of str, got NoneType"),
        ({"texts": b"Hello"}, InputError, "got bytes"),
        ({"texts": pd.Series(["a", np.nan])}, InputError, r"texts\[1\] must be of type str, got nan"),
        ({"texts": ["a", "\udc80"]}, InputError, r"texts\[1\].*surrogate"),
        ({"to": ["de"]}, UsageError, "to must be one language code"),
        ({"source": 1}, UsageError, "source must be one language code"),
        ({"num_beams": 2}, UsageError, "'num_beams'.*beams"),
        ({"beams": "2"}, UsageError, "beams must be an integer"),
        ({"length_penalty": np.nan}, UsageError, "length_penalty must be a finite number"),
        ({"alternatives": -1}, UsageError, "alternatives must be"),
        ({"glossary": ["box"]}, UsageError, "glossary must be a mapping"),
        ({"glossary": {"box": None}}, InputError, r"glossary\['box'\]"),
        ({"glossary": "absent.csv"}, InputError, "absent.csv"),
    ],
)
def test_translate_names_invalid_argument(model, arguments, error_class, message):
    with pytest.raises(error_class, match=message):
        model.translate(**{"texts": ENGLISH, "to": "de"} | arguments)


def test_translate_reads_glossary_path(model, tmp_path):
    (tmp_path / "terms.csv").write_text("en,de\nbox,Truhe\n")
    (result,) = model.translate(np.array(["The box is red left."]), "de", source="en", glossary=tmp_path / "terms.csv")
    assert "Truhe" in result.text


def test_caption_accepts_binary_files_and_arrays_of_paths(model, image_path):
    expected, data = model.caption(image_path), image_path.read_bytes()
    (buffer := io.BytesIO()).write(data)  # its position is at the end, as after Image.save
    with image_path.open("rb") as file:
        for source in (buffer, file, bytearray(data), np.array([str(image_path)]), pd.Series([image_path])):
            assert model.caption(source) == expected
        assert not file.closed


def test_caption_accepts_the_same_open_image_many_times(model, image_path):
    with Image.open(image_path) as image:
        assert model.caption([image] * 8) == model.caption(image_path) * 8


@pytest.mark.parametrize("array", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), np.zeros(8, np.uint8)])
def test_caption_names_index_shape_and_dtype_of_invalid_array(model, image_path, array):
    with pytest.raises(InputError, match=rf"images\[1\].*uint8 array of shape \(height.*got {array.dtype}"):
        model.caption([image_path, array])


def test_caption_reports_closed_image_or_file(model, image_path):
    with Image.open(image_path) as unloaded_image, image_path.open("rb") as file:
        image_of_closed_file = Image.open(file)
    (closed_image := Image.new("RGB", (8, 8))).close()
    for source in (unloaded_image, image_of_closed_file, closed_image, file):
        with pytest.raises(InputError, match="closed"):
            model.caption(source)


def test_caption_files_passes_every_search_option(model, image_path):
    ((_, (result,)),) = anytell.caption_files(model, [str(image_path)], "en", max_tokens=2)
    assert [result] == model.caption(image_path, max_tokens=2) != model.caption(image_path)


def test_requantized_weights_give_the_same_translation(model, monkeypatch):
    monkeypatch.setattr(backend, "_detect_int8_overflow", lambda: True)  # as on x86 without VNNI
    assert anytell.load(FORMAT_1_DIRECTORY / "translator").translate(ENGLISH, "de")[0].text == GERMAN


def test_sentence_over_the_length_limit_is_translated_in_parts(model):
    (engine,) = model._get_engines(Translator)
    sentence = " ".join(["The box is red left"] * 60)
    (result,) = engine.translate_sentences([sentence], "de", engine.resolve_search_options({"beams": 1}))
    assert len(engine.get_source_tokenizer().encode(sentence)) > engine.component.network_config.positions
    assert result.text.count("Der ") > 1


@pytest.mark.parametrize("fake_class", [ColorModel, FakeModel])
def test_fake_models_have_the_signatures_of_the_protocol(model, fake_class):
    assert isinstance(model, MediaModel) and isinstance(fake_class(), MediaModel)
    for name, method in inspect.getmembers(MediaModel, inspect.isfunction):
        if not name.startswith("_"):
            parameter_names = inspect.signature(method).parameters.keys()
            assert parameter_names <= inspect.signature(getattr(anytell.Model, name)).parameters.keys()
            assert parameter_names == inspect.signature(getattr(fake_class, name)).parameters.keys()


def raise_timeout(signal_number, frame):
    del signal_number, frame
    raise TimeoutError


@pytest.mark.parametrize("handler", [raise_timeout, partial(lambda _, number, frame: raise_timeout(0, 0), None)])
@pytest.mark.parametrize(
    ("owner", "attribute", "call"),
    [
        (Image, "open", lambda path: read_media(path, ImageProcessorConfig())),
        (tokenization, "Tokenizer", tokenization.read_tokenizer),
        (backend, "_create_session", lambda path: backend.OnnxGraph(path, {})),
    ],
)
def test_exception_of_signal_handler_propagates(image_path, handler, owner, attribute, call):
    def receive_signal(*_, **__):
        signal.raise_signal(signal.SIGINT)

    backend._detect_int8_overflow()
    previous_handler = signal.signal(signal.SIGINT, handler)
    try:
        replacement = mock.Mock(side_effect=receive_signal, from_file=receive_signal)
        with mock.patch.object(owner, attribute, replacement), pytest.raises(TimeoutError):
            call(image_path)
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def test_reading_inputs_changes_no_global_state():
    script = """
import csv
limit = csv.field_size_limit()
import anytell.inputs.corpora
from anytell.inputs.tables import parse_table
assert len(parse_table('a,b\\n1,' + 'x' * 2 * limit, 'a.csv').rows[1][1]) == 2 * limit
assert csv.field_size_limit() == limit
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_torch_device_keeps_the_host_thread_count():
    with mock.patch("torch.set_num_threads") as set_num_threads:
        anytell.load(FORMAT_1_DIRECTORY / "translator", device="torch")
        set_num_threads.assert_not_called()
        anytell.load(FORMAT_1_DIRECTORY / "translator", device="torch", threads=3)
        set_num_threads.assert_called_once_with(3)

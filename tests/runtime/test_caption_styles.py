"""Tests of the caption styles, with fake neural models and the real OCR models."""

import io
import socket

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import anytell
from anytell.errors import LimitError, UsageError
from anytell.runtime import caption_styles
from anytell.runtime.file_pipeline import caption_files
from anytell.runtime.ocr import recognition
from anytell.runtime.ocr.passages import add_quotes
from anytell.runtime.results import Result
from tests.support.media_fakes import ColorModel

RED_IMAGE, BLUE_IMAGE = (Image.new("RGB", (40, 30), color) for color in ("red", "blue"))


def render_sign(text, size=(320, 200)):
    image = Image.new("RGB", size, "red")
    center = size[0] / 2, size[1] / 2
    ImageDraw.Draw(image).text(center, text, "white", ImageFont.load_default(40), anchor="mm", align="center")
    return image


def generate_texts(model, source, languages=None, **options):
    ((_, results),) = caption_files(model, [source], languages, **options)
    return [result.text for result in results]


@pytest.fixture
def model():
    return ColorModel()


def test_long_style_runs_once_for_all_languages_and_skips_the_tower(model):
    assert generate_texts(model, RED_IMAGE, "en,de", style="long") == ["Red in 1 frames.", "RED IN 1 FRAMES."]
    assert generate_texts(model, [BLUE_IMAGE] * 9, style="long") == ["Blue in 3 frames."]
    assert model.generator.prompts == ["Can you describe this image?", "Can you describe this video?"]
    assert not model.encoded_frame_counts


def test_several_styles_are_ordered_by_style_then_language(model):
    RED_IMAGE.save(stream := io.BytesIO(), "PNG")
    texts = generate_texts(model, stream.getvalue(), "en,de", style=["tags", "short", "long"])
    assert texts == ["red, color", "RED, COLOR", "red", "rot", "Red in 1 frames.", "RED IN 1 FRAMES."]
    assert model.encoded_frame_counts == [1]


def test_question_in_another_language_is_translated_into_english(model):
    for question in ("What color is the car?", "Welche Farbe hat das Auto?"):
        generate_texts(model, RED_IMAGE, question=question)
    assert model.generator.prompts == ["What color is the car?", "WELCHE FARBE HAT DAS AUTO?"]


@pytest.mark.parametrize(
    ("options", "error_class"),
    [
        ({"style": "poem"}, UsageError),
        ({"style": "long", "question": "Why?"}, UsageError),
        ({"style": "long", "languages": "fr"}, UsageError),
        ({"style": "long", "num_beams": 2}, UsageError),
        ({"style": "ocr", "beams": 0}, UsageError),
        ({"question": " "}, UsageError),
        ({"question": "?" * 2001}, LimitError),
    ],
)
def test_invalid_options_are_rejected_before_decoding(model, options, error_class):
    with pytest.raises(error_class):
        caption_files(model, ["missing.jpg"], **options)


def test_sign_is_quoted_unchanged_in_each_language_without_network_access(model, monkeypatch):
    recognition._load_engine.cache_clear()
    monkeypatch.delattr(socket, "socket")
    model.image_kind = "sign"
    assert generate_texts(model, render_sign("No parking\nhere"), "en,de") == [
        "red: “No parking here”.",
        "rot: “No parking here”.",
    ]


def test_photo_is_not_routed_to_ocr(model, monkeypatch):
    monkeypatch.delattr(caption_styles, "read_main_passages")
    assert generate_texts(model, render_sign("Exit")) == ["red"]


def test_ocr_style_keeps_lines_and_translates_paragraphs(model):
    sign = render_sign("No parking\nhere")
    assert generate_texts(model, sign, style="ocr") == ["No parking\nhere"]
    assert generate_texts(model, sign, "de", style="ocr") == ["NO PARKING HERE"]
    frames = [render_sign("Part one"), render_sign("Part one"), render_sign("Part two", (300, 100))]
    assert generate_texts(model, frames, style="ocr") == ["Part one\nPart two"]


def test_ocr_style_invents_no_text(model):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    outcomes = caption_files(model, [noise, Image.new("RGB", (1, 900))], style="ocr")
    assert [(result.text, result.confidence) for _, (result,) in outcomes] == [("", 0.0)] * 2


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        (Result("A chart.", "en", 0.0), Result("A chart: “Sales”, “2024”.", "en", 0.95)),
        (Result("一张图表。", "zh", 0.7), Result("一张图表：“Sales”、“2024”。", "zh", 0.7)),
    ],
)
def test_add_quotes_uses_the_punctuation_of_the_caption(caption, expected):
    assert add_quotes(caption, [Result("Sales", "und", 0.99), Result("2024", "und", 0.95)]) == expected


def test_quote_that_ends_a_sentence_gets_no_second_period():
    assert add_quotes(Result("A screenshot.", "en", 0.9), [Result("Quit?", "en", 1)]).text == "A screenshot: “Quit?”"


def test_default_model_invents_no_scene_from_the_text_of_a_sign():
    sign = Image.new("RGB", (640, 400), "darkgreen")
    ImageDraw.Draw(sign).rounded_rectangle((12, 12, 628, 388), 24, outline="white", width=8)
    ImageDraw.Draw(sign).text((320, 200), "Beware of\nthe dog", "white", anchor="mm", font_size=96)
    subject, _, quote = anytell.load().caption(sign)[0].text.partition(": ")
    assert "dog" not in subject and quote == "“Beware of the dog”."

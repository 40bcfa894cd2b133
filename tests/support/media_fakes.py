"""A fake model that recognizes three colors, and helpers that run the media subcommands with it.

As a script, runs `caption` with sys.argv[2:] and sends itself SIGKILL after sys.argv[1] profiler events.
"""

import argparse
import functools
import importlib
import itertools
import os
import signal
import sys
from unittest import mock

import numpy as np
from PIL import Image

from anytell.errors import InputError, UsageError
from anytell.inputs.media import ImageProcessorConfig, read_media
from anytell.runtime.file_pipeline import search_directory
from anytell.runtime.image_encoder import ImageFeatures
from anytell.runtime.results import Label, Result
from anytell.runtime.validation import validate_search_options

COLOR_NAMES = {"en": ("red", "green", "blue"), "de": ("rot", "grün", "blau")}


class ScriptedGenerator:
    """A vision-language model that states the dominant color and the frame count, and records its prompts."""

    image_processor_config = ImageProcessorConfig(32)

    def __init__(self):
        self.prompts = []

    def generate_answers(self, media, prompt, search, answer_prefix="", *, stop_at_newline=False):
        assert all(frames.shape[1:] == (32, 32, 3) for frames in media)
        self.prompts += [prompt] * len(media)
        colors = [COLOR_NAMES["en"][frames.mean(axis=(0, 1, 2)).argmax()] for frames in media]
        return [
            Result(f"{answer_prefix} {color} in {len(frames)} frames. It is".strip(), "en", 0.8)
            for color, frames in zip(colors, media, strict=True)
        ]


class FakeStyleModel:
    """The members of `MediaModel` that the styles other than "short" use."""

    captions_by_prompt = False
    supports_tags = True

    @functools.cached_property
    def generator(self):
        return ScriptedGenerator()

    def get_vision_language_generator(self):
        return self.generator

    def generate_tags(self, sights, **options):
        return [Result(f"{COLOR_NAMES['en'][item.vector.argmax()]}, color", "en", 0.9) for item in sights]


class ColorModel(FakeStyleModel):
    """Embeds an image as its mean RGB value, and captions it with the name of the dominant channel."""

    caption_languages = tuple(COLOR_NAMES)
    fingerprint = "one"
    threads = 2
    image_kind = "photo"

    def __init__(self):
        self.encoded_frame_counts = []  # one entry per encoded image or video
        self.caption_template = "{}"

    def get_image_processor_config(self, vision=None):
        return ImageProcessorConfig(16)

    def encode_images(self, media, *, vision=None):
        self.encoded_frame_counts += [len(frames) for frames in media]
        return self.sights(np.array([frames.mean(axis=(0, 1, 2)) + 0.01 for frames in media]))

    def sights(self, vectors, *, vision=None):
        if vectors.shape[1] != 3:
            raise InputError(f"expected vectors of dimension 3, got {vectors.shape[1]}")
        return [
            ImageFeatures((vector / np.linalg.norm(vector)).astype(np.float32), kind=self.image_kind)
            for vector in vectors
        ]

    def describe(self, sights, to="en", **search):
        validate_search_options(search)
        return [
            Result(self.caption_template.format(COLOR_NAMES[to][item.vector.argmax()]), to, float(item.vector.max()))
            for item in sights
        ]

    def describe_in_languages(self, sights, languages, **search):
        return [self.describe(sights, to, **search) for to in languages]

    def translate(self, texts, to, *, source=None, glossary=None, alternatives=0, **search):
        """Translate to uppercase."""
        if to not in COLOR_NAMES:
            raise UsageError(f"unsupported language {to!r}")
        return [Result(text.upper(), to, 1.0) for text in texts]

    def search(self, query, directory, top=5, **options):
        return search_directory(
            self, self.embed([query])[0] if isinstance(query, str) else query, directory, top, **options
        )

    def embed(self, texts=None, images=None, *, vision=None):
        if images:
            media = [read_media(image, self.get_image_processor_config()) for image in images]
            return np.array([features.vector for features in self.encode_images(media)])
        channels = [2 if "blue" in text else 1 if "green" in text else 0 for text in texts]
        return np.eye(3, dtype=np.float32)[channels]

    def classify(self, labels, *, texts=None, images=None, vision=None):
        scores = self.embed(texts, images) @ self.embed(labels).T
        return [Label(labels[row.argmax()], float(row.max())) for row in scores]


def write_images(directory, **color_by_name):
    """Write solid-color images: write_images(directory, a_jpg="red", x__b_png="blue") writes a.jpg and x/b.png."""
    for name, color in color_by_name.items():
        path = directory / ".".join(name.replace("__", "/").rsplit("_", 1))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (24, 16), color).save(path)


def run_subcommand(model, subcommand, *arguments):
    """Run `subcommand` with `load_model` patched to return `model`, and return its exit status."""
    module = importlib.import_module(f"anytell.apps.commands.{subcommand}")
    module.add_arguments(parser := argparse.ArgumentParser())
    with mock.patch.object(module, "load_model", lambda _: model):
        return module.run_command(parser.parse_args([str(argument) for argument in arguments]))


if __name__ == "__main__":
    importlib.import_module("anytell.apps.commands.caption")
    event_counter, kill_event_index = itertools.count(), int(sys.argv[1])
    sys.setprofile(lambda *_: next(event_counter) == kill_event_index and os.kill(os.getpid(), signal.SIGKILL))
    run_subcommand(ColorModel(), "caption", *sys.argv[2:])
    print(next(event_counter))

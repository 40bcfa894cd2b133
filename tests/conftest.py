"""Shared fixtures: toy data, tiny random towers and an isolated cache."""

import os
import signal

import pytest
from hypothesis import settings
from PIL import Image, ImageDraw

from tests.support.training import build_tiny_tokenizer, generate_toy_pairs, perturb_weights

# On a loaded machine, OpenMP's busy-waiting slows the toy training runs a hundredfold.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# A background job inherits an ignored SIGINT, which the tests of interruption need.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def toy_data_directory(tmp_path_factory):
    """A directory with pairs.en-de.tsv, text.en.txt, text.de.txt, photos.tsv and images/."""
    directory = tmp_path_factory.mktemp("toy")
    pairs = list(generate_toy_pairs())
    (directory / "pairs.en-de.tsv").write_text("".join(f"{english}\t{german}\n" for english, german in pairs), "utf-8")
    for column, lang in enumerate(("en", "de")):
        (directory / f"text.{lang}.txt").write_text("".join(f"{pair[column]}\n" for pair in pairs), "utf-8")
    (directory / "images").mkdir()
    rows = ["image\tlang\tcaption"]
    for index, (english, german) in enumerate(pairs):
        image = Image.new("RGB", (64, 64), color=english.split()[3])
        ImageDraw.Draw(image).ellipse((index % 8, 10, 20 + index % 8, 30), fill="black")
        image.save(directory / "images" / f"{index}.png")
        rows += [f"{index}.png\ten\t{english}", f"{index}.png\tde\t{german}"]
    (directory / "photos.tsv").write_text("\n".join(rows) + "\n", "utf-8")
    return directory


@pytest.fixture(scope="session")
def tower_directory(tmp_path_factory):
    """A directory with two transformers checkpoints: a DistilBERT in `text`, and a DINOv2 in `picture`."""
    import torch
    import transformers

    torch.manual_seed(0)
    directory, tokenizer = tmp_path_factory.mktemp("towers"), build_tiny_tokenizer()
    text_config = transformers.DistilBertConfig(
        vocab_size=tokenizer.get_vocab_size(), dim=32, hidden_dim=64, n_layers=1, n_heads=2
    )
    perturb_weights(transformers.DistilBertModel(text_config)).save_pretrained(directory / "text")
    tokenizer.save(str(directory / "text" / "tokenizer.json"))
    image_config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=140, patch_size=28
    )
    perturb_weights(transformers.Dinov2Model(image_config)).save_pretrained(directory / "picture")
    return directory


@pytest.fixture(scope="module")
def isolated_cache(tmp_path_factory):
    """Set ANYTELL_CACHE to a temporary directory, so that tests do not write to the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANYTELL_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
        yield

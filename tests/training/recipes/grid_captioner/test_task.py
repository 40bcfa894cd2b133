"""Tests of the grid captioner: its tokenizer, caption packing, and the recipe end to end on the Flickr8k layout."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import anytell
from anytell.apps.cli import main
from anytell.errors import InputError, UsageError
from anytell.network.seq2seq import Seq2SeqModel
from anytell.runtime.model_directory.config import Seq2SeqConfig, StackConfig
from anytell.runtime.vocabulary.tokenization import BOS_ID, EOS_ID, UNK_ID, pad_sequences
from anytell.training.recipes.grid_captioner.task import (
    build_word_tokenizer,
    decode_packed_captions,
    find_frequent_words,
    initialize_embeddings,
)
from tests.support.training import generate_toy_pairs, train_tiny_model

pytestmark = pytest.mark.usefixtures("isolated_cache")
IMAGE_COLORS = [english.split()[3] for english, _ in generate_toy_pairs()]
TEST_COLORS = IMAGE_COLORS[5::6]
CAPTION_IDS = st.lists(st.lists(st.integers(UNK_ID, 9), min_size=1, max_size=5), min_size=1, max_size=3)


@pytest.mark.parametrize(
    ("text", "lang", "expected"),
    [
        ("A Dog’s T-shirt, isn't it?", "en", "a dog's t-shirt isn't it"),
        ("A man 's hat .", "en", "a man's hat"),
        ("一只狗。", "zh", "一只狗"),
    ],
)
def test_word_tokenizer_lowercases_and_removes_punctuation(text, lang, expected):
    tokenizer = build_word_tokenizer(find_frequent_words([text], lang, 1), lang)
    assert tokenizer.decode(tokenizer.encode(text).ids) == expected
    assert tokenizer.encode("猫").ids == [UNK_ID]


def test_find_frequent_words_excludes_words_below_min_count():
    assert find_frequent_words(["Dog, a cat.", "a dog", "A"], "en", 2) == ["a", "dog"]


@pytest.mark.parametrize("vector_size", [8, 100])
def test_initialize_embeddings_preserves_cosine_similarities(vector_size):
    torch.manual_seed(0)
    embedding_matrix = torch.randn(64, 32) / 32**0.5
    word_vectors = np.random.default_rng(0).normal(size=(20, vector_size)).astype(np.float32)
    initialize_embeddings(embedding_matrix, word_vectors)
    embeddings = embedding_matrix[4:24]
    expected = torch.nn.functional.normalize(torch.from_numpy(word_vectors - word_vectors.mean(0)))
    assert (embeddings @ embeddings.T - expected @ expected.T).abs().mean() < 0.1
    assert torch.cosine_similarity(embeddings[1:], embeddings[:1]).max() < 0.95


@settings(max_examples=20)
@given(st.lists(CAPTION_IDS, min_size=1, max_size=3))
@torch.no_grad()
def test_decode_packed_captions_matches_unpacked_decoding(captions_by_image):
    torch.manual_seed(0)
    stack_config = StackConfig(layers=2, width=8, heads=2, hidden=8)
    fields = {"inputs": {"grid": 6}, "vocabularies": {"en": 10}, "voices": ["en"], "positions": 6}
    network = Seq2SeqModel(Seq2SeqConfig(encoder=stack_config, decoder=stack_config, **fields))
    grids = torch.randn(len(captions_by_image), 4, 6)
    target_ids, mask = pad_sequences(
        [[token for caption in captions for token in (*caption, EOS_ID)] for captions in captions_by_image]
    )
    embed_tokens = network.get_lm_head("en").pieces
    expected = [
        network({"grid": grid[None]}, embed_tokens(torch.tensor([[BOS_ID, *caption]])), torch.tensor([0]))[0]
        for grid, captions in zip(grids, captions_by_image, strict=True)
        for caption in captions
    ]
    packed_states = decode_packed_captions(network, grids, torch.from_numpy(target_ids))[mask]
    torch.testing.assert_close(packed_states, torch.cat(expected), atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def flickr_directory(toy_data_directory, tmp_path_factory):
    """A directory with the toy images in the Flickr8k layout, a tiny ResNet, and vectors for all words but "shiny"."""
    directory = tmp_path_factory.mktemp("flickr")
    shutil.copytree(toy_data_directory / "images", directory / "Flicker8k_Dataset")
    text_directory = directory / "Flickr8k_text"
    text_directory.mkdir()
    templates = ("A black ball on {} .", "A shiny black ball on {} paper .")
    lines = [
        f"{image_index}.png#{caption_index}\t{template.format(color)}\n"
        for image_index, color in enumerate(IMAGE_COLORS)
        for caption_index, template in enumerate(templates)
    ]
    (text_directory / "Flickr8k.token.txt").write_text("".join(lines))
    for split, remainders in ("train", (0, 1, 2, 3)), ("dev", (4,)), ("test", (5,)):
        filenames = [f"{index}.png\n" for index in range(len(IMAGE_COLORS)) if index % 6 in remainders]
        (text_directory / f"Flickr_8k.{split}Images.txt").write_text("".join(filenames))
    rng = np.random.default_rng(0)
    words = ["a", "black", "ball", "on", "paper", "zebra", *sorted(set(IMAGE_COLORS))]
    vector_lines = [f"{word} {' '.join(map(str, rng.normal(size=10)))}\n" for word in words]
    (directory / "glove.txt").write_text("".join(vector_lines))
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 16, 32], depths=[1] * 4, layer_type="basic"
    )
    transformers.ResNetModel(config).save_pretrained(directory / "resnet")
    return directory


@pytest.fixture(scope="module")
def model_directory(flickr_directory, tmp_path_factory):
    options = {"data": flickr_directory, "vision": flickr_directory / "resnet", "glove": flickr_directory / "glove.txt"}
    options |= {"feature_dropout": 0.1, "blind": 0.2, "steps": 120, "batch_tokens": 200, "learning_rate": 0.02}
    return train_tiny_model("grid-captioner", tmp_path_factory.mktemp("grid") / "run", **options)


@pytest.fixture(scope="module")
def held_out_images(flickr_directory):
    return [flickr_directory / "Flicker8k_Dataset" / f"{index}.png" for index in range(5, len(IMAGE_COLORS), 6)]


@pytest.mark.parametrize("beams", [1, 3])
def test_grid_captioner_predicts_colors_of_held_out_images(model_directory, held_out_images, beams):
    model = anytell.load(model_directory)
    results = model.caption(held_out_images, beams=beams)
    assert all(color in result.text for color, result in zip(TEST_COLORS, results, strict=True))
    assert results == [model.caption(image, beams=beams)[0] for image in held_out_images]


def test_grid_captioner_predicts_colors_with_torch_backend(model_directory, held_out_images):
    results = anytell.load(model_directory, device="torch").caption(held_out_images)
    assert all(color in result.text for color, result in zip(TEST_COLORS, results, strict=True))


def test_vocabulary_excludes_words_missing_from_glove_or_captions(model_directory):
    vocabulary = json.loads((model_directory / "vocabulary.en.json").read_text())["model"]["vocab"]
    assert "paper" in vocabulary
    assert not {"shiny", "zebra"} & vocabulary.keys()


@pytest.mark.parametrize(("split", "image_count"), [("train", 32), ("val", 8), ("test", 8)])
def test_evaluate_captions_reports_bleu_for_each_split(model_directory, flickr_directory, capsys, split, image_count):
    arguments = ["--data", str(flickr_directory), "--split", split, "--model", str(model_directory)]
    assert main(["evaluate", "captions", *arguments, "--format", "jsonl"]) == 0
    row = json.loads(capsys.readouterr().out)
    assert row["pictures"] == image_count
    assert min(row[f"BLEU-{order}"] for order in (1, 2, 3, 4)) > 50


def test_explain_attributes_color_word_to_image(model_directory, held_out_images):
    model = anytell.load(model_directory)
    captions = [f"A shiny black ball on {color} paper." for color in ("red", "blue")]
    correct, incorrect = model.explain(model.look(held_out_images[0]) * 2, captions)
    assert correct.fit > 0 > incorrect.fit
    assert correct.words[np.argmax(correct.loss_gaps)] == "red"
    assert correct.loss_gaps[1] == 0  # "shiny" is out of vocabulary


def test_embed_and_search_reject_grid_captioner(model_directory, flickr_directory, held_out_images, tmp_path, capsys):
    image_path, output_path = str(held_out_images[0]), tmp_path / "embeddings.npy"
    expected_message = "no vector of the shared space"
    with pytest.raises(UsageError, match=expected_message):
        anytell.load(model_directory).embed(images=[image_path])
    for arguments in ["embed", image_path, "--output", str(output_path)], ["search", image_path, str(flickr_directory)]:
        assert main([*arguments, "--model", str(model_directory)]) == 2
        assert expected_message in capsys.readouterr().err
    assert not output_path.exists()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"min_count": 999}, "no word occurs at least min_count=999 times"),
        ({"max_tokens": 4}, "longer than max_tokens=4"),
        ({"lang": "fr"}, "no captions in fr"),
        ({"init": "default"}, "unknown option"),
    ],
)
def test_grid_captioner_rejects_invalid_options_before_writing_output(
    toy_data_directory, flickr_directory, tmp_path, options, expected_message
):
    input_options = {"data": toy_data_directory / "photos.tsv", "vision": flickr_directory / "resnet"}
    with pytest.raises((InputError, UsageError), match=expected_message):
        train_tiny_model("grid-captioner", tmp_path / "run", **input_options, **options)
    assert not (tmp_path / "run").exists()


def test_grid_captioner_rejects_glove_file_without_vocabulary_words(flickr_directory, tmp_path):
    (tmp_path / "de.vec").write_text("hund 1 2\nkatze 3 4\n")
    with pytest.raises(InputError, match=r"de\.vec has no vector for any of the \d+ vocabulary words"):
        train_tiny_model("grid-captioner", tmp_path / "run", data=flickr_directory, glove=tmp_path / "de.vec")

"""Tests of the SmolVLM conversion, on a tiny random checkpoint, against transformers."""

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import Idefics3Config, Idefics3ForConditionalGeneration

import anytell
from anytell.convert import smolvlm
from anytell.errors import ModelError, UsageError
from anytell.runtime.vision_language.generator import END_TOKEN, IMAGE_DELIMITER, IMAGE_TOKEN, VisionLanguageGenerator
from tests.support.smolvlm import build_float_generator

SPECIAL_TOKENS = ["<|im_start|>", IMAGE_DELIMITER, "<global-img>", IMAGE_TOKEN, END_TOKEN]
FRAMES = np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3), np.uint8)
MEDIA = [FRAMES[:1], FRAMES[1:3], FRAMES[3:4], FRAMES[4:]]  # the second is a video


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Return the directory of a checkpoint with random norm gains and biases, and the model."""
    directory = tmp_path_factory.mktemp("smolvlm")
    tokenizer = Tokenizer(
        models.BPE({byte: i for i, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, [])
    )
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.save(str(directory / "tokenizer.json"))
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    config = Idefics3Config(
        vision_config=sizes | {"num_hidden_layers": 1, "image_size": 32, "patch_size": 8},
        text_config=sizes
        | {
            "model_type": "llama",
            "num_hidden_layers": 2,
            "num_key_value_heads": 2,
            "vocab_size": 261,
            "rope_theta": 50,
        },
        image_token_id=tokenizer.token_to_id(IMAGE_TOKEN),
        pad_token_id=0,
        scale_factor=2,
    )
    torch.manual_seed(0)
    model = Idefics3ForConditionalGeneration(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        parameter.normal_(1.0 if "norm" in name and name.endswith("weight") else 0.0, 0.15)
    model.save_pretrained(directory)
    return directory, model


@pytest.fixture(scope="module")
def model(checkpoint, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANYTELL_CACHE", str(tmp_path_factory.mktemp("cache")))
        return anytell.load(checkpoint[0], threads=1)


@pytest.fixture(scope="module")
def float_generator(checkpoint, model):
    return build_float_generator(model.get_vision_language_generator(), checkpoint[0])


@pytest.mark.parametrize("beams", [1, 3])
def test_float_path_generates_the_tokens_of_transformers(checkpoint, float_generator, beams):
    results = float_generator.generate_answers(MEDIA, "Why?", {"max_tokens": 8, "no_repeat": 0, "beams": beams})
    for frames, result in zip(MEDIA, results, strict=True):
        prompt_ids = torch.from_numpy(float_generator.encode_prompt("Why?", len(frames)))[None]
        output_ids = checkpoint[1].generate(
            input_ids=prompt_ids,
            attention_mask=torch.ones_like(prompt_ids),
            pixel_values=torch.from_numpy(frames).permute(0, 3, 1, 2)[None] / 127.5 - 1,
            max_new_tokens=8,
            num_beams=beams,
            eos_token_id=float_generator.tokenizer.token_to_id(END_TOKEN),
        )
        assert result.text == float_generator.tokenizer.decode(output_ids[0, prompt_ids.shape[1] :].tolist()).strip()
    assert len({result.text for result in results}) > 1


def test_int8_log_probabilities_are_close_to_float(model, float_generator):
    prompt_ids, target_ids = float_generator.encode_prompt("Why?", 1), np.arange(40, 60).reshape(2, 10)
    int8_scores, float_scores = (
        generator.create_decoder_state(MEDIA[2:], prompt_ids).score_targets(target_ids)
        for generator in (model.get_vision_language_generator(), float_generator)
    )
    assert np.abs(int8_scores - float_scores).mean() < 0.1 * float_scores.std()


@pytest.mark.parametrize("options", [{}, {"style": "long"}, {"question": "What is this?", "beams": 2}])
def test_results_do_not_depend_on_the_batch(model, options):
    results = model.caption(MEDIA, max_tokens=10, **options)
    assert results == [model.caption([frames], max_tokens=10, **options)[0] for frames in MEDIA]
    assert all(result.lang == "en" and 0 < result.confidence < 1 for result in results)


def test_prompt_follows_the_chat_template_and_keeps_special_tokens_as_text(model):
    generator = model.get_vision_language_generator()
    token_ids = generator.encode_prompt("Is <image> here?", 1, "Yes").tolist()
    assert generator.tokenizer.decode(token_ids, skip_special_tokens=False) == (
        f"<|im_start|>User:{IMAGE_DELIMITER}<global-img>{IMAGE_TOKEN * 4}{IMAGE_DELIMITER}"
        "Is <image> here?<end_of_utterance>\nAssistant: Yes"
    )
    assert token_ids.count(generator.tokenizer.token_to_id(IMAGE_TOKEN)) == 4


def test_newline_token_ends_a_paragraph(model):
    generator = model.get_vision_language_generator()
    generator = VisionLanguageGenerator(generator.component, generator.backend)
    assert generator.tokenizer.decode(generator._newline_ids) == "\n"
    generator._newline_ids = list(range(256))
    (result,) = generator.generate_answers(MEDIA[:1], "Why?", {"min_tokens": 0}, "So", stop_at_newline=True)
    assert result.text == "So"


def test_other_language_requires_a_translator(model):
    with pytest.raises(UsageError, match="translate"):
        model.caption(FRAMES[0], "de", style="long")


def test_architecture_with_a_template_converts_without_an_export(checkpoint, model, tmp_path, monkeypatch):
    config = model.get_vision_language_generator().network_config
    monkeypatch.setattr(smolvlm, "TEMPLATES", [smolvlm.TEMPLATES[0]._replace(config=config)])
    smolvlm.convert_smolvlm(checkpoint[0], "tiny", tmp_path, export_graphs=None)
    assert {path.name for path in tmp_path.glob("*.onnx")} == {"image_tokens.onnx", "step.onnx"}


def test_checkpoint_without_a_config_key_is_rejected(checkpoint, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(ModelError, match="vision_config"):
        smolvlm.convert_smolvlm(tmp_path, "tiny", tmp_path, export_graphs=None)

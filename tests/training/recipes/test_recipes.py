"""End-to-end tests of the recipes on a toy dataset: train, export, load and run inference."""

import json
import pickle

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import anytell
from anytell.apps.cli import main
from anytell.errors import RegressionError, UsageError
from anytell.evaluation.metrics import caption_scores
from anytell.network.pretrained import AnytellTranslator
from anytell.training.data.sampling import filter_pairs_by_similarity
from anytell.training.tower_loading import load_frozen_tower
from tests.support.training import COLORS, TINY_OPTIONS, build_tiny_tokenizer, generate_toy_pairs, train_tiny_model

pytestmark = pytest.mark.usefixtures("isolated_cache")
ENGLISH, GERMAN = map(list, zip(*generate_toy_pairs(), strict=True))
ENGLISH_COLORS = [sentence.split()[3] for sentence in ENGLISH]
EXPECTED_COLORS = {"en": ENGLISH_COLORS, "de": [f"{COLORS[color]}." for color in ENGLISH_COLORS]}
FAST_OPTIONS = {"batch_tokens": 200, "learning_rate": 0.02}


def get_texts(results):
    return [result.text for result in results]


def compute_exact_match(outputs, references):
    return np.mean([output == reference for output, reference in zip(outputs, references, strict=True)])


def compute_content_word_accuracy(results):
    """Return the fraction of the object, location and color words of GERMAN that occur in the matching result."""
    matches = []
    for result, reference in zip(results, GERMAN, strict=True):
        _, object_word, _, location, color = reference.split()
        matches += [word in result.text.split() for word in (object_word, location, color)]
    return np.mean(matches)


def list_image_paths(data_directory):
    return [data_directory / "images" / f"{index}.png" for index in range(len(ENGLISH))]


def compute_caption_accuracy(model, data_directory, lang):
    """Return the fraction of the toy images whose caption in `lang` contains their color."""
    results = model.caption(list_image_paths(data_directory), lang)
    return np.mean([color in result.text for color, result in zip(EXPECTED_COLORS[lang], results, strict=True)])


def read_first_metrics(run_directory):
    return json.loads((run_directory / "metrics.jsonl").read_text().splitlines()[0])


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def translator_directory(toy_data_directory, tower_directory, runs_directory):
    options = {"data": f"{toy_data_directory}/pairs.en-de.tsv:8", "tower": tower_directory / "text"}
    options |= {"encoder_layers": 1, "steps": 150, "accumulate": 1, "marked": 0.3, "lexicon": False}
    return train_tiny_model("translate", runs_directory / "translator", **options, **FAST_OPTIONS)


@pytest.fixture(scope="module")
def aligned_directory(toy_data_directory, tower_directory, runs_directory):
    options = {"student": tower_directory / "text", "teacher": tower_directory / "text", "extends": None}
    options |= {"data": toy_data_directory / "pairs.en-de.tsv", "steps": 100, "learning_rate": 0.005, "english": 1}
    return train_tiny_model("align", runs_directory / "aligned", **options)


@pytest.fixture(scope="module")
def captioner_directory(toy_data_directory, tower_directory, aligned_directory, runs_directory):
    options = {"vision": tower_directory / "picture", "tower": aligned_directory, "extends": aligned_directory}
    options |= {"data": toy_data_directory / "photos.tsv", "steps": 150, "dropout": 0}
    bridge_directory = train_tiny_model("bridge", runs_directory / "bridge", **options)
    options = {"data": toy_data_directory / "text.*.txt", "tower": aligned_directory, "extends": bridge_directory}
    options |= {"steps": 150, "noise": 0.05, "examples": 32, "voice_at": "type", "embeddings": "tied"}
    return train_tiny_model("reconstruct-captions", runs_directory / "captioner", **options, **FAST_OPTIONS)


@pytest.fixture(scope="module")
def student_directory(translator_directory, toy_data_directory, runs_directory):
    overrides = [f"{key}={value}" for key, value in (TINY_OPTIONS | FAST_OPTIONS).items()]
    overrides += ["encoder_layers=2", "steps=150", "subwords=wordpiece", "marked=0", "lexicon=false"]
    options = {"teacher": translator_directory, "source": "en", "to": "de", "student": overrides}
    return train_tiny_model("distil", runs_directory / "student", data=toy_data_directory / "text.en.txt", **options)


def test_translate_learns_both_directions(translator_directory):
    model = anytell.load(translator_directory)
    assert compute_exact_match(get_texts(model.translate(ENGLISH, "de")), GERMAN) > 0.9
    assert compute_exact_match(get_texts(model.translate(GERMAN, "en")), ENGLISH) > 0.9
    assert json.loads((translator_directory / "config.json").read_text())["options"]["data"] == ["pairs.en-de.tsv:8"]


def test_int8_translator_is_batch_invariant_and_matches_torch(translator_directory):
    model = anytell.load(translator_directory)
    sentences = [*ENGLISH[:8], "The ball is red.", "box " * 30]
    batched_results = model.translate(sentences, "de")
    assert batched_results == [model.translate(sentence, "de")[0] for sentence in sentences]
    torch_results = anytell.load(translator_directory, device="torch").translate(ENGLISH[:8], "de")
    assert get_texts(batched_results[:8]) == get_texts(torch_results)


def test_translator_preserves_placeholders_and_returns_distinct_alternatives(translator_directory):
    model = anytell.load(translator_directory)
    assert get_texts(model.translate("The {0} is red left.", "de")) == ["Der {0} ist links rot."]
    (result,) = model.translate(ENGLISH[0], "de", alternatives=2)
    assert len({result.text, *result.alternatives}) == 3


def test_calibrate_assigns_low_confidence_to_incorrect_translations(translator_directory, runs_directory):
    ood_pairs = [(f"Zorp {text.lower()} {text.lower()}", "Völlig anders.") for text in ENGLISH]
    data_path = runs_directory / "val.en-de.tsv"
    pairs = [*generate_toy_pairs(), *ood_pairs]
    data_path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
    options = {"data": data_path, "model": translator_directory, "part": "translator", "source": "en"}
    model = anytell.load(train_tiny_model("calibrate", runs_directory / "calibrated", **options))
    expected = get_texts(anytell.load(translator_directory).translate(ENGLISH, "de"))
    assert get_texts(model.translate(ENGLISH, "de")) == expected
    in_distribution_result, ood_result = model.translate([ENGLISH[0], ood_pairs[0][0]], "de")
    assert in_distribution_result.confidence > 0.7
    assert ood_result.confidence < 0.3


def test_filter_pairs_by_similarity_drops_mismatched_pairs(aligned_directory):
    mismatched_pairs = list(zip(ENGLISH[:12], GERMAN[:-13:-1], strict=True))
    tower = load_frozen_tower(str(aligned_directory), torch.device("cpu"))
    filtered_pairs = set(filter_pairs_by_similarity([*generate_toy_pairs(), *mismatched_pairs], tower))
    assert filtered_pairs >= set(generate_toy_pairs())
    assert len(filtered_pairs & set(mismatched_pairs)) <= 3


def test_align_accepts_clip_teacher(toy_data_directory, tower_directory, runs_directory):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}
    config = transformers.CLIPConfig(text_config=sizes | {"eos_token_id": 3}, vision_config=sizes, projection_dim=24)
    clip = transformers.CLIPModel(config)
    clip.save_pretrained(runs_directory / "clip")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=build_tiny_tokenizer(), pad_token="[PAD]")
    tokenizer.save_pretrained(runs_directory / "clip")
    options = {"student": tower_directory / "text", "teacher": runs_directory / "clip", "extends": None}
    options |= {"data": toy_data_directory / "pairs.en-de.tsv", "steps": 60, "learning_rate": 0.01}
    model = anytell.load(train_tiny_model("align", runs_directory / "from-clip", **options))
    pooled_output = clip.text_model(tokenizer(ENGLISH, return_tensors="pt")["input_ids"]).pooler_output
    expected = torch.nn.functional.normalize(clip.text_projection(pooled_output)).detach().numpy()
    assert (model.embed(GERMAN) * expected).sum(1).mean() > 0.9


def test_align_makes_translations_nearest_neighbors(aligned_directory):
    model = anytell.load(aligned_directory)
    nearest_indices = (model.embed(GERMAN) @ model.embed(ENGLISH).T).argmax(1)
    assert (nearest_indices == np.arange(len(GERMAN))).mean() > 0.7


def test_reconstruct_captions_generalizes_from_text_to_images(captioner_directory, toy_data_directory):
    model = pickle.loads(pickle.dumps(anytell.load(captioner_directory)))
    assert min(compute_caption_accuracy(model, toy_data_directory, lang) for lang in ("en", "de")) > 0.8
    image_features = model.look(toy_data_directory / "images" / "0.png")
    correct, incorrect = model.explain(image_features * 2, [ENGLISH[0], ENGLISH[0].replace("red", "blue")])
    assert correct.fit > incorrect.fit
    assert incorrect.words[3] == "blue"
    assert incorrect.loss_gaps[3] < 0 < correct.loss_gaps[3]


def test_bridge_learns_retrieval_from_unpaired_captions(
    aligned_directory, toy_data_directory, tower_directory, runs_directory
):
    options = {"vision": tower_directory / "picture", "tower": aligned_directory, "extends": aligned_directory}
    options |= {"data": toy_data_directory / "photos.tsv", "steps": 150, "dropout": 0}
    options |= {"unpaired": 3, "flips": True, "neutral": False}
    model_directory = train_tiny_model("bridge", runs_directory / "search", **options)
    assert "unpaired" in read_first_metrics(model_directory)
    embeddings = anytell.load(model_directory).embed(GERMAN, list_image_paths(toy_data_directory))
    retrieved_indices = (embeddings[: len(GERMAN)] @ embeddings[len(GERMAN) :].T).argmax(1)
    assert compute_exact_match([ENGLISH_COLORS[index] for index in retrieved_indices], ENGLISH_COLORS) > 0.8


def test_caption_fine_tunes_with_feature_grid(captioner_directory, toy_data_directory, runs_directory):
    options = {"data": toy_data_directory / "photos.tsv", "init": captioner_directory, "extends": captioner_directory}
    model = anytell.load(train_tiny_model("caption", runs_directory / "fine-tuned", tower=None, steps=20, **options))
    assert "grid" in model.parts[0].network_config.inputs
    assert compute_caption_accuracy(model, toy_data_directory, "de") > 0.9
    # An embedding has no grid, so the captioner of `extends` decodes it.
    features = model.sights(model.embed(ENGLISH[::4]))
    captions = get_texts(model.describe(features))
    assert captions == get_texts(anytell.load(captioner_directory).describe(features))
    assert compute_exact_match([caption.split()[3] for caption in captions], ENGLISH_COLORS[::4]) > 0.8


def test_caption_reports_cider_beside_that_of_init(captioner_directory, toy_data_directory, tmp_path):
    options = {"data": toy_data_directory / "photos.tsv", "init": captioner_directory, "extends": captioner_directory}
    options |= {"val": options["data"], "steps": 3, "learning_rate": 1, "validations": 1, "tower": None, "to": "de"}
    with pytest.raises(RegressionError, match=r"CIDEr on \d+ held-out images in de"):
        anytell.train("caption", output_directory=tmp_path, **options)
    assert "| Image | Reference | Initial model | This model |" in (tmp_path / "logs/report.md").read_text("utf-8")


def test_caption_trains_german_from_translated_english_captions(
    captioner_directory, translator_directory, aligned_directory, toy_data_directory, runs_directory
):
    rows = (toy_data_directory / "photos.tsv").read_text("utf-8").splitlines(keepends=True)
    data_path = toy_data_directory / "english.tsv"
    data_path.write_text("".join(row for row in rows if "\tde\t" not in row), "utf-8")
    options = {"data": data_path, "text": toy_data_directory / "text.en.txt", "translators": translator_directory}
    options |= {"init": captioner_directory, "extends": captioner_directory, "tower": aligned_directory}
    options |= {"steps": 60, "to": "de", "new_vocabulary": True, "pieces": 80}
    model = anytell.load(train_tiny_model("caption", runs_directory / "translated", **options, **FAST_OPTIONS))
    assert model.parts[0].network_config.vocabularies == {"de": 80}
    assert compute_caption_accuracy(model, toy_data_directory, "de") > 0.9


def test_few_shot_reports_scores_in_table_and_plot(captioner_directory, toy_data_directory, runs_directory):
    options = {"data": toy_data_directory / "photos.tsv", "test": toy_data_directory / "photos.tsv"}
    options |= {"pretrained": captioner_directory, "shares": "0.001,0.5", "seeds": 1, "steps": 4}
    output_directory = train_tiny_model("few-shot", runs_directory / "few-shot", **options)
    lines = (output_directory / "few-shot.md").read_text("utf-8").splitlines()
    header, _, zero_shot_row, fine_tuned_row = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    assert header[1:] == ["BLEU-4, from scratch", "CIDEr, from scratch", "BLEU-4, pre-trained", "CIDEr, pre-trained"]

    captions = get_texts(anytell.load(captioner_directory).caption(list_image_paths(toy_data_directory), "en"))
    expected = caption_scores(captions, [[sentence] for sentence in ENGLISH], "en")
    assert zero_shot_row == ["none", "", "", f"{expected['BLEU-4']:.1f}", f"{expected['CIDEr']:.1f}"]
    assert fine_tuned_row[0] == "50% (24)"
    _, scratch_cider, _, pretrained_cider = (float(cell.removesuffix(" ± 0.0")) for cell in fine_tuned_row[1:])
    assert scratch_cider < 0.5 * expected["CIDEr"] < pretrained_cider
    with Image.open(output_directory / "few-shot.png") as plot:
        assert plot.format == "PNG"
        assert np.asarray(plot.convert("HSV"))[..., 1].any()  # only the curves are drawn in color


def test_unsupervised_recipes_translate_without_parallel_data(aligned_directory, toy_data_directory, runs_directory):
    options = {"data": toy_data_directory / "text.*.txt", "marked": 0, **FAST_OPTIONS}
    reconstruction_directory = train_tiny_model(
        "reconstruct-translation",
        runs_directory / "reconstructed",
        tower=aligned_directory,
        steps=100,
        shared_vocabulary=True,
        **options,
    )
    model = anytell.load(reconstruction_directory)
    assert compute_exact_match(get_texts(model.translate(GERMAN, "de", source="en")), GERMAN) > 0.5
    # The tiny tower is only roughly aligned. A collapsed model with a constant output scores at most 0.28.
    assert compute_content_word_accuracy(model.translate(ENGLISH, "de")) > 0.38
    back_translation_directory = train_tiny_model(
        "back-translate", runs_directory / "back-translated", init=reconstruction_directory, steps=20, **options
    )
    assert {"back_translation", "denoising"} <= read_first_metrics(back_translation_directory).keys()
    results = anytell.load(back_translation_directory).translate(ENGLISH, "de")
    assert all(result.text.startswith("Der ") for result in results[:5])
    assert compute_content_word_accuracy(results) > 0.38


def test_teach_adds_language_and_preserves_other_languages(
    captioner_directory, translator_directory, aligned_directory, toy_data_directory, runs_directory
):
    base_directory = runs_directory / "base"
    model_arguments = ["--model", str(captioner_directory), "--model", str(translator_directory)]
    assert main(["models", *model_arguments, "--download", str(base_directory)]) == 0
    options = {"data": toy_data_directory / "text.de.txt", "extends": base_directory, "tower": aligned_directory}
    adapted_model = anytell.load(
        train_tiny_model("teach", runs_directory / "extended", lang="de", epochs=30, **options)
    )
    assert [component.kind for component in adapted_model.parts[:2]] == ["translator", "captioner"]
    assert adapted_model.parts[1].network_config.languages == ("de", "en")  # the base model's captioner is kept
    assert "Trained to translate en → de." in (runs_directory / "extended" / "README.md").read_text("utf-8")
    (runs_directory / "extended" / "checkpoints" / "options.json").write_text(
        '{"resolved": {}}'
    )  # reuses the translator
    options["captioner"] = True
    model = anytell.load(train_tiny_model("teach", runs_directory / "extended", lang="de", epochs=30, **options))
    assert [component.network_config.languages for component in model.parts[:2]] == [("de",), ("de",)]
    assert model.translate(GERMAN, "en") == anytell.load(base_directory).translate(GERMAN, "en")
    assert compute_exact_match(get_texts(model.translate(ENGLISH, "de")), GERMAN) > 0.7
    assert compute_caption_accuracy(model, toy_data_directory, "de") > 0.7
    with pytest.raises(UsageError, match=r"does not support language sw.*align"):
        train_tiny_model("teach", runs_directory / "swahili", lang="sw", **options)
    assert not (runs_directory / "swahili").exists()


def test_distil_trains_student_without_tower(student_directory):
    model = anytell.load(student_directory)
    assert model.parts[0].tower is None
    assert compute_exact_match(get_texts(model.translate(ENGLISH, "de")), GERMAN) > 0.8


def test_translator_fine_tunes_with_seq2seq_trainer_and_reloads(student_directory, runs_directory):
    model = AnytellTranslator.from_part(anytell.load(student_directory).parts[0])
    source_tokenizer, target_tokenizer = model.tokenizers()

    def generate_translations(model):
        outputs = model.generate(**source_tokenizer(ENGLISH[:6], padding=True, return_tensors="pt"), num_beams=2)
        return target_tokenizer.batch_decode(outputs, skip_special_tokens=True)

    assert compute_exact_match(generate_translations(model), GERMAN[:6]) > 0.8
    target = "Der Ball ist rot."
    dataset = [{**source_tokenizer(text), "labels": target_tokenizer(target)["input_ids"]} for text in ENGLISH]
    settings = {"max_steps": 30, "learning_rate": 0.01, "save_strategy": "no", "use_cpu": True, "report_to": "none"}
    arguments = transformers.Seq2SeqTrainingArguments(runs_directory / "trainer", **settings)
    collator = transformers.DataCollatorForSeq2Seq(source_tokenizer)
    transformers.Seq2SeqTrainer(model, arguments, train_dataset=dataset, data_collator=collator).train()
    saved_directory = runs_directory / "saved"
    model.save_pretrained(saved_directory)
    assert set(generate_translations(AnytellTranslator.from_pretrained(saved_directory))) == {target}
    assert get_texts(anytell.load(saved_directory).translate(ENGLISH[7], "de")) == [target]

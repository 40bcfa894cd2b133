"""End-to-end tests of the built-in models on real inputs. The first run downloads their towers."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw
from skimage import data

import anytell
from anytell import ZeroNLG
from anytell.apps.cli import main
from anytell.runtime.model_directory.components import BUILT_IN_DIRECTORY

CAT_BY_LANGUAGE = {"en": "cat", "de": "Katze", "fr": "chat", "zh": "猫"}


@pytest.fixture(scope="module")
def model():
    return anytell.load("small")


@pytest.fixture(scope="module")
def default_model():
    return anytell.load()


@pytest.fixture(scope="module")
def cat_path(tmp_path_factory):
    Image.fromarray(data.chelsea()).save(path := tmp_path_factory.mktemp("images") / "cat.jpg")
    return path


def translate_text(model, text, to="de", **options):
    return model.translate(text, to, **options)[0].text


@pytest.mark.parametrize("lang", CAT_BY_LANGUAGE)
def test_caption_mentions_cat_in_each_language(model, cat_path, lang):
    (result,) = model.caption(cat_path, lang)
    assert CAT_BY_LANGUAGE[lang] in result.text and result.text[-1] in ".。" and not result.text[0].islower()
    assert result.lang == lang and 0 < result.confidence < 1


@pytest.mark.parametrize("name", ["default", "zero-shot"])
def test_siglip_models_caption_in_each_language_and_from_stored_embeddings(name, model, cat_path):
    siglip_model = anytell.load(name)
    features = siglip_model.look(cat_path)
    for lang in CAT_BY_LANGUAGE if name == "default" else ("en", "zh"):
        (result,) = siglip_model.describe(features, lang)
        assert CAT_BY_LANGUAGE[lang].lower() in result.text.lower() and (result.lang, result.model) == (lang, name)
    stored_features = siglip_model.sights(features[0].vector)
    assert siglip_model.describe(stored_features)[0].text == siglip_model.describe(features)[0].text
    assert "cat" in siglip_model.describe(siglip_model.sights(model.embed(images=cat_path)))[0].text  # as 0.4.0 stored


def test_default_captioner_names_varied_subjects_independently_of_batch(default_model):
    images = [data.astronaut(), data.coffee(), data.rocket(), np.uint8(255) * data.horse(), data.page()]
    results = default_model.caption(images)
    patterns = ["spacesuit", "espresso|coffee", "rocket|launch", "^A drawing of .*horse", "^A page of text.*markers"]
    assert all(re.search(pattern, result.text) for pattern, result in zip(patterns, results, strict=True)), results
    assert results[1] == default_model.caption(images[1])[0] and results[1].confidence > 0.5
    assert default_model.caption(Image.new("RGB", (50, 50), "red"))[0].confidence == 0


def test_default_captioner_uses_user_lexicon_in_captions_and_tags(default_model, cat_path, tmp_path, capsys):
    (lexicon_path := tmp_path / "names.csv").write_text("name,description\nmoggy,tabby cat\nX200,cordless drill\n")
    assert main(["caption", str(cat_path), "--lexicon", str(lexicon_path)]) == 0
    assert "moggy" in (output := capsys.readouterr().out) and "X200" not in output
    assert "moggy" in default_model.caption(cat_path, style="tags", lexicon=lexicon_path)[0].text.split(", ")
    assert "cat" in default_model.caption(cat_path, style="tags")[0].text


def test_search_and_classify_use_siglip_and_accept_shared_space_query(default_model, model, tmp_path):
    for name, image in {"cat": data.chelsea(), "coffee": data.coffee(), "rocket": data.rocket()}.items():
        Image.fromarray(image).save(tmp_path / f"{name}.jpg")
    for query, expected in [
        ("a cup of espresso", "coffee"),
        ("eine Rakete", "rocket"),
        ("一只猫", "cat"),
        (model.embed("A cat.")[0], "cat"),
    ]:
        assert default_model.search(query, tmp_path, top=1)[0].file == str(tmp_path / f"{expected}.jpg")
    predictions = default_model.classify(["animal", "drink"], texts="Eine Katze.", images=tmp_path / "coffee.jpg")
    assert [prediction.label for prediction in predictions] == ["animal", "drink"]


def test_caption_detects_blank_and_noise_images(model):
    noise = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)
    results = model.caption([Image.new("RGB", (50, 50), "red"), Image.fromarray(noise)])
    assert {(result.text, result.confidence) for result in results} == {("A picture with nothing to see in it.", 0)}


def test_caption_labels_out_of_distribution_images(model):
    bar_chart = Image.new("RGB", (640, 480), "white")
    ImageDraw.Draw(bar_chart).line([50, 20, 50, 430, 620, 430], "black", 2)
    for index, height in enumerate([100, 250, 180, 330, 90, 200]):
        ImageDraw.Draw(bar_chart).rectangle([70 + 90 * index, 430 - height, 130 + 90 * index, 430], "steelblue")
    results = model.describe(model.look([data.page(), bar_chart, data.immunohistochemistry()]))
    assert [result.text for result in results] == ["A page of text.", "A chart.", "A picture that was not recognised."]
    assert not any(result.confidence for result in results)


@pytest.mark.parametrize("name", ["small", "zero-shot"])
@pytest.mark.parametrize(("lang", "word"), [("de", "Schnee"), ("fr", "neige"), ("zh", "雪")])
def test_translate_round_trip_preserves_keyword(name, lang, word):
    model = anytell.load(name)
    translation = translate_text(model, "Two dogs are playing in the snow.", lang)
    assert word in translation and "snow" in translate_text(model, translation, "en")


def test_translate_supports_korean_in_both_directions(model):
    translation = translate_text(model, "Two dogs are playing in the snow.", "ko")
    assert "눈" in translation and "dogs" in translate_text(model, translation, "en")


def test_confidence_is_low_for_out_of_domain_text(model):
    in_domain, out_of_domain = model.translate(
        ["Two dogs are playing.", "Enzymes catalyse the hydrolysis of peptide bonds."], "de"
    )
    assert in_domain.confidence > 0.7 and out_of_domain.confidence < 0.3


def test_translate_preserves_sentence_structure_and_protected_spans(model):
    text = "The gate was open. Dr. Lee saw it. 🎂\n\n  Dear {{guest}}, room %2$d is free until {day}.\n"
    output = translate_text(model, text)
    assert re.fullmatch(r"[^.]+\. Dr\. [^.]+\. 🎂\n\n  \S.*\n", output) and "open" not in output
    assert [output.count(span) for span in ("{{guest}}", "%2$d", "{day}")] == [1, 1, 1]


def test_translate_preserves_tags_names_and_glossary_terms(model):
    assert "<e1>Hund</e1>" in translate_text(model, "A small <e1>dog</e1> runs on the beach.")
    assert "Wojciechowski" in translate_text(model, "Yesterday I met Wojciechowski at the station.")
    assert "Drahtesel" in translate_text(model, "A man repairs his bicycle.", glossary={"bicycle": "Drahtesel"})


def test_translate_preserves_source_repetition_and_uppercase(model):
    assert translate_text(model, "No, no, no!") == "Nein, nein, nein!"
    assert translate_text(model, "THE DOG IS SLEEPING.") == translate_text(model, "The dog is sleeping.").upper()


def test_translate_refuses_unsupported_language_by_name(model):
    with pytest.raises(anytell.AnytellError, match="Amharic"):
        model.translate("ሰላም ለዓለም ሁሉ ይሁን", "en")


def test_translate_is_batch_invariant(model):
    long_text = "The old man and " * 14 + "the dog went home."
    batch_results = model.translate([long_text, "The lamp is off.", long_text + " Yes."], "de")
    assert batch_results[1] == model.translate("The lamp is off.", "de")[0]


def test_images_and_texts_share_embedding_space(model, cat_path):
    vectors = model.embed(texts=["Eine Katze.", "Ein Feuerwehrauto."], images=[cat_path])
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5) and (vectors[:2] @ vectors[2]).argmax() == 0
    predictions = model.classify(
        ["animal", "food", "sport"], texts=["On mange une pizza.", "他们在踢足球。"], images=[cat_path]
    )
    assert [prediction.label for prediction in predictions] == ["food", "sport", "animal"]


def test_explain_scores_caption_fit_and_ranks_sidecars(cat_path, capsys):
    def compute_fit(caption):
        assert main(["explain", str(cat_path), caption, "--format", "jsonl"]) == 0
        records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
        assert [record["word"] for record in records] == caption[:-1].split()
        return records[0]["fit"]

    assert compute_fit("A cat looks at the camera.") > 0 > compute_fit("A man rides a motorcycle.")
    for name, caption in {"cat": "A cat looks at the camera.", "wrong": "A man rides a motorcycle."}.items():
        cat_path.with_stem(name).write_bytes(cat_path.read_bytes())
        cat_path.with_name(f"{name}.txt").write_text(caption)
    assert main(["explain", str(cat_path.parent), "--top", "1"]) == 0
    assert "wrong.jpg" in capsys.readouterr().out


def test_zeronlg_accepts_upstream_call_signatures(cat_path):
    model = ZeroNLG("zeronlg-4langs-vc")
    (caption,) = model.forward(images=str(cat_path), lang="en", num_beams=3, task="caption")
    assert "cat" in caption and model.forward_caption([[Image.open(cat_path)]], None, 8, "en") == [caption]
    outputs = model.forward_caption(images=str(cat_path), lang="en", return_all=True)
    assert model.forward_caption(image_embs=outputs["source_embedding"], lang="en") == outputs["results_at_teacher"]
    assert "女孩" in ZeroNLG("zeronlg-4langs-mt").forward_translate(texts="a girl and a boy are playing", lang="zh")[0]
    with pytest.raises(ValueError, match="task"):
        model.forward(images=str(cat_path), lang="en")


def run_isolated_cli(blocked_modules, *arguments, **environment):
    """Run the CLI in a subprocess where importing `blocked_modules` and opening network connections both fail."""
    program = f"""
import sys
sys.modules.update(dict.fromkeys({blocked_modules!r}))
def block_network(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError("no network")
sys.addaudithook(block_network)
from anytell.apps.cli import main
sys.exit(main(sys.argv[1:]))"""
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, encoding="utf-8", check=False)


def test_bundled_model_runs_without_cache_network_or_torch(cat_path, tmp_path):
    assert main(["models", "--download", str(tmp_path / "all")]) == 0
    empty_caches = {"ANYTELL_CACHE": str(tmp_path / "cache"), "HF_HOME": str(tmp_path / "hub")}
    for arguments, expected in (
        (["caption", cat_path], "cat"),
        (["translate", "A dog runs. A cat sleeps.", "--to", "de"], "Katze"),
    ):
        process = run_isolated_cli(
            ["torch", "huggingface_hub"], *arguments, "--model", tmp_path / "all", **empty_caches
        )
        assert process.returncode == 0 and "preparing" not in process.stderr and expected in process.stdout
    uncached_process = run_isolated_cli(["torch"], "caption", cat_path, HF_HUB_OFFLINE="1", **empty_caches)
    assert uncached_process.returncode == 1 and "anytell models --download" in uncached_process.stderr.splitlines()[-1]
    assert "Traceback" not in uncached_process.stderr


def test_train_without_torch_reports_required_extra(tmp_path):
    process = run_isolated_cli(["torch"], "train", "bridge", "data=x", "--output", tmp_path)
    assert process.returncode == 2 and process.stderr.count("\n") == 1 and "[train]" in process.stderr


def test_load_disables_onnx_runtime_telemetry(tmp_path):
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("ORT_", "XDG_"))}
    program = "import os, anytell; anytell.load(); print(os.environ['ORT_DISABLE_TELEMETRY'])"
    output = subprocess.check_output([sys.executable, "-c", program], env=environment | {"HOME": str(tmp_path)})
    assert output.strip() == b"1" and not list(tmp_path.iterdir())  # telemetry would write a device id under HOME


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["translate", "Hi.", "--to", "xx", "--model", "small"], 2, "de, en, fr, ko, zh"),
        (["translate", "Hi.", "--to", "de", "--model", "nothing"], 2, "default, small, zero-shot"),
        (["translate", "Hi.", "--to", "de", "--model", "."], 1, "has no config.json"),
        (["translate", "Hi.", "--to", "de", "--device", "abacus"], 2, "abacus"),
        (["caption", "missing.jpg"], 1, "missing.jpg"),
    ],
)
def test_cli_reports_invalid_arguments_in_one_line(arguments, exit_code, message, capsys):
    assert main(arguments) == exit_code
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_load_rejects_newer_format_version(tmp_path):
    (tmp_path / "config.json").write_text('{"format": 99}')
    with pytest.raises(anytell.AnytellError, match="newer anytell"):
        anytell.load(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "expected"), [("models", "zero-shot"), ("languages", "Czech"), ("completion bash", "--beams")]
)
def test_cli_listing_contains_expected_entry(arguments, expected, capsys):
    assert main(arguments.split()) == 0 and expected in capsys.readouterr().out


def test_built_in_models_are_under_wheel_size_limit():
    assert sum(path.stat().st_size for path in BUILT_IN_DIRECTORY.rglob("*") if path.is_file()) < 90e6


def test_regular_texture_is_not_blank(model):
    assert not model.look([data.brick()])[0].is_blank

"""The metrics, and `anytell evaluate` on a fake model."""

import csv
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anytell
from anytell.apps import cli
from anytell.errors import AnytellError
from anytell.evaluation import metrics
from anytell.evaluation.classification import score_classes
from anytell.evaluation.metrics import ScoreWarning, caption_scores, compute_retrieval_recall, translation_scores
from anytell.runtime.results import Result

CAPTIONS = {
    "en": ["a red kite above the beach", "two dogs play in deep snow", "one man rides his old bike"],
    "de": ["ein roter Drachen am Strand", "zwei Hunde spielen im Schnee", "-der Mann fährt sein Rad"],
}


class OracleModel:
    """A fake `Model` that returns the references. Image `i.jpg` has one-hot embedding i and caption i of CAPTIONS."""

    name = "oracle"
    caption_languages = translation_languages = source_languages = tuple(CAPTIONS)

    def __init__(self):
        self.encoded_files = []

    def look(self, files, **_):
        self.encoded_files += files
        return self.sights(np.eye(3)[[int(file.stem) for file in files]])

    def sights(self, vectors, **_):
        return [SimpleNamespace(vector=vector) for vector in vectors]

    def describe(self, image_features, to, **_):
        return [Result(CAPTIONS[to][features.vector.argmax()].capitalize() + ".", to, 1) for features in image_features]

    def embed(self, texts, **_):
        return np.eye(3)[[CAPTIONS["en"].index(text) if text in CAPTIONS["en"] else 0 for text in texts]]

    def translate(self, texts, to, *, source, **_):
        return [Result(CAPTIONS[to][CAPTIONS[source].index(text)].upper(), to, 1) for text in texts]


@pytest.fixture
def model(tmp_path, monkeypatch):
    """An OracleModel that `evaluate` loads, in a working directory with images/, captions.tsv and pairs.tsv."""
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    for index in range(3):
        Path(f"images/{index}.jpg").touch()
    rows = [f"{index}.jpg\t{lang}\t{text}\n" for lang, texts in CAPTIONS.items() for index, text in enumerate(texts)]
    Path("captions.tsv").write_text("image\tlang\tcaption\n" + "".join(rows[:-1]) + "0.jpg\tcs\tdrak\n", "utf-8")
    rows = [f"{english}\t{german}\tano\n" for english, german in zip(*CAPTIONS.values(), strict=True)]
    Path("pairs.tsv").write_text("en\tde\tcs\n" + "".join(rows), "utf-8")
    oracle = OracleModel()
    monkeypatch.setattr(anytell, "load", lambda *_, **__: oracle)
    return oracle


@pytest.fixture
def run_evaluate(model, capsys):
    def run_command(arguments, expected_status=0):
        """Return the JSONL records, or standard error if `expected_status` is nonzero."""
        assert cli.main(["evaluate", *arguments.split(), "--format", "jsonl"]) == expected_status
        stdout, stderr = capsys.readouterr()
        return stderr if expected_status else [json.loads(line) for line in stdout.splitlines()]

    return run_command


def test_translation_scores_warns_on_tokenized_output_without_detokenizing():
    with pytest.warns(ScoreWarning, match="appears tokenized"):
        scores = translation_scores(["It is n't cold to@@ day ."], ["It isn't cold today."], "en")
    assert scores["BLEU"] < 20
    assert "tok:13a" in scores["signature"]


def test_translation_scores_uses_zh_tokenizer_for_chinese():
    scores = translation_scores(["小狗在草地上奔跑"], ["小狗在草地上睡觉"], "zh-CN")
    assert scores["BLEU"] == pytest.approx(100 * (6 / 8 * 5 / 7 * 4 / 6 * 3 / 5) ** 0.25)
    assert "tok:zh" in scores["signature"]


def test_caption_scores_omits_cider_with_warning_for_single_image():
    with pytest.warns(ScoreWarning, match="CIDEr.*corpus"):
        scores = caption_scores(["A red kite above the beach."], [["a red kite above the beach"]], "en")
    assert "CIDEr" not in scores
    assert scores["BLEU-4"] == pytest.approx(100)


def test_tokenize_caption_lowercases_and_segments_words():
    assert metrics.tokenize_caption("A dog's T-shirt, größer.", "en") == "a dog s t shirt größer"
    assert metrics.tokenize_caption("小狗在草地上奔跑。", "zh") == "小狗 在 草地 上 奔跑"


def test_get_java_scorer_class_raises_instead_of_downloading_dependencies(monkeypatch, tmp_path):
    monkeypatch.setattr(metrics.shutil, "which", lambda _: None)
    with pytest.raises(AnytellError, match="requires Java"):
        metrics.get_java_scorer_class("METEOR")
    monkeypatch.setattr(metrics.shutil, "which", lambda _: "java")
    monkeypatch.setattr("pycocoevalcap.spice.spice.__file__", str(tmp_path / "spice.py"))
    with pytest.raises(AnytellError, match="requires Stanford CoreNLP"):
        metrics.get_java_scorer_class("SPICE")


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 1000))
def test_retrieval_recall_matches_argsort_reference(seed):
    rng = np.random.default_rng(seed)
    text_embeddings, image_embeddings = rng.normal(size=(40, 4)), rng.normal(size=(20, 4))
    image_indices = rng.integers(20, size=40)
    similarity = text_embeddings @ image_embeddings.T
    recalls = compute_retrieval_recall(text_embeddings, image_embeddings, image_indices)
    for k in 1, 5, 10:
        text_hits = [index in np.argsort(-row)[:k] for index, row in zip(image_indices, similarity, strict=True)]
        image_hits = [index in image_indices[np.argsort(-similarity[:, index])[:k]] for index in set(image_indices)]
        assert recalls["text-to-image"][f"R@{k}"] == pytest.approx(100 * np.mean(text_hits))
        assert recalls["image-to-text"][f"R@{k}"] == pytest.approx(100 * np.mean(image_hits))


def test_retrieval_recall_is_zero_for_identical_embeddings():
    embeddings = np.ones((12, 1))
    recalls = compute_retrieval_recall(embeddings, embeddings, np.arange(12))
    assert {score for scores in recalls.values() for score in scores.values()} == {0}


def test_evaluate_captions_encodes_each_image_once_for_all_languages(run_evaluate, model):
    rows = run_evaluate("captions --data captions.tsv")
    assert [(row["lang"], row["pictures"], round(row["CIDEr"])) for row in rows] == [("en", 3, 1000), ("de", 2, 1000)]
    assert len(model.encoded_files) == 3


def test_evaluate_captions_writes_coco_results(run_evaluate):
    assert "one language" in run_evaluate("captions --data captions.tsv --output out.json", expected_status=2)
    run_evaluate("captions --data captions.tsv --to en --limit 2 --output out.json")
    assert json.loads(Path("out.json").read_text())[1:] == [{"image_id": 1, "caption": "Two dogs play in deep snow."}]
    assert "exists" in run_evaluate("captions --data captions.tsv --to en --output out.json", expected_status=1)


@pytest.mark.parametrize("data_path", ["clip.npz", "captions.tsv", "."])
def test_evaluate_uses_precomputed_embeddings_instead_of_image_files(run_evaluate, model, data_path):
    Path("images").rename("unused")
    np.savez("clip.npz", images=["2.jpg", "1.jpg", "0.jpg"], image_vectors=np.eye(3)[::-1])
    assert run_evaluate(f"captions --data {data_path} --vision clip --to en")[0]["ROUGE-L"] == 100
    assert [row["R@1"] for row in run_evaluate(f"retrieval --data {data_path} --to en")] == [100, 100]
    assert model.encoded_files == []


def test_evaluate_fails_on_missing_image_or_corrupt_archive(run_evaluate):
    Path("images/1.jpg").unlink()
    assert "1 of 3 images are missing" in run_evaluate("captions --data captions.tsv", expected_status=1)
    Path("clip.npz").write_text("no")
    assert "image_vectors" in run_evaluate("retrieval --data clip.npz", expected_status=1)


def test_evaluate_retrieval_reports_each_language_and_direction(run_evaluate):
    rows = run_evaluate("retrieval --data captions.tsv --to en,de")
    assert [(row["lang"], row["direction"], row["R@1"]) for row in rows] == [
        ("en", "text-to-image", 100),
        ("en", "image-to-text", 100),
        ("de", "text-to-image", 50),
        ("de", "image-to-text", 0),
    ]


def test_evaluate_translation_reports_each_direction_and_mean(run_evaluate):
    rows = run_evaluate("translation --data pairs.tsv --lowercase")
    assert [(row["direction"], round(row["BLEU"])) for row in rows] == [("en-de", 100), ("de-en", 100), ("mean", 100)]
    rows = run_evaluate("translation --data pairs.tsv --to en")
    assert [(row["direction"], row["BLEU"]) for row in rows] == [("de-en", 0)]


def test_evaluate_translation_reports_one_row_per_model(run_evaluate, monkeypatch):
    def load_model(name, **_):
        model = OracleModel()
        model.name = name
        if name == "copy":
            model.translation_languages = ("de",)
            model.translate = lambda texts, to, **_: [Result(text, to, 1) for text in texts]
        return model

    monkeypatch.setattr(anytell, "load", load_model)
    rows = run_evaluate("translation --data pairs.tsv --model copy --model oracle --lowercase")
    assert [(row["direction"], row["system"], round(row["BLEU"])) for row in rows] == [
        ("en-de", "copy", 0),
        ("en-de", "oracle", 100),
        ("de-en", "oracle", 100),
    ]


def test_evaluate_reports_that_models_are_combined(model, capsys):
    assert cli.main(["evaluate", "retrieval", "--data", "captions.tsv", "--model", "a", "--model", "b"]) == 0
    assert "a + b as one model" in capsys.readouterr().err


def test_score_classes_returns_precision_recall_and_confusion_matrix():
    scores = score_classes(["a", "a", "a", "b"], ["a", "b", "c", "b"])
    assert (scores.accuracy, scores.macro_f1) == pytest.approx((50, (50 + 200 / 3) / 2))
    expected_row = {"label": "b", "rows": 1, "precision": 50, "recall": 100, "F1": pytest.approx(200 / 3)}
    assert scores.rows[1] == expected_row | {"as a": 0, "as b": 1, "as c": 0}


def test_evaluate_rejects_unsupported_language_and_inapplicable_option(run_evaluate):
    assert "choose from en, de" in run_evaluate("translation --data pairs.tsv --to cs", expected_status=2)
    assert "does not apply" in run_evaluate("captions --data captions.tsv --lowercase", expected_status=2)


def test_evaluate_translation_reproduces_scores_from_saved_csv(run_evaluate, monkeypatch):
    model_rows = run_evaluate("translation --data pairs.tsv --lowercase --output out.csv")
    csv_row = list(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))[2]
    assert (csv_row["source"], csv_row["reference"]) == ("one man rides his old bike", "'-der Mann fährt sein Rad")
    monkeypatch.setattr(anytell, "load", None)
    for row in model_rows:
        row.pop("AUROC", None)  # the CSV has no confidence column
    assert run_evaluate("translation --data out.csv --lowercase") == [row | {"data": "out.csv"} for row in model_rows]


def test_evaluate_translation_compares_systems_by_paired_bootstrap(run_evaluate):
    system_outputs = {"correct": CAPTIONS["de"], "tied": CAPTIONS["de"], "incorrect": CAPTIONS["en"], "short": ["a"]}
    for name, lines in system_outputs.items():
        Path(name).write_text("\n".join(lines), "utf-8")
    command = "translation --data pairs.tsv --from en --to de"
    correct, tied, incorrect = run_evaluate(f"{command} --systems correct tied incorrect")
    assert (round(correct["BLEU"]), correct["BLEU p"], tied["BLEU p"], incorrect["BLEU"]) == (100, None, 1, 0)
    assert incorrect["BLEU p"] < 0.05
    run_evaluate(f"{command} --output out.csv")
    rows = run_evaluate(f"{command} --model m --systems correct out.csv")
    assert [row["system"] for row in rows] == ["oracle", "correct", "out.csv"]
    assert "has 1 lines, expected 3" in run_evaluate(f"{command} --systems short", expected_status=1)
    assert "match 6 directions" in run_evaluate("translation --data pairs.tsv --systems correct", expected_status=2)


def test_evaluate_text_format_prints_signature_and_single_line_warnings(model, capsys):
    cli.main(["evaluate", "translation", "--data", "pairs.tsv", "--lowercase"])
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[:3] for line in lines[:2]] == [["direction", "sentences", "BLEU"], ["en-de", "3", "100.0"]]
    assert lines[-1].startswith("BLEU for en-de, de-en: nrefs:1|case:lc")
    cli.main(["evaluate", "captions", "--data", "captions.tsv", "--to", "en", "--limit", "1"])
    assert capsys.readouterr().err.startswith("anytell: no CIDEr for en")

"""Word embeddings, their cross-lingual alignment, and the sentence encoders built on them."""

import gzip
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anytell
from anytell.errors import InputError, UsageError
from anytell.inputs.corpora.words import (
    WordVectors,
    is_word_vector_file,
    parse_vector_language,
    read_dictionary,
    read_word_vectors,
)
from anytell.runtime.text_encoder import l2_normalize
from anytell.training.recipes import RECIPES
from anytell.training.recipes.cross_lingual.word_alignment import align_vectors, compute_precision, search_csls
from anytell.training.recipes.cross_lingual.word_embeddings import (
    build_word_tokenizer,
    count_cooccurrences,
    merge_word_vectors,
    tokenize_words,
    train_word_vectors,
)
from tests.support.training import train_tiny_model

pytestmark = pytest.mark.usefixtures("isolated_cache")

VOCABULARY_SIZE = 120


def sample_sequences(count, seed):
    """Return `count` sequences of six word IDs.

    Each sequence samples words near a random center in a fixed latent space (Gumbel top-k), so every word has a
    distinct context distribution.
    """
    latent_vectors = l2_normalize(np.random.default_rng(0).normal(size=(VOCABULARY_SIZE, 6)))
    rng = np.random.default_rng(seed)
    logits = 7 * latent_vectors[rng.integers(VOCABULARY_SIZE, size=count)] @ latent_vectors.T
    return np.argsort(-logits - rng.gumbel(size=logits.shape))[:, :6].tolist()


def format_sentences(sequences, lang):
    return [" ".join(f"{lang}{word_id:03}" for word_id in word_ids) + "." for word_ids in sequences]


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def read_metrics(run_directory):
    return json.loads((run_directory / "metrics.jsonl").read_text())


def compute_retrieval_accuracy(model_directory):
    """Return the top-1 accuracy of German-to-English sentence retrieval."""
    model, sequences = anytell.load(model_directory), sample_sequences(300, 3)
    similarity = model.embed(format_sentences(sequences, "de")) @ model.embed(format_sentences(sequences, "en")).T
    return (similarity.argmax(1) == np.arange(300)).mean()


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("words")
    for seed, lang in enumerate(("en", "de")):  # different seeds, so the monolingual corpora are not parallel
        write_lines(directory / f"text.{lang}.txt", format_sentences(sample_sequences(4000, seed), lang))
    for split, word_ids in (("train", range(80)), ("test", range(78, VOCABULARY_SIZE + 3))):
        write_lines(directory / f"en-de.{split}.txt", (f"en{word_id:03} de{word_id:03}" for word_id in word_ids))
    sequences = sample_sequences(1500, 2)
    pairs = zip(format_sentences(sequences, "en"), format_sentences(sequences, "de"), strict=True)
    write_lines(directory / "pairs.en-de.tsv", map("\t".join, pairs))
    return directory


@pytest.fixture(scope="module")
def word_model(data_directory):
    """The output directory of `align-words`."""
    options = {"dictionary": data_directory / "en-de.train.txt", "test": data_directory / "en-de.test.txt", "width": 16}
    return train_tiny_model("align-words", data_directory / "words", data=data_directory / "text.*.txt", **options)


def test_align_words_translates_test_words_and_excludes_training_and_unknown_words(word_model):
    metrics = read_metrics(word_model)
    assert metrics["direction"] == "en-de"
    assert (metrics["words"], metrics["scored"], metrics["candidates"]) == (45, 40, VOCABULARY_SIZE)
    assert metrics["P@5"] >= metrics["P@1"] > 80


def test_word_model_embedding_is_mean_of_exported_vectors(word_model):
    german, model = read_word_vectors(word_model / "vectors" / "de.vec", VOCABULARY_SIZE), anytell.load(word_model)
    expected = l2_normalize(german.vectors[[german.word_to_index["de001"], german.word_to_index["de077"]]].mean(0))
    assert model.embed("DE001, de077!")[0] @ expected > 0.999
    assert np.linalg.norm(model.embed(["", "?!", "ฮ", "de001 " * 300]), axis=1) == pytest.approx(1, abs=1e-4)


def test_align_words_aligns_pretrained_vectors_with_reversed_dictionary_and_held_out_split(word_model, tmp_path):
    german = read_word_vectors(word_model / "vectors" / "de.vec", VOCABULARY_SIZE)
    rotated_vectors = german.vectors @ np.linalg.qr(np.random.default_rng(0).normal(size=(20, 16)))[0].T
    entries = zip(german.words, rotated_vectors, strict=True)
    write_lines(tmp_path / "pretrained.txt", (" ".join([word.upper(), *map(str, vector)]) for word, vector in entries))
    word_pairs = (f"De{word_id:03};en{word_id:03}" for word_id in range(VOCABULARY_SIZE))
    dictionary_path = write_lines(tmp_path / "pairs.csv", ["German;English", *word_pairs])
    data_paths = f"{word_model / 'vectors' / 'en.vec'},{tmp_path / 'pretrained.txt'}@de"
    metrics = read_metrics(
        train_tiny_model("align-words", tmp_path / "out", data=data_paths, dictionary=dictionary_path)
    )
    assert (metrics["test"], metrics["scored"]) == ("held out", 12) and metrics["P@1"] > 80


@pytest.mark.parametrize(
    ("filename", "line", "options", "expected_message"),
    [
        ("de-fr.txt", "a b", {}, "no dictionary pairs de with pivot=en"),
        ("en-fr.txt", "a b", {}, "no text in the requested language fr"),
        ("en-de.txt", "de001 en001", {"width": 4}, "columns are reversed"),
        ("en-de.txt", "a b", {"width": 500}, "fewer than width=500"),
        ("en-de.txt", "ice cream Eis", {}, "line 1: expected a word"),
        ("list.txt", "a b", {}, "does not declare its languages"),
    ],
)
def test_align_words_rejects_invalid_data_without_creating_output_directory(
    data_directory, tmp_path, filename, line, options, expected_message
):
    inputs = {"data": data_directory / "text.*", "dictionary": write_lines(tmp_path / filename, [line])}
    with pytest.raises(InputError, match=expected_message):
        train_tiny_model("align-words", tmp_path / "out", **inputs, **options)
    assert not (tmp_path / "out").exists()


def test_align_with_word_model_student_improves_retrieval(data_directory, word_model):
    options = {"data": data_directory / "pairs.en-de.tsv", "student": word_model, "steps": 60, "batch_tokens": 2048}
    model_directory = train_tiny_model("align", data_directory / "mean", **options)
    assert compute_retrieval_accuracy(model_directory) > max(0.9, compute_retrieval_accuracy(word_model))
    assert [component.kind for component in anytell.load(model_directory).parts] == ["text"]


def test_align_with_word_model_teacher_increases_similarity_to_english_embeddings(data_directory, word_model):
    options = {"student": word_model, "teacher": word_model, "mse": 5, "english": 1, "steps": 60, "batch_tokens": 2048}
    data_path = data_directory / "pairs.en-de.tsv"
    student = anytell.load(train_tiny_model("align", data_directory / "distilled", data=data_path, **options))
    teacher, sequences = anytell.load(word_model), sample_sequences(50, 3)
    german_sentences = format_sentences(sequences, "de")
    target_embeddings = teacher.embed(format_sentences(sequences, "en"))
    initial_similarity = (teacher.embed(german_sentences) * target_embeddings).sum()
    assert (student.embed(german_sentences) * target_embeddings).sum() > initial_similarity


def test_bilstm_encoder_learns_retrieval_and_agrees_across_batch_sizes_and_backends(data_directory, word_model):
    options = {"data": data_directory / "pairs.en-de.tsv", "student": word_model, "encoder": "bilstm", "steps": 80}
    model_directory = train_tiny_model("align", data_directory / "lstm", **options)
    assert compute_retrieval_accuracy(model_directory) > 0.75
    model = anytell.load(model_directory)
    texts = ["de001 de002 de003", "de003 de002 de001", "en004", "", "en005 en006 " * 9]
    batch_embeddings = model.embed(texts)
    assert np.allclose(batch_embeddings, np.concatenate([model.embed(text) for text in texts]), atol=1e-5)
    assert batch_embeddings[0] @ batch_embeddings[1] < 0.9999
    assert (anytell.load(model_directory, device="torch").embed(texts) * batch_embeddings).sum(1).min() > 0.995


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"student": "other", "encoder": "bilstm"}, "encoder=bilstm requires an `align-words` model"),
        ({"extends": "default"}, "no image tower"),
        ({"contrastive": 0}, "requires contrastive > 0"),
    ],
)
def test_align_rejects_incompatible_word_model_options(word_model, options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        RECIPES["align"].parse({"data": "x", "student": str(word_model)} | options)


@pytest.mark.parametrize(
    "content",
    [
        b"2 2\nthe 1 -0.5 \ncat 2e-1 3\n",
        b"\xef\xbb\xbf2 2\r\nThe\t1\t-.5\r\n\r\nthe 7 7\r\n\xc2\xa0 1 1\r\ncat 0.2 3.0",
        b"the 1 -0.5\n. . . 4 4\ncat 0.2 3\nbeyond the limit\n",
    ],
)
def test_read_word_vectors_parses_fasttext_and_glove_variants(tmp_path, content):
    (path := tmp_path / "cc.de.300.vec.gz").write_bytes(gzip.compress(content))
    word_vectors = read_word_vectors(path, 2)
    assert (parse_vector_language(path), word_vectors.words) == ("de", ["the", "cat"])
    assert np.allclose(word_vectors.vectors, [[1, -0.5], [0.2, 3]])


@pytest.mark.parametrize(
    "line",
    [b"b 1", b"b 1 2 3", b"b 1 nan", b"b 0,5 1", b"\xfc 1 2", b"b" * 2**20],
    ids=["missing_value", "extra_value", "nan", "decimal_comma", "invalid_utf8", "oversized_line"],
)
def test_read_word_vectors_reports_line_number_of_malformed_vector(tmp_path, line):
    (path := tmp_path / "de.vec").write_bytes(b"a 1 2\n" + line)
    with pytest.raises(InputError, match="line 2"):
        read_word_vectors(path, 9)


def test_is_word_vector_file_distinguishes_vectors_from_text(tmp_path):
    assert is_word_vector_file(write_lines(tmp_path / "a.txt", ["2 2", "the 0.1 0.2", "cat 0.3 0.4"]))
    assert not is_word_vector_file(write_lines(tmp_path / "b.txt", ["Results", "Chapter 1 2", "It was 3 4"]))


def test_read_dictionary_lowercases_and_accepts_tab_or_space_separator(tmp_path):
    path = write_lines(tmp_path / "EN-DE.0-5000.txt", ["Cat  Katze ", "", "ice cream\tEis", "cat katze"])
    (dictionary,) = read_dictionary(path)
    assert (dictionary.a, dictionary.b, dictionary.pairs) == ("en", "de", [("cat", "katze"), ("ice cream", "eis")])


def test_train_word_vectors_is_invariant_to_sentence_order_and_duplicates():
    sentences = format_sentences(sample_sequences(300, 0), "en")
    options = {"dimension": 4, "window_size": 3, "min_count": 2, "max_words": 50, "seed": 0}
    expected, actual = (train_word_vectors(corpus, "en", **options) for corpus in (sentences, sorted(sentences) * 2))
    assert actual.words == expected.words and np.array_equal(actual.vectors, expected.vectors)


def test_word_tokenizer_preserves_known_words_and_segments_unspaced_text():
    assert tokenize_words("नेपाली भाषा, Ça!", "ne") == ["नेपाली", "भाषा", "ça"]
    words, frequencies = ["the", "me", "theme", "火山", "火", "山", "भाषा"], np.array([1, 1, 1e-5, 0.1, 1, 1, 1])
    tokens = build_word_tokenizer(words, frequencies).encode("Theme, methe 火山爆山 भाषा").tokens
    assert tokens[1:-1] == ["theme", "me", "the", "火山", "爆", "山", "भाषा"]


def test_merge_word_vectors_weights_shared_word_by_frequency():
    vectors = np.eye(3, dtype=np.float32)
    merged, _ = merge_word_vectors([WordVectors(["the", "</s>", "die"], vectors), WordVectors(["die"], vectors[1:2])])
    assert merged.words == ["the", "die"] and np.allclose(merged.vectors[1], l2_normalize(np.array([0, 3, 1])))


@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=6), min_size=1, max_size=4), st.integers(1, 7))
def test_count_cooccurrences_matches_brute_force_count(sequences, window_size):
    expected = np.zeros((4, 4))
    for word_ids in sequences:
        for i, j in np.ndindex(len(word_ids), len(word_ids)):
            if i != j:
                expected[word_ids[i], word_ids[j]] += max(0, window_size + 1 - abs(i - j))
    sentence_indices = np.repeat(np.arange(len(sequences)), [len(word_ids) for word_ids in sequences])
    counts = count_cooccurrences(np.concatenate(sequences), sentence_indices, 4, window_size)
    assert np.array_equal(counts.toarray(), expected)


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(2, 300))
def test_search_csls_matches_reference_formula(seed, source_count):
    source, target = (
        l2_normalize(np.random.default_rng([seed, row_count]).normal(size=(row_count, 8)))
        for row_count in (source_count, 40)
    )
    cosines = source @ target.T
    scores = 2 * cosines - np.sort(cosines, 1)[:, -10:].mean(1, keepdims=True) - np.sort(cosines, 0)[-10:].mean(0)
    assert np.array_equal(search_csls(source, target, np.arange(source_count), 3), np.argsort(-scores, axis=1)[:, :3])


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(0, 2))
def test_align_vectors_inverts_random_orthogonal_transform(seed, refinement_count):
    rng, index_pairs = np.random.default_rng(seed), np.arange(50).repeat(2).reshape(-1, 2)
    target = l2_normalize(rng.normal(size=(50, 8)))
    source = target @ np.linalg.qr(rng.normal(size=(8, 8)))[0]
    aligned = align_vectors(source, target, index_pairs[:12], refinement_count)
    assert np.allclose(aligned, target)
    assert compute_precision(aligned, target, index_pairs[12:]) == {"P@1": 100, "P@5": 100}

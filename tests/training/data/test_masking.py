"""Tests of lexicon parsing, word categories and the sampling probabilities of the masking strategies."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from anytell.errors import InputError, UsageError
from anytell.inputs.corpora.lexicons import Lexicons, read_lexicons
from anytell.inputs.corpora.word_categories import WordClassifier
from anytell.training.data.masking import STRATEGIES, Masker, choose_masking, mask_words
from anytell.training.recipes.masking.options import WordMasking

LEXICON_FILES = {
    "objects_vocab.txt": "dog\nball\nbear\ntelevision,tv\nfire hydrant\ntop\n",
    "attributes_vocab.txt": "red\ngray,grey\n",
    "relations_vocab.txt": "on,on top of,sitting on,are on\nholding,is holding a\n",
    "concreteness.tsv": "dog\t4.85\nball\t5\nred\t4.24\ngrass\t4.93\nthe\t1.43\nHot dog\t5\n",
}
SENTENCE = "The dog chases a red ball on the grass."
SAMPLE_COUNT = 10_000


@pytest.fixture(scope="module")
def lexicon_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lexicons")
    for filename, text in (LEXICON_FILES | {"glove.txt": "the 0.4 0.2\n"}).items():
        (directory / filename).write_text(text)
    return directory


@pytest.fixture(scope="module")
def word_classifier(lexicon_directory):
    return WordClassifier(read_lexicons([lexicon_directory]))


def estimate_selection_frequencies(strategy, words):
    rng = np.random.default_rng(0)
    counts = Counter(index for _ in range(SAMPLE_COUNT) for index in STRATEGIES[strategy](words, rng))
    return [counts[index] / SAMPLE_COUNT for index in range(len(words))]


@pytest.mark.parametrize(
    ("strategy", "sentence", "expected"),
    [
        ("baseline", SENTENCE, [0.15] * 10),
        ("objects", SENTENCE, [0, 0.5, 0, 0, 0, 0.5, 0, 0, 0, 0]),
        ("objects", "A cat sleeps.", [0, 0.5, 0.5, 0]),
        ("objects", "It is.", [1 / 3] * 3),
        ("content", SENTENCE, [0.04, 0.16, 0.16, 0.04, 0.16, 0.16, 0.04, 0.04, 0.16, 0.04]),
        ("content", "Dogs sleep", [0.5, 0.5]),
        ("concrete", SENTENCE, [0, 0.15, 0, 0, 0, 0.55, 0, 0, 0.30, 0]),
        ("concrete", "Red dogs.", [0.30 / 0.85, 0.55 / 0.85, 0]),
        ("concrete", "A cat.", [0, 1, 0]),
    ],
)
def test_strategy_selects_words_with_expected_probabilities(word_classifier, strategy, sentence, expected):
    frequencies = estimate_selection_frequencies(strategy, word_classifier(sentence))
    assert frequencies == pytest.approx(expected, abs=0.015)
    assert [frequency == 0 for frequency in frequencies] == [probability == 0 for probability in expected]


def test_mask_words_applies_80_10_10_rule_per_word():
    rng = np.random.default_rng(0)
    sequences = [mask_words([5, 6, 7, 8], [[1, 2]], rng, 3, range(100, 200)) for _ in range(SAMPLE_COUNT)]
    outcome_counts = Counter(tuple(min(token_id, 100) for token_id in sequence) for sequence in sequences)
    frequencies = {outcome: count / SAMPLE_COUNT for outcome, count in outcome_counts.items()}
    assert frequencies == pytest.approx({(5, 3, 3, 8): 0.8, (5, 100, 100, 8): 0.1, (5, 6, 7, 8): 0.1}, abs=0.01)


@given(st.text(st.characters(codec="utf-8"), max_size=30) | st.just(SENTENCE), st.sampled_from(list(STRATEGIES)))
def test_word_spans_cover_any_text_and_strategy_selects_valid_indices(word_classifier, text, strategy):
    words = word_classifier(text)
    assert "".join(text[slice(*word.span)] for word in words) == "".join(text.split())
    selected_indices = STRATEGIES[strategy](words, np.random.default_rng(0))
    assert set(selected_indices) <= set(range(len(words)))
    assert strategy == "baseline" or len(selected_indices) == min(len(words), 1)


def test_word_classifier_assigns_categories(word_classifier):
    def get_categories(sentence):
        return {word.text: word.category for word in word_classifier(sentence)}

    assert get_categories("A bear is holding the boy's grey balls.") == {
        **dict.fromkeys(["a", "is", "the", "'s"], "stop word"),
        **dict.fromkeys(["bear", "balls"], "object"),
        "holding": "relationship",
        "boy": "other content",
        "grey": "attribute",
        ".": "punctuation",
    }
    assert get_categories("They bear it")["bear"] == "other content"
    categories = get_categories("sitting on top of a fire hydrant")
    expected = {"sitting": "relationship", "of": "relationship", "top": "stop word", "hydrant": "object"}
    assert categories.items() >= expected.items()
    assert set(get_categories("sitting hydrant").values()) == {"other content"}
    canonical_objects = [word_classifier.get_canonical_object(word) for word in ("dogs", "tv", "sky")]
    assert canonical_objects == ["dog", "television", "sky"]
    assert [word.text for word in word_classifier("一只dog在跑 कुत्ता")] == ["一", "只", "dog", "在", "跑", "कुत्ता"]


def test_masker_masks_all_subword_pieces_of_a_word(word_classifier):
    tokens = ["[UNK]", "[CLS]", "[SEP]", "[MASK]", "A", "do", "##g", "sleeps", "."]
    tokenizer = Tokenizer(models.WordPiece({token: index for index, token in enumerate(tokens)}, unk_token="[UNK]"))
    tokenizer.add_special_tokens(tokens[:4])
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    rngs = map(np.random.default_rng, range(500))
    masker = Masker("objects", word_classifier)
    token_ids = np.array(list(masker.mask_texts(["… A dog sleeps."] * 500, rngs, tokenizer, 3)))
    assert (np.delete(token_ids, [5, 6], axis=1) == [1, 8, 8, 8, 4, 7, 8, 2]).all()
    assert ((token_ids[:, 5] == 3) == (token_ids[:, 6] == 3)).all() and token_ids[:, 5:7].min() == 3
    assert (token_ids[:, 5] == 3).mean() == pytest.approx(0.8, abs=0.05)


def test_choose_masking_returns_probability_or_masker(lexicon_directory, word_classifier):
    def parse_masking(**options):
        return choose_masking(WordMasking.parse({"data": "x", "masking": 0.05} | options))

    assert parse_masking() == parse_masking(strategy="none") == 0.05
    object_masker = parse_masking(strategy="objects", lexicons=str(lexicon_directory))
    assert str(object_masker) == str(Masker("objects", word_classifier))
    assert str(parse_masking(strategy="content")) != str(Masker("content", word_classifier))
    with pytest.raises(UsageError, match="lexicon of concreteness"):
        parse_masking(strategy="concrete", lexicons=str(lexicon_directory / "objects_vocab.txt"))


@pytest.mark.parametrize(
    ("filename", "text"),
    [
        ("concreteness.tsv", "Dog\t4.85\r\n\r\nhot dog\t5\r\n"),
        ("Concreteness.CSV", "dog;4,85\nhot dog;5\n"),
        ("Concreteness_ratings.txt", "Word\tBigram\tConc.M\tConc.SD\ndog\t0\t4.85\t0.4\nhot dog\t1\t5\t0\n"),
        ("concreteness.csv", "My ratings\n\nword,rating\ndog,4.85\nhot dog,5\n"),
    ],
)
def test_read_lexicons_parses_concreteness_file_variants(tmp_path, filename, text):
    (tmp_path / filename).write_text(text, "utf-16")
    assert read_lexicons([tmp_path]) == Lexicons(concreteness={"dog": 4.85, "hot dog": 5})


@pytest.mark.parametrize(
    ("filename", "text", "expected_message"),
    [
        ("words.txt", "dog\n", "filename must contain exactly one of"),
        ("objects_and_attributes.txt", "dog\n", "filename must contain exactly one of"),
        ("objects.txt", "\n", "contains no objects"),
        ("concreteness.tsv", "dog\t4\ncat\tnan\n", "'cat' is 'nan'"),
    ],
)
def test_read_lexicons_rejects_invalid_file(tmp_path, filename, text, expected_message):
    (tmp_path / filename).write_text(text)
    for path in (tmp_path, tmp_path / filename):
        with pytest.raises(InputError, match=expected_message):
            read_lexicons([path])

"""Word embeddings by truncated SVD of positive pointwise mutual information (PPMI), and a tower that averages them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import count

import numpy as np
import regex
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from anytell.errors import InputError
from anytell.inputs.corpora.words import WordVectors
from anytell.network.towers import TowerModule, build_tower
from anytell.runtime.model_directory.config import StackConfig, TowerConfig
from anytell.runtime.text_encoder import WINDOW_TOKENS, l2_normalize
from anytell.runtime.vocabulary.tokenization import BOS_ID, EOS_ID, MASK_ID, SPECIAL_TOKENS, UNK_ID
from anytell.training.data.word_alignment import find_word_spans

WORD_PATTERN = regex.compile(r"\w+")  # unlike in `re`, \w matches the vowel signs of Indic scripts
CONTEXT_SMOOTHING_EXPONENT = 0.75  # applied to context frequencies; reduces PMI's bias toward rare contexts
SINGULAR_VALUE_EXPONENT = 1.25  # above 1 upweights the leading components, which languages have in common
PIECE_PENALTY = 20  # per Unigram piece; exceeds every -log(frequency), so an in-vocabulary word is never split
SPECIAL_TOKEN_NORM = 1e-3  # small, so special tokens matter only in a text with no in-vocabulary word


def tokenize_words(text: str, lang: str) -> list[str]:
    """Return the lowercase words of `text`."""
    text = text.lower()
    if lang.startswith("zh"):
        return [text[start:stop] for start, stop in find_word_spans(text, "zh")]
    return WORD_PATTERN.findall(text)


def _encode_corpus(
    sentences: Iterable[str], lang: str, min_count: int, max_words: int
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the vocabulary by descending frequency, and the word ID and sentence index of each in-vocabulary token."""
    word_to_raw_id: dict[str, int] = defaultdict(count().__next__)  # IDs in order of first occurrence
    raw_id_list: list[int] = []
    sentence_lengths = []
    for sentence in sentences:
        words = tokenize_words(sentence, lang)
        raw_id_list += map(word_to_raw_id.__getitem__, words)
        sentence_lengths.append(len(words))
    raw_ids = np.array(raw_id_list, np.int32)
    word_counts = dict(zip(word_to_raw_id, np.bincount(raw_ids).tolist(), strict=True))
    frequent_words = (word for word in word_counts if word_counts[word] >= min_count)
    vocabulary = sorted(frequent_words, key=lambda word: (-word_counts[word], word))[:max_words]
    raw_id_to_word_id = np.full(len(word_to_raw_id), -1, np.int32)
    raw_id_to_word_id[[word_to_raw_id[word] for word in vocabulary]] = np.arange(len(vocabulary))
    word_ids = raw_id_to_word_id[raw_ids]
    sentence_indices = np.repeat(np.arange(len(sentence_lengths), dtype=np.int32), sentence_lengths)
    in_vocabulary = word_ids >= 0
    return vocabulary, word_ids[in_vocabulary], sentence_indices[in_vocabulary]


def count_cooccurrences(
    word_ids: np.ndarray, sentence_indices: np.ndarray, vocabulary_size: int, window_size: int
) -> sparse.csr_array:
    """Return symmetric within-sentence co-occurrence counts. Weights decay linearly with distance, as in word2vec."""
    counts = sparse.csr_array((vocabulary_size, vocabulary_size), dtype=np.float32)
    for distance in range(1, window_size + 1):
        in_same_sentence = sentence_indices[distance:] == sentence_indices[:-distance]
        if not in_same_sentence.any():
            break
        weights = np.full(in_same_sentence.sum(), window_size + 1 - distance, np.float32)
        coordinates = word_ids[distance:][in_same_sentence], word_ids[:-distance][in_same_sentence]
        counts += sparse.csr_array((weights, coordinates), shape=counts.shape)
    return counts + counts.T


def compute_ppmi(counts: sparse.csr_array) -> sparse.csr_array:
    """Return the PPMI matrix of the co-occurrence `counts`, with context distribution smoothing."""
    word_totals, matrix = counts.sum(1), counts.tocoo()
    smoothed_totals = word_totals**CONTEXT_SMOOTHING_EXPONENT
    context_probabilities = smoothed_totals / smoothed_totals.sum()
    matrix.data = np.log(matrix.data / (word_totals[matrix.row] * context_probabilities[matrix.col])).clip(0)
    matrix.eliminate_zeros()
    return matrix.tocsr()


def train_word_vectors(
    sentences: Iterable[str], lang: str, *, dimension: int, window_size: int, min_count: int, max_words: int, seed: int
) -> WordVectors:
    """Return PPMI-SVD word vectors. Duplicate sentences count once, and the result is independent of their order."""
    vocabulary, word_ids, sentence_indices = _encode_corpus(dict.fromkeys(sentences), lang, min_count, max_words)
    if len(vocabulary) < dimension:
        raise InputError(
            f"the {lang} text has {len(vocabulary)} words with min_count={min_count}, fewer than width={dimension}; "
            "add text, or lower min_count or width"
        )
    counts = count_cooccurrences(word_ids, sentence_indices, len(vocabulary), window_size)
    if not counts.nnz:
        raise InputError(f"the {lang} text has no line with two in-vocabulary words; expected sentences, one per line")
    ppmi = normalize(compute_ppmi(counts), copy=False)  # L2-normalize the rows, so rare words also affect the SVD
    u, singular_values, _ = randomized_svd(ppmi, dimension, n_oversamples=30, n_iter=3, random_state=seed)
    return WordVectors(vocabulary, (u * singular_values**SINGULAR_VALUE_EXPONENT).astype(np.float32))


def merge_word_vectors(language_vectors: Collection[WordVectors]) -> tuple[WordVectors, np.ndarray]:
    """Return one embedding table for all languages, and each word's frequency estimated as 1 / rank (Zipf's law).

    A word that occurs in several languages gets the frequency-weighted mean of its vectors.
    """
    all_words = (word for word_vectors in language_vectors for word in word_vectors.words)
    words = list(dict.fromkeys(word for word in all_words if WORD_PATTERN.fullmatch(word)))
    dimension = next(iter(language_vectors)).vectors.shape[1]
    merged = WordVectors(words, np.zeros((len(words), dimension), np.float32))
    frequencies = np.zeros(len(words))
    for word_vectors in language_vectors:
        ranks = np.flatnonzero([word in merged.word_to_index for word in word_vectors.words])
        merged_indices = [merged.word_to_index[word_vectors.words[rank]] for rank in ranks]
        merged.vectors[merged_indices] += word_vectors.vectors[ranks] / (ranks[:, None] + 1).astype(np.float32)
        frequencies[merged_indices] += 1 / (ranks + 1)
    return WordVectors(words, l2_normalize(merged.vectors)), frequencies / len(language_vectors)


def build_word_tokenizer(words: list[str], frequencies: np.ndarray) -> Tokenizer:
    """Return a Unigram tokenizer over `words`.

    It segments an out-of-vocabulary word or unspaced text into the fewest words, and breaks ties by frequency.
    """
    word_scores = zip(words, (np.log(frequencies) - PIECE_PENALTY).tolist(), strict=True)
    tokenizer = Tokenizer(models.Unigram([*((token, 0.0) for token in SPECIAL_TOKENS), *word_scores], UNK_ID))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(WORD_PATTERN.pattern), "removed", invert=True)
    tokenizer.post_processor = processors.BertProcessing(
        (SPECIAL_TOKENS[EOS_ID], EOS_ID), (SPECIAL_TOKENS[BOS_ID], BOS_ID)
    )
    return tokenizer


def build_averaging_tower(language_vectors: Collection[WordVectors]) -> tuple[TowerModule, Tokenizer]:
    """Return a zero-layer text tower that mean-pools the aligned `language_vectors`, and its tokenizer."""
    merged, frequencies = merge_word_vectors(language_vectors)
    dimension = merged.vectors.shape[1]
    special_embeddings = np.full((len(SPECIAL_TOKENS), dimension), SPECIAL_TOKEN_NORM / dimension**0.5, np.float32)
    embeddings = np.concatenate([special_embeddings, merged.vectors])
    stack = StackConfig(layers=0, width=dimension, heads=1, hidden=0, pre_norm=False)
    config = TowerConfig(
        model_type="text_transformer",
        stack=stack,
        positions=WINDOW_TOKENS,
        words=len(embeddings),
        input_norm=False,
        mask_token=MASK_ID,
    )
    tensors = {"words.table": embeddings, "positions": np.zeros((WINDOW_TOKENS, dimension), np.float32)}
    return build_tower(config, tensors), build_word_tokenizer(merged.words, frequencies)

"""The `align-words` recipe: supervised MUSE alignment of word embeddings, with Procrustes refinement and CSLS.

It writes the aligned embeddings, and a text tower that averages them.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from anytell.errors import InputError
from anytell.inputs.corpora import Bitext
from anytell.inputs.corpora.words import (
    WordVectors,
    is_word_vector_file,
    parse_vector_language,
    read_dictionary,
    read_word_vectors,
    write_word_vectors,
)
from anytell.inputs.files import write_atomic
from anytell.inputs.languages import normalize_language
from anytell.runtime.text_encoder import l2_normalize
from anytell.training.data.datasets import expand_sources, read_monolingual, require_languages
from anytell.training.model_card import write_model_metadata
from anytell.training.progress import track_progress
from anytell.training.recipes.cross_lingual.options import AlignWordsOptions
from anytell.training.recipes.cross_lingual.word_embeddings import build_averaging_tower, train_word_vectors
from anytell.training.recipes.zeronlg.students import write_text_component
from anytell.training.run_directory import initialize_run_directory

logger = logging.getLogger(__name__)

CSLS_NEIGHBOR_COUNT = 10
REFINEMENT_VOCABULARY_SIZE = 12_000  # most frequent words per language that are searched for mutual nearest neighbors
SIMILARITY_CHUNK_ELEMENTS = 1 << 22  # similarity matrix elements that are computed at once

type VectorsByLanguage = dict[str, WordVectors]


def center_and_normalize(vectors: np.ndarray) -> np.ndarray:
    """L2-normalize the rows of `vectors`, subtract their mean, and L2-normalize them again."""
    vectors = l2_normalize(vectors)
    return l2_normalize(vectors - vectors.mean(0))


def solve_procrustes(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the orthogonal matrix W that minimizes the Frobenius norm of `source @ W - target`."""
    u, _, vh = np.linalg.svd(source.T @ target, full_matrices=False)
    return u @ vh


def _search_top_k(
    queries: np.ndarray, keys: np.ndarray, top_k: int, key_penalties: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores and indices, both [queries, top_k], of the largest dot products minus `key_penalties`."""
    transposed_keys = torch.from_numpy(keys).T
    score_chunks, index_chunks = [], []
    for query_chunk in torch.from_numpy(queries).split(max(128, SIMILARITY_CHUNK_ELEMENTS // len(keys))):
        similarity = query_chunk @ transposed_keys
        if key_penalties is not None:
            similarity -= torch.from_numpy(key_penalties)
        scores, indices = similarity.topk(min(top_k, len(keys)))
        score_chunks.append(scores)
        index_chunks.append(indices)
    return torch.cat(score_chunks).numpy(), torch.cat(index_chunks).numpy()


def search_csls(source: np.ndarray, target: np.ndarray, source_indices: np.ndarray, top_k: int) -> np.ndarray:
    """Return the `top_k` target indices for each of `source_indices`, ranked by CSLS: 2 cos(x, y) - r(x) - r(y).

    r is a word's mean cosine similarity to its nearest neighbors in the other language, which penalizes hubs.
    r(x) is constant over the candidates of x, and is omitted.
    """
    neighbor_similarities, _ = _search_top_k(target, source, CSLS_NEIGHBOR_COUNT)
    _, target_indices = _search_top_k(source[source_indices], target, top_k, neighbor_similarities.mean(1) / 2)
    return target_indices


def find_mutual_neighbors(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the (source index, target index) pairs [pairs, 2] that are mutual nearest neighbors by CSLS."""
    source_to_target = search_csls(source, target, np.arange(len(source)), 1)[:, 0]
    target_to_source = search_csls(target, source, np.arange(len(target)), 1)[:, 0]
    source_indices = np.flatnonzero(target_to_source[source_to_target] == np.arange(len(source)))
    return np.stack([source_indices, source_to_target[source_indices]], axis=1)


def align_vectors(source: np.ndarray, target: np.ndarray, index_pairs: np.ndarray, refinement_count: int) -> np.ndarray:
    """Map `source` into the space of `target` by orthogonal Procrustes on `index_pairs`.

    Each refinement solves again, on `index_pairs` plus the mutual nearest neighbors under the previous solution.
    """
    rotation = solve_procrustes(source[index_pairs[:, 0]], target[index_pairs[:, 1]])
    for _ in range(refinement_count):
        rotated_source = l2_normalize(source[:REFINEMENT_VOCABULARY_SIZE] @ rotation)
        induced_pairs = find_mutual_neighbors(rotated_source, target[:REFINEMENT_VOCABULARY_SIZE])
        all_pairs = np.concatenate([index_pairs, induced_pairs])
        rotation = solve_procrustes(source[all_pairs[:, 0]], target[all_pairs[:, 1]])
    return l2_normalize(source @ rotation)


def compute_precision(source: np.ndarray, target: np.ndarray, index_pairs: np.ndarray) -> dict[str, float]:
    """Return P@1 and P@5: the percentage of source words in `index_pairs` with a translation in the CSLS top k."""
    translations = defaultdict(list)
    for source_index, target_index in index_pairs.tolist():
        translations[source_index].append(target_index)
    predictions = search_csls(source, target, np.array(list(translations)), 5)
    hits = np.array(
        [np.isin(predicted, expected) for predicted, expected in zip(predictions, translations.values(), strict=True)]
    )
    return {f"P@{k}": round(100 * float(hits[:, :k].any(1).mean()), 1) for k in (1, 5)}


def _read_dictionaries(patterns: Sequence[str]) -> list[Bitext]:
    return [
        replace(dictionary, pairs=source.sample_items(dictionary.pairs))
        for source in expand_sources(patterns, ())
        for dictionary in read_dictionary(source.path)
    ]


def _collect_word_pairs(dictionaries: list[Bitext], source_lang: str, target_lang: str) -> list[tuple[str, str]]:
    """Return the (source word, target word) pairs from `dictionaries` of either direction."""
    forward_pairs: list[tuple[str, str]] = []
    reversed_pairs: list[tuple[str, str]] = []
    for dictionary in dictionaries:
        if (dictionary.a, dictionary.b) == (source_lang, target_lang):
            forward_pairs.extend(dictionary.pairs)
        if (dictionary.b, dictionary.a) == (source_lang, target_lang):
            reversed_pairs.extend((source_word, target_word) for target_word, source_word in dictionary.pairs)
    return forward_pairs + reversed_pairs


def _list_languages(train_dictionaries: list[Bitext], test_dictionaries: list[Bitext], pivot: str) -> list[str]:
    """Return the languages of all dictionaries, `pivot` first. Each needs a training dictionary with `pivot`."""
    codes = [lang for dictionary in train_dictionaries + test_dictionaries for lang in (dictionary.a, dictionary.b)]
    languages = list(dict.fromkeys([pivot, *codes]))
    for lang in languages[1:]:
        if not _collect_word_pairs(train_dictionaries, lang, pivot):
            raise InputError(f"no dictionary pairs {lang} with pivot={pivot}; add one to dictionary=, or change pivot=")
    return languages


def _load_or_train_vectors(recipe: AlignWordsOptions, languages: list[str]) -> VectorsByLanguage:
    """Return normalized word vectors per language: from its vector file in `recipe.data`, or trained on its text."""
    vector_paths: dict[str, Path] = {}
    texts: dict[str, list[str]] = defaultdict(list)
    for source in expand_sources(recipe.data, recipe.layout):
        if not is_word_vector_file(source.path):
            for _, lang, sentences in read_monolingual([source], languages, None):
                texts[lang] += sentences
            continue
        lang = normalize_language(source.lang or parse_vector_language(source.path))
        if vector_paths.setdefault(lang, source.path) != source.path:
            raise InputError(
                f"data has two word vector files for {lang}, {vector_paths[lang]} and {source.path}; expected one"
            )
    require_languages(languages, vector_paths.keys() | texts.keys())
    vectors_by_language = {}
    for lang in track_progress("training word vectors", "language", languages):
        if lang in vector_paths:
            word_vectors = read_word_vectors(vector_paths[lang], recipe.words)
        else:
            word_vectors = train_word_vectors(
                texts.pop(lang),
                lang,
                dimension=recipe.width,
                window_size=recipe.window,
                min_count=recipe.min_count,
                max_words=recipe.words,
                seed=recipe.seed,
            )
        vectors_by_language[lang] = replace(word_vectors, vectors=center_and_normalize(word_vectors.vectors))
    return vectors_by_language


def _get_index_pairs(word_pairs: list[tuple[str, str]], source: WordVectors, target: WordVectors) -> np.ndarray:
    """Return the sorted, distinct index pairs [pairs, 2] of the `word_pairs` that are in both vocabularies."""
    index_pairs = {
        (source.word_to_index[source_word], target.word_to_index[target_word])
        for source_word, target_word in word_pairs
        if source_word in source.word_to_index and target_word in target.word_to_index
    }
    return np.array(sorted(index_pairs), int).reshape(-1, 2)


def _split_dictionaries(
    dictionaries: list[Bitext], vectors: VectorsByLanguage, pivot: str
) -> tuple[list[Bitext], list[Bitext]]:
    """Return training and test dictionaries.

    The least frequent 10% of `pivot` words are held out, because the words missing from a dictionary are mostly rare.
    """
    train_dictionaries, test_dictionaries = [], []
    for lang in vectors:
        if lang == pivot:
            continue
        word_pairs = _collect_word_pairs(dictionaries, pivot, lang)
        pivot_indices = np.unique(_get_index_pairs(word_pairs, vectors[pivot], vectors[lang])[:, 0])
        train_count = len(pivot_indices) - len(pivot_indices) // 10
        test_words = {vectors[pivot].words[index] for index in pivot_indices[train_count:]}
        train_dictionaries.append(Bitext("", pivot, lang, [pair for pair in word_pairs if pair[0] not in test_words]))
        test_dictionaries.append(
            Bitext("held out", pivot, lang, [pair for pair in word_pairs if pair[0] in test_words])
        )
    return train_dictionaries, test_dictionaries


def _align_to_pivot(
    lang: str, pivot: str, vectors: VectorsByLanguage, dictionaries: list[Bitext], refinement_count: int
) -> WordVectors:
    source, target = vectors[lang], vectors[pivot]
    index_pairs = _get_index_pairs(_collect_word_pairs(dictionaries, lang, pivot), source, target)
    if len(index_pairs) < 2:
        raise InputError(
            f"dictionary has {len(index_pairs)} {pivot}-{lang} pairs with word vectors, expected at least 2; "
            "check whether its columns are reversed"
        )
    return replace(source, vectors=align_vectors(source.vectors, target.vectors, index_pairs, refinement_count))


def _evaluate_dictionary(
    test_dictionary: Bitext, train_dictionaries: list[Bitext], vectors: VectorsByLanguage
) -> dict[str, Any]:
    """Score word translation on the in-vocabulary test pairs whose source word is not in `train_dictionaries`."""
    source_lang, target_lang = test_dictionary.a, test_dictionary.b
    source, target = vectors[source_lang], vectors[target_lang]
    train_words = {word for word, _ in _collect_word_pairs(train_dictionaries, source_lang, target_lang)}
    unseen_pairs = [pair for pair in test_dictionary.pairs if pair[0] not in train_words]
    index_pairs = _get_index_pairs(unseen_pairs, source, target)
    record = {
        "direction": f"{source_lang}-{target_lang}",
        "test": test_dictionary.name,
        "words": len({word for word, _ in test_dictionary.pairs}),
        "scored": len(np.unique(index_pairs[:, 0])),
        "candidates": len(target.words),
    }
    if len(index_pairs):
        record |= compute_precision(source.vectors, target.vectors, index_pairs)
    return record


def align_word_embeddings(recipe: AlignWordsOptions, output_directory: Path) -> None:
    """Align every language to `recipe.pivot`, and write `vectors/LANG.vec`, `metrics.jsonl` and the text tower."""
    train_dictionaries, test_dictionaries = _read_dictionaries(recipe.dictionary), _read_dictionaries(recipe.test)
    pivot = normalize_language(recipe.pivot)
    languages = _list_languages(train_dictionaries, test_dictionaries, pivot)
    vectors = _load_or_train_vectors(recipe, languages)
    if not test_dictionaries:
        train_dictionaries, test_dictionaries = _split_dictionaries(train_dictionaries, vectors, pivot)
    for lang in languages[1:]:
        vectors[lang] = _align_to_pivot(lang, pivot, vectors, train_dictionaries, recipe.refinements)
    metric_lines = [
        json.dumps(_evaluate_dictionary(dictionary, train_dictionaries, vectors), ensure_ascii=False)
        for dictionary in test_dictionaries
    ]
    initialize_run_directory(recipe, output_directory)
    metrics_jsonl = "".join(f"{line}\n" for line in metric_lines)
    write_atomic(output_directory / "metrics.jsonl", metrics_jsonl.encode(), overwrite=True)
    (output_directory / "vectors").mkdir(exist_ok=True)
    for lang, word_vectors in vectors.items():
        write_word_vectors(output_directory / "vectors" / f"{lang}.vec", word_vectors)
    tower, tokenizer = build_averaging_tower(vectors.values())
    component_config = write_text_component(output_directory, tower, tokenizer, languages)
    write_model_metadata(output_directory, recipe, component_config, [])
    for line in metric_lines:
        logger.info("%s", line)

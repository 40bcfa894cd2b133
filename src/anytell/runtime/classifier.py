"""Inference with a trained classifier of sentences or sentence pairs."""

from collections.abc import Callable, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from tokenizers import Encoding, Tokenizer

from anytell.runtime.execution.engine import Engine
from anytell.runtime.model_directory.component_config import ClassifierConfig
from anytell.runtime.results import Label
from anytell.runtime.vocabulary.tokenization import ASCII_PUNCTUATION_TABLE, pad_sequences

TextItem = tuple[str, ...]  # one text or a pair of texts
EmbedFunction = Callable[[list[str]], np.ndarray]
TOKENIZER_BATCH_SIZE = 1024  # bounds memory: an Encoding is many times larger than its token IDs
BATCH_TOKENS = 512


class TokenizedItem(NamedTuple):
    ids: list[int]
    first_segment_length: int  # number of tokens with token type 0


def _truncate_encoding(encoding: Encoding, max_tokens: int) -> TokenizedItem:
    """Truncate `encoding` to `max_tokens` with the longest-first strategy, keeping the special tokens.

    The tokenizer's built-in truncation uses quadratic memory on a long pair.
    """
    token_ids, type_ids = encoding.ids, encoding.type_ids
    if len(token_ids) <= max_tokens:
        return TokenizedItem(token_ids, type_ids.count(0))
    sequence_ids = encoding.sequence_ids
    first_length, second_length = sequence_ids.count(0), sequence_ids.count(1)
    token_budget = max_tokens - (len(token_ids) - first_length - second_length)
    half_budget = (token_budget + 1) // 2 if first_length > second_length else token_budget // 2
    first_budget = min(first_length, max(token_budget - second_length, half_budget))
    remaining_budgets = [first_budget, token_budget - first_budget]
    kept_indices = []
    for index, sequence_id in enumerate(sequence_ids):
        if sequence_id is None or remaining_budgets[sequence_id] > 0:
            kept_indices.append(index)
        if sequence_id is not None:
            remaining_budgets[sequence_id] -= 1
    first_segment_length = sum(type_ids[index] == 0 for index in kept_indices)
    return TokenizedItem([token_ids[index] for index in kept_indices], first_segment_length)


def tokenize_items(tokenizer: Tokenizer, items: Sequence[TextItem], max_tokens: int) -> list[TokenizedItem]:
    """Tokenize and truncate `items`, with the special tokens and token types of the tokenizer's template."""
    tokenized_items = []
    for batch in batched(items, TOKENIZER_BATCH_SIZE, strict=False):
        normalized_items = [tuple(text.translate(ASCII_PUNCTUATION_TABLE) for text in item) for item in batch]
        encodings = tokenizer.encode_batch_fast([item if len(item) == 2 else item[0] for item in normalized_items])
        tokenized_items += [_truncate_encoding(encoding, max_tokens) for encoding in encodings]
    return tokenized_items


def build_token_inputs(items: Sequence[TokenizedItem]) -> dict[str, np.ndarray]:
    """Return the padded inputs of the "classify" graph."""
    token_ids, mask = pad_sequences([item.ids for item in items])
    first_segment_lengths = np.array([item.first_segment_length for item in items], np.int64)
    return {"ids": token_ids, "mask": mask, "firsts": first_segment_lengths}


def embed_items(embed_texts: EmbedFunction, items: Sequence[TextItem]) -> np.ndarray:
    """Return embeddings [items, texts per item, dim]. A repeated text, such as an NLI premise, is embedded once."""
    unique_texts = list(dict.fromkeys(text for item in items for text in item))
    index_by_text = {text: index for index, text in enumerate(unique_texts)}
    indices = np.array([[index_by_text[text] for text in item] for item in items])
    return embed_texts(unique_texts).astype(np.float32)[indices]


class Classifier(Engine):
    """Classifies token IDs with a fine-tuned encoder, or embeddings from the model's next text component."""

    config: ClassifierConfig

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.config.labels)

    @property
    def texts_per_item(self) -> int:
        return self.config.texts_per_item

    def classify_items(self, items: Sequence[TextItem], embed_texts: EmbedFunction) -> list[Label]:
        """Return the most probable label of each item, with its softmax probability."""
        graph, labels = self.get_graph("classify"), self.labels
        if self.config.model_type == "vector_classifier":
            embeddings = list(embed_items(embed_texts, items))
            logits = self.run_batched(
                lambda batch: graph(vectors=np.stack(batch))["logits"], embeddings, [1] * len(items), BATCH_TOKENS
            )
        else:
            tokenized_items = tokenize_items(self.get_source_tokenizer(), items, self.config.max_tokens)
            lengths = [len(item.ids) for item in tokenized_items]
            logits = self.run_batched(
                lambda batch: graph(**build_token_inputs(batch))["logits"], tokenized_items, lengths, BATCH_TOKENS
            )
        return [Label(labels[row.argmax()], float(1 / np.exp(row - row.max()).sum())) for row in logits]

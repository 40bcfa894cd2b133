"""Word alignment from a decoder's alignment head, which locates a source phrase in its translation."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from anytell.inputs.text.writing_systems import find_token_spans
from anytell.runtime.generation.decoder_state import start_decoding
from anytell.runtime.vocabulary.tokenization import pad_sequences

if TYPE_CHECKING:
    from anytell.runtime.generation.sequence_generator import SequenceGenerator

type Range = tuple[int, int]  # start and end character offsets
type Alignment = list[tuple[Range, Range]]  # for each target token: its most attended source token, and itself
type TokenizedText = tuple[list[int], list[Range]]  # token IDs with EOS, and their ranges without EOS

BATCH_TOKENS = 1024
ALIGNED_TOKEN_SCORE, OTHER_TOKEN_SCORE = 2, -1  # a range bridges one unaligned token to reach an aligned one


def _tokenize_text(generator: SequenceGenerator, vocabulary_name: str, text: str) -> TokenizedText:
    """Tokenize `text`. A range excludes the token's leading space, and has at least one character."""
    encoding = generator.get_vocabulary(vocabulary_name).encode(text)
    starts = [end - len(text[start:end].lstrip()) for start, end in encoding.offsets]
    return encoding.ids, [
        (start, max(end, start + 1)) for start, (_, end) in zip(starts, encoding.offsets, strict=True)
    ]


def _align_batch(
    generator: SequenceGenerator, lang: str, batch: list[tuple[TokenizedText, TokenizedText]]
) -> list[Alignment]:
    config = generator.component.network_config
    source_ids, mask = pad_sequences([token_ids for (token_ids, _), _ in batch])
    target_ids, _ = pad_sequences([token_ids for _, (token_ids, _) in batch])
    encoder_outputs = generator.get_graph("encode")(ids=source_ids, mask=mask)
    decoder_state = start_decoding(generator.get_graph("step", lang), encoder_outputs, config, lang)
    queries = decoder_state.force_targets(target_ids, "alignment_query")
    alignments = []
    for row, ((_, source_ranges), (_, target_ranges)) in enumerate(batch):
        scores = queries[row, : len(target_ranges)] @ encoder_outputs["alignment_keys"][row, : len(source_ranges)].T
        alignments.append([(source_ranges[index], target_ranges[step]) for step, index in enumerate(scores.argmax(1))])
    return alignments


def align_tokens(generator: SequenceGenerator, pairs: Sequence[tuple[str, str]], lang: str) -> list[Alignment]:
    """Align each source sentence with its translation into `lang`, by teacher forcing.

    The network config of `generator` must have `alignment`. A pair that is empty or too long has an empty alignment.
    """
    config = generator.component.network_config
    items = {}
    for index, (source_text, target_text) in enumerate(pairs):
        source = _tokenize_text(generator, "source", source_text)
        target = _tokenize_text(generator, config.get_vocabulary_name(lang), target_text)
        if all(1 < len(token_ids) <= config.positions for token_ids, _ in (source, target)):
            items[index] = source, target
    lengths = [len(target_ids) for _, (target_ids, _) in items.values()]
    alignments = generator.run_batched(partial(_align_batch, generator, lang), [*items.values()], lengths, BATCH_TOKENS)
    alignment_by_index = dict(zip(items, alignments, strict=True))
    return [alignment_by_index.get(index, []) for index in range(len(pairs))]


def _ranges_overlap(first: Range, second: Range) -> bool:
    return first[0] < second[1] and second[0] < first[1]


def project_range(alignment: Alignment, source_range: Range, target_text: str) -> Range | None:
    """Return the run of whole words of `target_text` that best aligns with `source_range`, or None if none does."""
    best_range, best_score = None, 0
    run_start, run_score = 0, 0
    for word_range in find_token_spans(target_text):
        is_aligned = [
            _ranges_overlap(source_token, source_range)
            for source_token, target_token in alignment
            if _ranges_overlap(target_token, word_range)
        ]
        word_score = sum(ALIGNED_TOKEN_SCORE if aligned else OTHER_TOKEN_SCORE for aligned in is_aligned)
        if any(is_aligned):  # a compound counts as aligned even if most of its pieces translate other words
            word_score = max(word_score, 1)
        if run_score <= 0:
            run_start, run_score = word_range[0], 0
        run_score += word_score
        if run_score > best_score:
            best_range, best_score = (run_start, word_range[1]), run_score
    return best_range

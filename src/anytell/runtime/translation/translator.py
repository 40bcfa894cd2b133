"""Translation with one model: batched sentence translation, and arbitrary texts through `text_pipeline`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from anytell.inputs.languages import is_unspaced_language
from anytell.inputs.text.markers import MARKERS
from anytell.inputs.text.normalization import match_final_punctuation
from anytell.runtime.confidence import calibrate_confidence, compute_translation_features
from anytell.runtime.execution.batching import split_into_batches
from anytell.runtime.generation.alignment import Range, align_tokens, project_range
from anytell.runtime.generation.beam_search import SearchOptions
from anytell.runtime.generation.decoder_state import concatenate_encoder_outputs, start_decoding
from anytell.runtime.generation.logits_processors import build_marker_constraint
from anytell.runtime.generation.sequence_generator import SequenceGenerator
from anytell.runtime.generation.shortlist import LEXICON_IDS, build_lexical_candidates
from anytell.runtime.model_directory.component_config import TranslatorConfig
from anytell.runtime.results import Result
from anytell.runtime.translation.degeneration import is_degenerate
from anytell.runtime.translation.proper_names import is_name, read_known_words
from anytell.runtime.translation.unknown_tokens import decode_with_unknown_marks, restore_unknown_tokens
from anytell.runtime.vocabulary.tokenization import encode_sources, get_marker_ids, get_unk_id, pad_sequences

LENGTH_RATIO = 2  # maximum output tokens per source token
RETRY_LENGTH_RATIO = 10  # the same after a truncated output, as of a model that spells by character
ENCODER_BATCH_TOKENS = 320  # source tokens per encoder call


class Translator(SequenceGenerator):
    config: TranslatorConfig

    @property
    def source_languages(self) -> list[str]:
        return self.config.source_languages

    @property
    def supports_markers(self) -> bool:
        """Whether the model was trained to copy placeholder and tag markers to its output."""
        return self.config.supports_markers

    def translate_texts(
        self,
        texts: Sequence[str],
        source: str | None,
        to: str,
        *,
        glossary: Mapping[str, str] | None,
        alternatives: int,
        search: Mapping[str, Any],
    ) -> list[Result]:
        """Translate texts of any length, preserving their layout and protected spans, with calibrated confidence."""
        if texts:
            self.prefetch(to, partial(self.get_graph, "step", to))
        # Imported lazily, so that captioning does not load the segmentation and language detection modules.
        from anytell.runtime.translation import text_pipeline

        options = self.resolve_search_options({"best": alternatives + 1, **search})
        known_words = self.get_or_create("known_words", lambda: read_known_words(self.component))
        vocabulary = self.get_vocabulary(self.component.network_config.get_vocabulary_name(to))

        def calibrate_result(result: Result, source_text: str) -> Result:
            features = compute_translation_features(result, source_text, known_words, vocabulary)
            return calibrate_confidence(self.component, replace(result, lang=to), features)

        return text_pipeline.translate_texts(
            texts,
            partial(self.translate_sentences, lang=to, options=options),
            to=to,
            source=source,
            glossary=glossary,
            alternatives=alternatives,
            is_name=partial(is_name, known_words=known_words, source=source, to=to),
            use_markers=self.supports_markers,
            calibrate=calibrate_result if to in self.component.config.get("confidence", ()) else None,
            encode=cache(self._encode_word),
            align=partial(self._align_ranges, to) if self.component.network_config.alignment else None,
        )

    def _encode_word(self, word: str) -> list[int]:
        """Return the source token IDs of `word`, without special tokens."""
        token_ids, special_ids = encode_sources(self.get_source_tokenizer(), [word, ""])
        return [token_id for token_id in token_ids if token_id not in special_ids]

    def _align_ranges(self, lang: str, source_text: str, output_text: str, ranges: list[Range]) -> list[Range | None]:
        (alignment,) = align_tokens(self, [(source_text, output_text)], lang)
        return [project_range(alignment, source_range, output_text) for source_range in ranges]

    def translate_sentences(self, sentences: Sequence[str], lang: str, options: SearchOptions) -> list[Result]:
        """Translate single sentences into `lang`. A sentence that exceeds the model's length limit is split."""
        prompt = self.config.prompts.get(lang, "")  # selects the target language of a pretrained model
        sequences = encode_sources(self.get_source_tokenizer(), [prompt + sentence for sentence in sentences])
        max_length = self.component.network_config.positions * 2 // 3  # the output may be longer than the source
        items = list(zip(sentences, sequences, strict=True))
        short_items = [(sentence, token_ids) for sentence, token_ids in items if len(token_ids) <= max_length]
        lengths = [len(token_ids) for _, token_ids in short_items]
        # The size of the KV cache is proportional to the number of beams.
        batch_tokens = self.config.batch_tokens * 4 // max(options.beams, 2)
        process_batch = partial(self._translate_batch, lang, options)
        results = iter(self.run_batched(process_batch, short_items, lengths, batch_tokens))
        return [
            next(results) if len(token_ids) <= max_length else self._translate_in_halves(sentence, lang, options)
            for sentence, token_ids in items
        ]

    def _translate_in_halves(self, sentence: str, lang: str, options: SearchOptions) -> Result:
        """Split `sentence` near its midpoint, at a space if possible, and join the translations of the halves."""
        midpoint = len(sentence) // 2
        split_index = sentence.rfind(" ", midpoint // 2, midpoint) + 1 or midpoint
        halves = [sentence[:split_index].strip(), sentence[split_index:].strip()]
        first, second = self.translate_sentences(halves, lang, options)
        separator = "" if is_unspaced_language(lang) else " "
        return Result(first.text + separator + second.text, lang, min(first.confidence, second.confidence))

    def _translate_batch(
        self, lang: str, options: SearchOptions, batch: list[tuple[str, list[int]]], *, is_retry: bool = False
    ) -> list[Result]:
        """Translate one batch. A truncated output is generated again with a higher limit, or gets confidence 0."""
        config = self.component.network_config
        sentences, sequences = zip(*batch, strict=True)
        lengths = np.array([len(token_ids) for token_ids in sequences])
        unk_id = get_unk_id(self.get_source_tokenizer())
        encoder_outputs = self._encode_in_chunks(sequences)
        if LEXICON_IDS in self.component.weights:
            encoder_outputs["source_pieces"] = build_lexical_candidates(self.component.weights, sequences, config.end)
        marker_ids = self.get_or_create(
            ("marker_ids", lang), lambda: get_marker_ids(self.get_vocabulary(config.get_vocabulary_name(lang)))
        )
        processors = []
        if marker_ids:
            is_required = np.array([[marker in sentence for marker in MARKERS] for sentence in sentences])
            processors.append(build_marker_constraint(marker_ids, is_required, config.end))
        decoder_state = start_decoding(self.get_graph("step", lang), encoder_outputs, config, lang)
        max_lengths = (RETRY_LENGTH_RATIO if is_retry else LENGTH_RATIO) * lengths + 4
        results = self.generate_texts(decoder_state, lang, max_lengths, options, processors)
        results = [
            restore_unknown_tokens(result, sentence, self.get_source_tokenizer())
            for result, sentence in zip(results, sentences, strict=True)
        ]
        if not options.max_tokens and (truncated := self._find_truncated(sentences, results, max_lengths, lang)):
            if is_retry:
                replacements = [replace(results[index], confidence=0.0) for index in truncated]
            else:
                truncated_batch = [batch[index] for index in truncated]
                replacements = self._translate_batch(lang, options, truncated_batch, is_retry=True)
            for index, replacement in zip(truncated, replacements, strict=True):
                results[index] = replacement
        # A source that is mostly unknown tokens is returned unchanged, because its output would be hallucinated.
        unknown_fractions = [token_ids.count(unk_id) for token_ids in sequences] / np.maximum(lengths - 2, 1)
        return [
            replace(result, text=match_final_punctuation(result.text, sentence, lang))
            if unknown_fraction <= 0.5
            else Result(sentence, lang, 0.0)
            for result, sentence, unknown_fraction in zip(results, sentences, unknown_fractions, strict=True)
        ]

    def decode_tokens(self, vocabulary: Tokenizer, token_ids: list[int]) -> str:
        """Detokenize an output. The unknown tokens of a pretrained model are marked, so that they can be restored."""
        if self.config.prompts and isinstance(vocabulary, Tokenizer) and get_unk_id(vocabulary) in token_ids:
            return decode_with_unknown_marks(vocabulary, token_ids)
        return super().decode_tokens(vocabulary, token_ids)

    def _find_truncated(
        self, sentences: Sequence[str], results: list[Result], max_lengths: np.ndarray, lang: str
    ) -> list[int]:
        """Return the indices of the outputs that reached their length limit, unless they are degenerate."""
        config = self.component.network_config
        vocabulary = self.get_vocabulary(config.get_vocabulary_name(lang))
        # Encoding an output again may give a few tokens less than were generated.
        thresholds = 0.9 * np.minimum(max_lengths, config.positions - 1) - 1
        encodings = vocabulary.encode_batch_fast([result.text for result in results], add_special_tokens=False)
        return [
            index
            for index, encoding in enumerate(encodings)
            if len(encoding.ids) >= thresholds[index] and not is_degenerate(sentences[index], results[index].text)
        ]

    def _encode_in_chunks(self, sequences: Sequence[list[int]]) -> dict[str, Any]:
        """Encode one decoder batch in chunks of ENCODER_BATCH_TOKENS, if the backend runs a batch on one core.

        The encoder is fastest on batches that fit the CPU cache and have little padding, the decoder on large ones.
        """
        if not self.backend.runs_batch_on_one_core:
            return self._encode_batch(sequences)
        lengths = np.array([len(token_ids) for token_ids in sequences])
        chunks = split_into_batches(np.arange(len(sequences)), lengths, ENCODER_BATCH_TOKENS)
        chunk_outputs = [self._encode_batch([sequences[index] for index in chunk]) for chunk in chunks]
        return concatenate_encoder_outputs(chunk_outputs, self.component.network_config.end)

    def _encode_batch(self, sequences: Sequence[list[int]]) -> dict[str, Any]:
        token_ids, mask = pad_sequences(sequences)
        inputs = {"ids": token_ids, "mask": mask}
        if self.component.tower:
            inputs |= self.get_graph("tower")(**inputs)
        return self.get_graph("encode")(**inputs)

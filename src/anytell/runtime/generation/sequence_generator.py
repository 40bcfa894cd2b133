"""The base class of captioners and translators: beam search and detokenization for an encoded batch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from anytell.inputs.text.normalization import normalize_text
from anytell.runtime.execution.engine import Engine
from anytell.runtime.generation.beam_search import Decoder, LogitsProcessor, SearchOptions, run_beam_search
from anytell.runtime.generation.decoder_state import DecoderState
from anytell.runtime.generation.logits_processors import build_logits_processors
from anytell.runtime.generation.packed_decoder import PackedDecoder
from anytell.runtime.model_directory.component_config import GeneratorConfig
from anytell.runtime.results import Result
from anytell.runtime.vocabulary.tokenization import decode_target

SCORE_GAP_PER_BEAM = 0.3  # in nats; a wider beam is pruned less


class SequenceGenerator(Engine):
    config: GeneratorConfig

    @property
    def languages(self) -> tuple[str, ...]:
        """The target languages."""
        return self.component.network_config.languages

    def resolve_search_options(self, overrides: Mapping[str, Any]) -> SearchOptions:
        """Return the model's default search options, updated with the values of `overrides` that are not None."""
        explicit_options = {name: value for name, value in overrides.items() if value is not None}
        defaults = SearchOptions(**self.config.search)
        default_beams = max(defaults.beams, explicit_options.get("best", 1))
        return replace(defaults, **{"beams": default_beams} | explicit_options)

    def decode_tokens(self, vocabulary: Tokenizer, token_ids: list[int]) -> str:
        return decode_target(vocabulary, token_ids)

    def _select_decoder(self, state: DecoderState, options: SearchOptions) -> tuple[Decoder, float | None]:
        """Return the decoder and `max_score_gap`. Only large decoders on a CPU, which have an 8-bit KV cache, prune."""
        if options.beams > 1 and options.best == 1 and "past_key_steps_0" in state.row_state:
            return PackedDecoder(state, options.beams), SCORE_GAP_PER_BEAM * options.beams
        return state, None

    def generate_texts(
        self,
        decoder_state: DecoderState,
        lang: str,
        default_max_lengths: np.ndarray,
        options: SearchOptions,
        extra_processors: Sequence[LogitsProcessor] = (),
    ) -> list[Result]:
        """Run beam search and detokenize. The confidence is the geometric mean of the token probabilities."""
        config = self.component.network_config
        vocabulary = self.get_vocabulary(config.get_vocabulary_name(lang))
        if options.max_tokens:
            requested_lengths = np.full_like(default_max_lengths, options.max_tokens)
        else:
            requested_lengths = default_max_lengths + options.min_tokens
        max_lengths = np.minimum(requested_lengths, config.positions - 1)
        processors = [*build_logits_processors(options, decoder_state.eos_id), *extra_processors]
        results = []
        decoder, max_score_gap = self._select_decoder(decoder_state, options)
        for hypotheses in run_beam_search(decoder, max_lengths, options, processors, max_score_gap):
            text, *alternatives = dict.fromkeys(
                normalize_text(self.decode_tokens(vocabulary, hypothesis.tokens), lang) for hypothesis in hypotheses
            )
            results.append(Result(text, lang, float(np.exp(hypotheses[0].log_probability)), tuple(alternatives)))
        return results

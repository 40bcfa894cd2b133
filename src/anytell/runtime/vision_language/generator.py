"""Prompted generation with a vision-language model: prompt construction, prefill and beam search."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from PIL import Image
from tokenizers import Tokenizer

from anytell.errors import ModelError
from anytell.inputs.media import ImageProcessorConfig
from anytell.runtime.execution.engine import Engine
from anytell.runtime.generation.beam_search import (
    Candidates,
    Hypothesis,
    LogitsProcessor,
    SearchOptions,
    run_beam_search,
)
from anytell.runtime.generation.decoder_state import MASKED_BIAS, DecoderState
from anytell.runtime.generation.logits_processors import build_logits_processors
from anytell.runtime.results import Result
from anytell.runtime.vision_language.config import VisionLanguageConfig, VisionLanguageNetworkConfig

BATCH_SIZE = 4  # images per decoder batch, which share each step's read of the weights
DEFAULT_MAX_TOKENS = 160
MAX_TOKENS = 2048
BYTE_LEVEL_NEWLINE = "Ċ"
END_TOKEN, IMAGE_TOKEN = "<end_of_utterance>", "<image>"
IMAGE_DELIMITER = "<fake_token_around_image>"


class LanczosProcessorConfig(ImageProcessorConfig):
    """Resizes to a square with the filter of transformers' Idefics3 image processor."""

    def resize_image(self, image: Image.Image) -> Image.Image:
        return image.resize((self.size, self.size), Image.Resampling.LANCZOS)


class VisionLanguageGenerator(Engine):
    config: VisionLanguageConfig

    @cached_property
    def network_config(self) -> VisionLanguageNetworkConfig:
        return VisionLanguageNetworkConfig.parse(self.config.network)

    @property
    def image_processor_config(self) -> ImageProcessorConfig:
        return LanczosProcessorConfig(self.network_config.image_size)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = self.get_vocabulary("all")
        tokenizer.encode_special_tokens = True  # "<image>" in a question stays text
        return tokenizer

    def _get_token_ids(self, *tokens: str) -> list[int]:
        token_ids = []
        for token in tokens:
            if (token_id := self.tokenizer.token_to_id(token)) is None:
                raise ModelError(f"the vocabulary of {self.component.directory} lacks SmolVLM's token {token}")
            token_ids.append(token_id)
        return token_ids

    def encode_prompt(self, prompt: str, frame_count: int, answer_prefix: str = "") -> np.ndarray:
        """Return the token IDs of SmolVLM's chat template for one user turn, with one tile per frame."""

        def encode_text(text: str) -> list[int]:
            return self.tokenizer.encode(text, add_special_tokens=False).ids

        get_ids = self._get_token_ids
        image_tokens = [IMAGE_TOKEN] * self.network_config.tokens_per_image
        token_ids = get_ids("<|im_start|>") + encode_text("User:")
        token_ids += get_ids(IMAGE_DELIMITER, "<global-img>", *image_tokens, IMAGE_DELIMITER) * frame_count
        token_ids += encode_text(prompt) + get_ids(END_TOKEN) + encode_text(f"\nAssistant: {answer_prefix}".rstrip())
        return np.array(token_ids, np.int64)

    def _encode_frames(self, frames: np.ndarray) -> np.ndarray:
        """Return the image tokens [tokens, hidden_size] of all `frames`. One frame per call limits memory use."""
        graph = self.get_graph("image_tokens")
        return np.concatenate([graph(pixels=frame[None])["image_tokens"][0] for frame in frames])

    def create_decoder_state(self, media: Sequence[np.ndarray], prompt_ids: np.ndarray) -> DecoderState:
        """Fill the KV cache with all but the last token of the prompt. Beam search starts from that token."""
        config, batch_size = self.network_config.decoder, len(media)
        image_id, end_id = self._get_token_ids(IMAGE_TOKEN, END_TOKEN)
        is_text = prompt_ids[:-1] != image_id
        positions = np.argsort(is_text, kind="stable")  # the graph puts the image tokens first
        token_ids = np.tile(prompt_ids[:-1][is_text], (batch_size, 1))
        empty_cache = np.zeros((batch_size, config.key_value_head_count, 0, config.head_size), np.float32)
        outputs = self.get_graph("step")(
            image_tokens=np.stack([self._encode_frames(frames) for frames in media]),
            tokens=token_ids,
            asked=token_ids[:, -1:],
            columns=positions,
            ancestors=np.tile((positions[:, None] < positions) * MASKED_BIAS, (batch_size, 1, 1, 1)),
            choices=np.zeros(1, bool),
            **{f"past_{name}_{index}": empty_cache for name in "kv" for index in range(config.layer_count)},
        )
        row_state = {name.removeprefix("next_"): value for name, value in outputs.items() if name.startswith("next_")}
        row_state["image_tokens"] = np.zeros((batch_size, 0, config.hidden_size), np.float32)
        return DecoderState(self.get_graph("step"), row_state, int(prompt_ids[-1]), end_id, cache_positions=positions)

    @cached_property
    def _newline_ids(self) -> list[int]:
        return [token_id for token, token_id in self.tokenizer.get_vocab().items() if BYTE_LEVEL_NEWLINE in token]

    def _search_batch(
        self, prompt_ids: np.ndarray, options: SearchOptions, stop_at_newline: bool, media: list[np.ndarray]
    ) -> list[Hypothesis]:
        decoder_state = self.create_decoder_state(media, prompt_ids)

        def replace_newlines_with_eos(candidates: Candidates) -> None:
            candidates.tokens[np.isin(candidates.tokens, self._newline_ids)] = decoder_state.eos_id

        processors: list[LogitsProcessor] = [replace_newlines_with_eos] if stop_at_newline else []
        processors += build_logits_processors(options, decoder_state.eos_id)
        max_length = min(options.max_tokens or DEFAULT_MAX_TOKENS + options.min_tokens, MAX_TOKENS)
        hypothesis_lists = run_beam_search(decoder_state, np.full(len(media), max_length), options, processors)
        return [hypotheses[0] for hypotheses in hypothesis_lists]

    def generate_answers(
        self,
        media: Sequence[np.ndarray],
        prompt: str,
        search: Mapping[str, Any],
        answer_prefix: str = "",
        *,
        stop_at_newline: bool = False,
    ) -> list[Result]:
        """Return the answer to `prompt` for each uint8 array [frames, size, size, 3] of `media`.

        Each answer starts with `answer_prefix`. Its confidence is the geometric mean of the token probabilities.
        """
        options = SearchOptions(**{**self.config.search, **search})
        results: dict[int, Result] = {}
        for frame_count in {len(frames) for frames in media}:  # prompts of equal length need no padding
            indices = [index for index, frames in enumerate(media) if len(frames) == frame_count]
            prompt_ids = self.encode_prompt(prompt, frame_count, answer_prefix)
            search_batch = partial(self._search_batch, prompt_ids, options, stop_at_newline)
            group = [media[index] for index in indices]
            hypotheses = self.run_batched(search_batch, group, [frame_count] * len(group), BATCH_SIZE)
            for index, (_, token_ids, log_probability) in zip(indices, hypotheses, strict=True):
                text = answer_prefix + self.tokenizer.decode(token_ids)
                results[index] = Result(
                    text.strip(), "en", float(np.exp(log_probability)), model=self.component.model_name
                )
        return [results[index] for index in range(len(media))]

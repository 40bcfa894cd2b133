"""`grid-captioner`: a word-level decoder that attends to a frozen ResNet's feature grid."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers
from torch import Tensor

from anytell.errors import InputError, UsageError
from anytell.inputs.corpora import read_captions
from anytell.inputs.corpora.words import read_word_vectors
from anytell.inputs.languages import is_unspaced_language, normalize_language
from anytell.inputs.media import ImageProcessorConfig
from anytell.network.seq2seq import MAX_GRID_CELLS, Seq2SeqModel
from anytell.runtime.model_directory.components import write_config
from anytell.runtime.model_directory.config import Seq2SeqConfig, StackConfig
from anytell.runtime.vocabulary.tokenization import (
    BOS_ID,
    EOS_ID,
    MASK_ID,
    SPECIAL_TOKENS,
    UNK_ID,
    encode_targets,
    pad_sequences,
)
from anytell.training.data.datasets import DataSource, find_sources, split_validation
from anytell.training.data.image_captions import CaptionedImage, collect_captioned_images
from anytell.training.feature_cache import FrozenTower
from anytell.training.losses import compute_smoothed_cross_entropy
from anytell.training.recipes.grid_captioner.options import GridCaptionerOptions
from anytell.training.seq2seq.model import TrainableSeq2Seq
from anytell.training.task import Objective, Task
from anytell.training.tower_loading import load_frozen_tower

logger = logging.getLogger(__name__)

WORD_PATTERN = r"'s\b|\w+(?:-\w+|'(?!s\b)\w+)*"  # as in GloVe, "dog's" is two words and "t-shirt" is one
VISION_DIRECTORY = "vision"  # the subdirectory of the model that holds the image tower's graph
MAX_GLOVE_WORDS = 400_000  # all of glove.6B, or the most frequent words of a larger file
MAX_CAPTIONS_PER_SEQUENCE = 5
COMMON_WORD_COUNT = 15  # the most frequent words, which a caption may repeat

type PackedExample = tuple[Path, list[int]]  # an image and the concatenated token ids of its captions


def build_word_tokenizer(words: Sequence[str], lang: str) -> Tokenizer:
    """Return a word-level tokenizer that lowercases text and removes punctuation.

    In a language written without spaces, each character is a token.
    """
    token_ids = {word: index for index, word in enumerate([*SPECIAL_TOKENS, *words])}
    tokenizer = Tokenizer(models.WordLevel(token_ids, unk_token=SPECIAL_TOKENS[UNK_ID]))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFC(), normalizers.Lowercase(), normalizers.Replace("’", "'")]
    )
    is_unspaced = is_unspaced_language(lang)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(
        Regex(r"\w" if is_unspaced else WORD_PATTERN), "removed", invert=True
    )
    tokenizer.decoder = decoders.Fuse() if is_unspaced else decoders.WordPiece(cleanup=True)
    return tokenizer


def find_frequent_words(texts: Iterable[str], lang: str, min_count: int) -> list[str]:
    """Return the words that occur at least `min_count` times, most frequent first."""
    tokenizer = build_word_tokenizer([], lang)
    counts = Counter(
        word
        for text in texts
        for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(tokenizer.normalizer.normalize_str(text))
    )
    return [word for word, count in counts.most_common() if count >= min_count]


@torch.no_grad()
def initialize_embeddings(embedding_matrix: Tensor, word_vectors: np.ndarray) -> None:
    """Set each word's row to the normalized PCA projection of its vector, plus 0.3 times its random initial value."""
    rows = embedding_matrix[len(SPECIAL_TOKENS) :][: len(word_vectors)]
    centered = torch.from_numpy(word_vectors - word_vectors.mean(0)).float()
    components = centered @ torch.linalg.svd(centered, full_matrices=False).Vh[: embedding_matrix.shape[1]].T
    rows *= 0.3
    rows[:, : components.shape[1]] += F.normalize(components, dim=1)


def _read_splits(recipe: GridCaptionerOptions) -> tuple[str, list[CaptionedImage], list[CaptionedImage]]:
    """Return the caption language, the training images and the validation images."""
    train_sources, val_sources = find_sources(recipe)
    captions = {
        source: read_captions(source.path, source.lang or recipe.lang, split=source.split)
        for source in (*train_sources, *val_sources)
    }
    languages = dict.fromkeys(caption.lang for source in train_sources for caption in captions[source])
    lang = normalize_language(recipe.lang or ("en" if "en" in languages else next(iter(languages))))

    def sample_images(sources: list[DataSource]) -> list[CaptionedImage]:
        sampled = []
        for source in sources:
            images = collect_captioned_images(caption for caption in captions[source] if caption.lang == lang)
            if not images:
                raise InputError(f"{source.path} has no captions in {lang}; expected {lang} captions in every file")
            sampled += source.sample_items(images, recipe.seed)
        return sampled

    return lang, *split_validation(sample_images(train_sources), sample_images(val_sources))


def _select_vocabulary(
    recipe: GridCaptionerOptions, images: list[CaptionedImage], lang: str
) -> tuple[list[str], np.ndarray | None]:
    """Return the vocabulary, most frequent word first, and its GloVe vectors if `recipe.glove` is set."""
    captions = (caption for image in images for caption in image.captions)
    words = find_frequent_words(captions, lang, recipe.min_count)[: recipe.pieces]
    if not words:
        raise InputError(f"no word occurs at least min_count={recipe.min_count} times in the captions")
    if not recipe.glove:
        return words, None
    glove = read_word_vectors(Path(recipe.glove).expanduser(), MAX_GLOVE_WORDS)
    covered_words = [word for word in words if word in glove.word_to_index]
    if not covered_words:
        raise InputError(f"glove={recipe.glove} has no vector for any of the {len(words)} vocabulary words")
    logger.info("%d of %d words have a GloVe vector; the others are out of vocabulary", len(covered_words), len(words))
    return covered_words, glove.vectors[[glove.word_to_index[word] for word in covered_words]]


def _build_network(recipe: GridCaptionerOptions, lang: str, vocabulary_size: int, channel_count: int) -> Seq2SeqModel:
    decoder_config = StackConfig(
        layers=recipe.decoder_layers,
        width=recipe.width,
        heads=recipe.heads,
        hidden=recipe.hidden,
        dropout=recipe.dropout,
    )
    config = Seq2SeqConfig(
        inputs={"grid": channel_count},
        encoder=replace(decoder_config, layers=recipe.encoder_layers),
        decoder=decoder_config,
        vocabularies={lang: vocabulary_size},
        voices=[lang],
    )
    network = Seq2SeqModel(config)
    network.get_lm_head(lang).bias.data[[BOS_ID, UNK_ID, MASK_ID]] = -1e4
    return network


def decode_packed_captions(network: Seq2SeqModel, grid: Tensor, target_ids: Tensor) -> Tensor:
    """Return the decoder states that predict `target_ids` [images, length], whose rows are concatenated captions.

    Each caption ends with EOS and attends only to itself. Packing computes an image's cross-attention keys and values
    once for all of its captions.
    """
    input_ids = F.pad(target_ids[:, :-1], (1, 0), value=EOS_ID)
    is_start = input_ids == EOS_ID
    columns = torch.arange(target_ids.shape[1], device=target_ids.device)
    start_columns = (is_start * columns).cummax(1).values  # the first column of each token's caption
    is_masked = (columns > columns[:, None]) | (columns < start_columns[..., None])
    embeddings = network.get_lm_head(network.config.voices[0]).pieces(input_ids.masked_fill(is_start, BOS_ID))
    positions = (columns - start_columns).clamp(max=network.config.positions - 1)  # padding may exceed the limit
    decoder_input = network.build_decoder_input(
        embeddings.flatten(0, 1)[None], target_ids.new_zeros(1), positions.flatten()
    ).view_as(embeddings)
    memory, _ = network.encode({"grid": grid})
    return network.decoder(decoder_input, is_masked[:, None] * -1e9, network.decoder.project_key_values(memory))[0]


def _pack_captions(tokenizer: Tokenizer, images: Sequence[CaptionedImage], max_tokens: int) -> list[PackedExample]:
    """Concatenate each image's valid captions into sequences of at most MAX_CAPTIONS_PER_SEQUENCE captions."""
    captions = [caption for image in images for caption in image.captions]
    encoded_captions = iter(encode_targets(tokenizer, captions))
    examples = []
    for image in images:
        sequences = [
            [*ids, EOS_ID]
            for ids in islice(encoded_captions, len(image.captions))
            if len(ids) <= max_tokens and max(ids, default=0) > MASK_ID
        ]
        for batch in batched(sequences, MAX_CAPTIONS_PER_SEQUENCE, strict=False):
            examples.append((image.path, list(chain.from_iterable(batch))))
    valid_count = sum(ids.count(EOS_ID) for _, ids in examples)
    reason = f"longer than max_tokens={max_tokens} or entirely out of vocabulary"
    if not valid_count:
        raise InputError(f"all {len(captions)} captions are {reason}")
    if valid_count < 0.95 * len(captions):
        logger.warning("skipped %d of %d captions that are %s", len(captions) - valid_count, len(captions), reason)
    return examples


def _build_objective(
    recipe: GridCaptionerOptions, network: Seq2SeqModel, image_tower: FrozenTower, examples: list[PackedExample]
) -> Objective:
    features = image_tower.encode_images([path for path, _ in examples], ImageProcessorConfig())
    lm_head = network.get_lm_head(network.config.voices[0])

    def compute_loss(rows: np.ndarray, rng: np.random.Generator) -> tuple[dict[str, Tensor], int]:
        device = network.voices.device
        target_ids = torch.from_numpy(pad_sequences([examples[row][1] for row in rows])[0]).to(device)
        grid = features[rows].view(len(rows), -1, image_tower.config.stack.width)
        if network.training:
            channel_mask = rng.random((len(rows), 1, grid.shape[2])) >= recipe.feature_dropout
            image_mask = rng.random((len(rows), 1, 1)) >= recipe.blind
            grid *= torch.from_numpy(channel_mask & image_mask)
        # BOS is the padding id. An out-of-vocabulary word is a decoder input but never a target.
        loss_mask = (target_ids != BOS_ID) & (target_ids != UNK_ID)
        logits = lm_head(decode_packed_captions(network, grid.to(device), target_ids)[loss_mask])
        smoothing = recipe.label_smoothing if network.training else 0.0
        return {"caption": compute_smoothed_cross_entropy(logits, target_ids[loss_mask], smoothing)}, len(logits)

    return Objective(np.array([len(ids) for _, ids in examples]), compute_loss)


def build_grid_captioner_task(recipe: GridCaptionerOptions, device: torch.device) -> Task:
    lang, train, val = _read_splits(recipe)
    words, word_vectors = _select_vocabulary(recipe, train, lang)
    image_tower = load_frozen_tower(recipe.vision, device)
    tokenizer = build_word_tokenizer(words, lang)
    if not image_tower.config.blocks or image_tower.config.positions > MAX_GRID_CELLS:
        raise UsageError(f"vision={recipe.vision} is not a ResNet with a grid of at most {MAX_GRID_CELLS} cells")
    network = _build_network(recipe, lang, tokenizer.get_vocab_size(), image_tower.config.stack.width)
    if word_vectors is not None:
        initialize_embeddings(network.get_lm_head(lang).pieces.table, word_vectors)
    train_objective, val_objective = (
        _build_objective(recipe, network, image_tower, _pack_captions(tokenizer, images, recipe.max_tokens))
        for images in (train, val)
    )

    def export_model(output_directory: Path) -> dict[str, Any]:
        vision_directory = output_directory / VISION_DIRECTORY
        vision_directory.mkdir(exist_ok=True)
        tower = image_tower.save(vision_directory, model_directory=output_directory)
        write_config(vision_directory, {"kind": "vision", "name": Path(recipe.vision).name, "tower": tower})
        common_tokens = list(range(len(SPECIAL_TOKENS) + COMMON_WORD_COUNT))
        config = {"kind": "captioner", "parts": [VISION_DIRECTORY], "common": {lang: common_tokens}}
        return config | TrainableSeq2Seq(recipe, network, {lang: tokenizer}).export(output_directory, train_objective)

    return Task(network, [train_objective], [val_objective], export_model)

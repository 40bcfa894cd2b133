"""Captioners trained on image-caption pairs or on text only.

Images and sentences share one embedding space, so a decoder that reconstructs sentences also captions images.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from anytell.errors import InputError, UsageError
from anytell.inputs.corpora import read_captions
from anytell.inputs.languages import normalize_language
from anytell.inputs.media import ImageProcessorConfig
from anytell.inputs.text.normalization import format_sentence
from anytell.loading import load_components
from anytell.network.modality_gap import remove_mean_direction
from anytell.network.torch_backend import load_network
from anytell.network.towers import GRID_SIZE
from anytell.training.data.datasets import (
    DataSource,
    expand_sources,
    find_sources,
    read_monolingual,
    require_languages,
    split_validation,
)
from anytell.training.data.image_captions import group_captions_by_image
from anytell.training.data.masking import choose_masking
from anytell.training.data.synthetic import add_translated_captions
from anytell.training.feature_cache import FrozenTower
from anytell.training.recipes.zeronlg.caption_comparison import compare_captioners
from anytell.training.recipes.zeronlg.caption_options import (
    CaptionerOptions,
    ReconstructCaptionsOptions,
    SupervisedCaptionOptions,
)
from anytell.training.recipes.zeronlg.text_memory import add_text_memory
from anytell.training.seq2seq.model import Example, TrainableSeq2Seq, find_component
from anytell.training.task import Objective, Task
from anytell.training.tower_loading import load_aligned_tower, load_frozen_tower

COMMON_TOKEN_COUNT = 15  # the most frequent tokens, such as "a" and "in", which a caption may repeat

# The examples' embeddings, and a function from row indices to the network's additional inputs.
type EmbeddedExamples = tuple[Tensor, Callable[[np.ndarray], dict[str, Tensor]]]


def _build_captioner_task(
    recipe: CaptionerOptions,
    model: TrainableSeq2Seq,
    train: list[Example],
    val: list[Example],
    embed_examples: Callable[[list[Example]], EmbeddedExamples],
    mean_directions: dict[str, Tensor],
) -> Task:
    """Return the task of decoding each example's target from its centered, noised embedding.

    A language that is missing from `mean_directions` is centered on the mean of its training embeddings, which is
    added to the dict. Each corpus has a separate target tag, which keeps the caption styles distinct.
    """
    require_languages(recipe.to, {example.lang for example in train})
    tags = model.network.config.voices
    common_tokens: dict[str, list[int]] = {}

    def build_objective(examples: list[Example]) -> tuple[Objective, Tensor, np.ndarray]:
        """Return the objective, and the centered embeddings and target tag ids of the usable examples."""
        examples, targets = model.tokenize_targets(examples)
        for lang in sorted({example.lang for example in examples} - common_tokens.keys()):
            sequences = (ids for example, ids in zip(examples, targets, strict=True) if example.lang == lang)
            token_counts = Counter(chain.from_iterable(sequences))
            common_tokens[lang] = sorted(token for token, _ in token_counts.most_common(COMMON_TOKEN_COUNT))
        embeddings, build_extra_inputs = embed_examples(examples)
        languages = np.array([example.lang for example in examples])
        for lang in np.unique(languages).tolist():
            language_embeddings = embeddings[languages == lang]
            direction = mean_directions.setdefault(lang, F.normalize(language_embeddings.mean(0), dim=0))
            embeddings[languages == lang] = remove_mean_direction(language_embeddings, direction)

        def build_inputs(rows: np.ndarray, _: np.random.Generator) -> dict[str, Tensor]:
            noise = recipe.noise * torch.randn(len(rows), embeddings.shape[1])
            return {"vector": embeddings[rows] + noise} | build_extra_inputs(rows)

        tag_ids = np.array([tags.index(example.target_tag) for example in examples])
        return model.build_objective("caption", examples, targets, build_inputs), embeddings, tag_ids

    train_objective, train_embeddings, train_tag_ids = build_objective(train)
    # A validation corpus that is absent from the training data uses another tag of the same language.
    tag_lookup = {tag.partition(":")[0]: tag for tag in tags} | {tag: tag for tag in tags}
    retagged_val = [
        example._replace(target_tag=tag_lookup.get(example.target_tag) or tag_lookup.get(example.lang, ""))
        for example in val
    ]
    val_objective, _, _ = build_objective(retagged_val)

    def export_model(output_directory: Path) -> dict[str, Any]:
        finalize = partial(
            add_text_memory,
            embeddings=train_embeddings,
            tag_ids=train_tag_ids,
            mean_directions=mean_directions,
            recipe=recipe,
        )
        return {"kind": "captioner", "common": common_tokens} | model.export(
            output_directory, train_objective, finalize
        )

    return Task(model.network, [train_objective], [val_objective], export_model)


def _read_text_examples(recipe: ReconstructCaptionsOptions, sources: list[DataSource]) -> list[Example]:
    examples = []
    for source, lang, texts in read_monolingual(sources, recipe.to, recipe.lang):
        target_tag = f"{lang}:{source.corpus}"
        sentences = (format_sentence(text, lang) for text in texts)
        examples += [Example(sentence, sentence, target_tag) for sentence in sentences]
    return examples


def build_text_only_task(recipe: ReconstructCaptionsOptions, device: torch.device) -> Task:
    """Return the `reconstruct-captions` task: decode each sentence from its text tower embedding."""
    train, val = split_validation(*(_read_text_examples(recipe, sources) for sources in find_sources(recipe)))
    tower = load_aligned_tower(recipe.tower, {example.lang for example in train}, device, "vector")
    initial_component = find_component(recipe.init, "captioner", avoid_input="grid") if recipe.init else None
    input_sizes = {"vector": tower.config.projection or tower.config.stack.width}
    model = TrainableSeq2Seq.create(recipe, train, input_sizes, tower, initial_component)

    def embed_examples(examples: list[Example]) -> EmbeddedExamples:
        features = tower.encode_texts([example.source for example in examples], choose_masking(recipe))
        return features.get_vectors(), lambda _: {}

    mean_directions = {}
    if initial_component and "en" not in model.network.config.languages:
        # Image embeddings are aligned with English text, so inference needs the English mean direction.
        mean_directions["en"] = next(
            torch.from_numpy(array) for name, array in initial_component.weights.items() if name.endswith(".axis")
        )
    return _build_captioner_task(recipe, model, train, val, embed_examples, mean_directions)


def _read_image_examples(recipe: SupervisedCaptionOptions, sources: list[DataSource]) -> list[tuple[Example, ...]]:
    """Return the examples grouped by image, the unit of sampling and of the validation split."""
    languages = set(map(normalize_language, recipe.to))
    if recipe.translators:
        languages.add("en")
    groups = []
    for source in sources:
        corpus = source.corpus
        captions = read_captions(source.path, source.lang or recipe.lang, split=source.split)
        images = group_captions_by_image(caption for caption in captions if not languages or caption.lang in languages)
        for path, image_captions in source.sample_items(images, recipe.seed):
            examples = (
                Example(path, format_sentence(caption.text, caption.lang), f"{caption.lang}:{corpus}")
                for caption in image_captions
            )
            groups.append(tuple(examples))
    return groups


def _read_unpaired_english_examples(recipe: SupervisedCaptionOptions) -> list[Example]:
    """Return the captions of `recipe.text`, deduplicated per file, as reconstruction examples."""
    data_directories = [source.path for source in expand_sources(recipe.data, ()) if source.path.is_dir()]
    return [
        Example(sentence, sentence, f"en:{source.corpus}")
        for source, _, texts in read_monolingual(expand_sources(recipe.text, (), data_directories), ["en"], "en")
        for sentence in dict.fromkeys(format_sentence(text, "en") for text in texts)
    ]


def build_supervised_task(recipe: SupervisedCaptionOptions, device: torch.device) -> Task:
    """Return the `caption` task: decode each caption from its image's embedding and, optionally, its feature grid."""
    if not recipe.extends:
        raise UsageError("caption requires extends=MODEL, the model that provides the image tower; got extends=none")
    if recipe.translators and not recipe.to:
        raise UsageError(f"translators={','.join(recipe.translators)} requires to=LANGUAGES, the target languages")
    splits = split_validation(*(_read_image_examples(recipe, sources) for sources in find_sources(recipe)))
    train, val = (list(chain.from_iterable(groups)) for groups in splits)
    train += _read_unpaired_english_examples(recipe)
    if recipe.translators:
        target_languages = [normalize_language(lang) for lang in recipe.to]
        train = add_translated_captions(train, target_languages, recipe.translators)
        val = add_translated_captions(val, target_languages, recipe.translators)
    bridges = (x for x in load_components(recipe.extends) if x.model_type == "image_encoder" and "network" in x.config)
    if not (vision := next(bridges, None)) or not vision.tower:
        raise InputError(f"the image tower of extends={recipe.extends} has no bridge; expected a model with a bridge")
    image_tower = FrozenTower(vision.tower, device, vision.root)
    bridge = load_network(vision)
    hidden_size = image_tower.config.stack.width
    pooled_size = 2 * hidden_size  # a cached feature row is the pooled output followed by the flattened grid
    input_sizes = {"vector": vision.config["network"]["outputs"]}
    if recipe.grid:
        input_sizes["grid"] = hidden_size
    initial_component = find_component(recipe.init, "captioner") if recipe.init else None
    text_tower = load_frozen_tower(recipe.tower, device) if recipe.tower else None
    model = TrainableSeq2Seq.create(recipe, train, input_sizes, text_tower, initial_component)

    def embed_examples(examples: list[Example]) -> EmbeddedExamples:
        is_image = np.array([isinstance(example.source, Path) for example in examples])  # otherwise a sentence
        feature_indices = np.maximum(is_image.cumsum() - 1, 0)
        paths = [example.source for example in examples if isinstance(example.source, Path)]
        features = image_tower.encode_images(paths, ImageProcessorConfig())
        embeddings = torch.empty(len(examples), input_sizes["vector"])
        for rows in np.array_split(is_image.nonzero()[0], len(features) // 4096 + 1):
            pooled_outputs = features[feature_indices[rows]][:, 0, :pooled_size]
            embeddings[torch.from_numpy(rows)] = bridge(pooled_outputs)["vector"].detach()
        if sentences := [example.source for example in examples if not isinstance(example.source, Path)]:
            aligned_tower = load_aligned_tower(recipe.tower, {"en"}, device, "vector")
            embeddings[torch.from_numpy(~is_image)] = aligned_tower.encode_texts(sentences).get_vectors()

        def build_grid_inputs(rows: np.ndarray) -> dict[str, Tensor]:
            if not recipe.grid:
                return {}
            image_dropout = recipe.blind if recipe.text and model.network.training else 0
            keep_mask = torch.from_numpy(is_image[rows]) & (torch.rand(len(rows)) >= image_dropout)
            grids = features[feature_indices[rows]][:, 0, pooled_size:] * keep_mask[:, None]
            return {"grid": grids.unflatten(1, (GRID_SIZE**2, hidden_size))}

        return embeddings, build_grid_inputs

    mean_directions = dict.fromkeys(model.network.config.languages, bridge.get_buffer("axis"))
    task = _build_captioner_task(recipe, model, train, val, embed_examples, mean_directions)

    def export_model(output_directory: Path) -> dict[str, Any]:
        return task.export(output_directory) | {"vision": vision.config["name"]}

    return replace(task, export=export_model, compare=partial(compare_captioners, recipe, val))

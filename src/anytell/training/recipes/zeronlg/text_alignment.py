"""`align`: multilingual knowledge distillation of sentence embeddings.

The student encodes a sentence in any language; its target is the teacher's embedding of the English translation.
"""

from collections.abc import Callable, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from anytell.evaluation.captioning import read_caption_dataset
from anytell.evaluation.plots import plot_embeddings
from anytell.inputs.media import DEFAULT_FRAME_COUNT
from anytell.loading import load
from anytell.runtime.model_directory.components import read_model_type
from anytell.runtime.model_directory.download import Repository
from anytell.runtime.text_encoder import WINDOW_TOKENS
from anytell.runtime.vocabulary.tokenization import encode_sources, pad_sequences
from anytell.training.data.datasets import (
    DataSource,
    find_sources,
    read_directions,
    require_languages,
    split_validation,
)
from anytell.training.losses import compute_contrastive_loss, compute_squared_error
from anytell.training.recipes.zeronlg.options import SELF_TEACHER, AlignOptions
from anytell.training.recipes.zeronlg.students import load_student, write_text_component
from anytell.training.task import Objective, Task
from anytell.training.tower_loading import load_frozen_tower

CLIP_BATCH_SIZE = 256
PLOT_IMAGE_COUNT = 100

type Teacher = Callable[[Sequence[str]], Tensor]


class SentencePair(NamedTuple):
    text: str
    english: str
    lang: str  # the language of `text`


def _load_clip_teacher(model_directory: Path, device: torch.device) -> Teacher:
    from transformers import AutoTokenizer, CLIPModel

    tokenizer = AutoTokenizer.from_pretrained(model_directory)
    clip = CLIPModel.from_pretrained(model_directory).to(device).eval()
    max_length = clip.config.text_config.max_position_embeddings

    @torch.no_grad()
    def embed_texts(texts: Sequence[str]) -> Tensor:
        embeddings = []
        for batch in batched(texts, CLIP_BATCH_SIZE, strict=False):
            inputs = tokenizer(list(batch), padding=True, truncation=True, max_length=max_length, return_tensors="pt")
            outputs = clip.text_model(inputs["input_ids"].to(device), inputs["attention_mask"].to(device))
            embeddings.append(clip.text_projection(outputs.pooler_output).cpu())
        return F.normalize(torch.cat(embeddings), dim=1)

    return embed_texts


def _load_teacher(name: str, device: torch.device) -> Teacher:
    """Return a function that embeds texts with the CLIP model or text tower `name`."""
    if name != "default" and read_model_type(Repository(name).fetch_files("config.json")) == "clip":
        model_directory = Repository(name).fetch_files("*.json", "*.txt", "*.safetensors", "pytorch_model.bin")
        return _load_clip_teacher(model_directory, device)
    tower = load_frozen_tower(name, device)
    return lambda texts: tower.encode_texts(texts).get_vectors()


def _read_sentence_pairs(recipe: AlignOptions, sources: list[DataSource]) -> list[SentencePair]:
    """Return the pairs with English, plus English-English pairs for the fraction `recipe.english` of them."""
    pairs = []
    for source, bitext in read_directions(sources, recipe.to, ["en"]):
        sampled = source.sample_items(bitext.pairs)
        english_count = round(recipe.english * len(sampled))
        pairs += [SentencePair(text, english, bitext.a) for text, english in sampled]
        pairs += [SentencePair(english, english, "en") for _, english in sampled[:english_count]]
    return pairs


def _read_plot_data(recipe: AlignOptions) -> tuple[dict[str, np.ndarray], dict[str, list[str]]]:
    """Return the image embeddings of the `recipe.plot` dataset, and one caption per image for each language."""
    if not recipe.plot:
        return {}, {}
    dataset = read_caption_dataset(Path(recipe.plot), limit=PLOT_IMAGE_COUNT)
    batches = dataset.iter_image_features(load(recipe.extends or "small"), None, DEFAULT_FRAME_COUNT)
    captions = {lang: [texts[0] for texts in references.values()] for lang, references in dataset.references.items()}
    return {
        "pictures": np.stack([features.shared_vector for batch in batches for features in batch.values()])
    }, captions


def build_alignment_task(recipe: AlignOptions, device: torch.device) -> Task:
    train, val = split_validation(*(_read_sentence_pairs(recipe, sources) for sources in find_sources(recipe)))
    teacher = None if recipe.teacher == SELF_TEACHER else _load_teacher(recipe.teacher, device)
    teacher_size = teacher([train[0].english]).shape[1] if teacher else None
    student, tokenizer, aligned_languages = load_student(recipe, teacher_size)
    source_languages = {pair.lang for pair in train} | set(aligned_languages)
    if not teacher:
        source_languages.add("en")
    require_languages(recipe.to, source_languages)

    def embed_token_ids(sequences: Sequence[Sequence[int]]) -> Tensor:
        ids, mask = (torch.from_numpy(array).to(student.positions.device) for array in pad_sequences(sequences))
        return student(ids, mask)["vector"].float()

    def tokenize_texts(texts: Sequence[str]) -> list[list[int]]:
        return [ids[: min(WINDOW_TOKENS, student.config.positions)] for ids in encode_sources(tokenizer, texts)]

    image_embeddings, captions = _read_plot_data(recipe)

    @torch.no_grad()
    def compute_plot_embeddings() -> dict[str, np.ndarray]:
        return image_embeddings | {
            lang: embed_token_ids(tokenize_texts(texts)).cpu().numpy() for lang, texts in captions.items()
        }

    initial_embeddings = compute_plot_embeddings()

    def build_objective(pairs: list[SentencePair]) -> Objective:
        input_ids = tokenize_texts([pair.text for pair in pairs])
        english_texts = [pair.english for pair in pairs]
        teacher_embeddings = teacher(english_texts).to(device) if teacher else None
        english_ids = [] if teacher else tokenize_texts(english_texts)

        def compute_loss(rows: np.ndarray, _: np.random.Generator) -> tuple[dict[str, Tensor], int]:
            embeddings = embed_token_ids([input_ids[row] for row in rows])
            if teacher_embeddings is None:
                targets = embed_token_ids([english_ids[row] for row in rows])
            else:
                targets = teacher_embeddings[rows]
            with torch.autocast(device.type, enabled=False):  # the embeddings differ by less than bf16 precision
                contrastive_loss = compute_contrastive_loss(embeddings, targets, recipe.temperature)
            return {"mse": compute_squared_error(embeddings, targets), "contrastive": contrastive_loss}, len(rows)

        english_lengths = np.array([len(ids) for ids in english_ids]) if english_ids else None
        return Objective(np.array([len(ids) for ids in input_ids]), compute_loss, english_lengths)

    def export_model(output_directory: Path) -> dict[str, Any]:
        config = write_text_component(output_directory, student, tokenizer, source_languages)
        if initial_embeddings:
            panels = {"Before alignment": initial_embeddings, "After": compute_plot_embeddings()}
            plot_embeddings(output_directory / "alignment.png", panels)
        return config

    loss_weights = {"mse": recipe.mse, "contrastive": recipe.contrastive}
    return Task(student, [build_objective(train)], [build_objective(val)], export_model, loss_weights)

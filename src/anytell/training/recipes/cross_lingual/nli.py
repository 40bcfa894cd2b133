"""The `nli` and `nli-frozen` recipes: text classification by fine-tuning, or on frozen sentence embeddings."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import safe_open
from tokenizers import Tokenizer
from torch import Tensor, nn

from anytell.convert.tower_conversion import read_pretrained_tower
from anytell.errors import InputError, UsageError
from anytell.evaluation.classification import score_classes
from anytell.inputs.corpora.classification import (
    UNDETERMINED_LANGUAGE,
    LabeledExample,
    get_label_names,
    normalize_label,
    read_examples,
)
from anytell.inputs.languages import normalize_language, resolve_language
from anytell.loading import load
from anytell.network.classifier import ClassificationHead, TokenClassifier, VectorClassifier, apply_smoothquant
from anytell.network.export.onnx_graphs import export_graph
from anytell.network.towers import load_tensors, load_tower
from anytell.runtime.caching.cache import compute_digest
from anytell.runtime.classifier import TextItem, TokenizedItem, build_token_inputs, embed_items, tokenize_items
from anytell.runtime.model import Model
from anytell.runtime.model_directory.components import CONFIG_FILE, read_model_type
from anytell.runtime.model_directory.config import TowerConfig
from anytell.runtime.model_directory.download import Repository
from anytell.runtime.model_directory.weights import WEIGHTS_FILE, Tensors
from anytell.training.data.datasets import DataSource, find_sources, split_validation
from anytell.training.data.synthetic import translate_with_cache
from anytell.training.model_card import extract_tensors, write_network_weights
from anytell.training.recipes.cross_lingual.options import ClassifierOptions, NliFrozenOptions, NliOptions
from anytell.training.report import SAMPLE_COUNT, Report, Score
from anytell.training.task import Objective, Task, ValidationMetric
from anytell.training.tower_loading import load_frozen_tower, pin_repository

MAX_VALIDATION_EXAMPLES = 500  # held out from `data` if `val` is not set
MIN_BATCHES_PER_EPOCH = 40  # so that a dataset of a few hundred examples gets enough optimizer steps
MIN_EXAMPLES_PER_BATCH = 8
CALIBRATION_TOKENS = 2048  # for SmoothQuant, over all language variants


@dataclass(frozen=True)
class DatasetSplit:
    variants: list[list[TextItem]]  # the same examples, once per language variant: the originals and each translation
    label_ids: np.ndarray  # for each example, an index into `ClassificationDataset.labels`


@dataclass(frozen=True)
class ClassificationDataset:
    train: DatasetSplit
    val: DatasetSplit
    labels: list[str]
    languages: list[str]
    texts_per_item: int


class EncodedVariant(NamedTuple):
    """One language variant of a split, encoded as network inputs."""

    build_inputs: Callable[[np.ndarray], dict[str, np.ndarray]]  # example indices -> keyword arguments of the network
    lengths: np.ndarray  # tokens per example


def _read_sources(sources: list[DataSource], recipe: ClassifierOptions) -> list[LabeledExample]:
    examples = []
    for source in sources:
        source_examples = read_examples(source.path, recipe.columns)
        if source.lang:
            source_examples = [row for row in source_examples if row.lang == normalize_language(source.lang)]
            if not source_examples:
                raise InputError(f"{source.path} has no examples in the requested language {source.lang}")
        examples += source.sample_items(source_examples)
    return examples


def _translate_items(
    items: list[TextItem], translator: Model, source_language: str, target_language: str, beams: int
) -> list[TextItem]:
    texts = list(dict.fromkeys(text for item in items for text in item))
    outputs = translate_with_cache([translator], texts, source_language, target_language, beams)
    translations = dict(zip(texts, outputs, strict=True))
    return [tuple(translations[text] for text in item) for item in items]


def _collect_labels(examples: list[LabeledExample]) -> dict[str, str]:
    """Map each normalized label to its display name. Raise InputError if `examples` cannot train a classifier."""
    label_names = get_label_names(examples)
    if len({len(example.texts) for example in examples}) > 1:
        raise InputError("data and val mix single texts with text pairs, expected the same type in every file")
    if len(label_names) < 2:
        raise InputError(f"every example has label {examples[0].label!r}, expected at least two distinct labels")
    if len(label_names) > (max_label_count := max(20, len(examples) // 2)):
        raise InputError(
            f"{len(examples)} examples have {len(label_names)} distinct labels, expected at most {max_label_count}; "
            "select the label column with columns="
        )
    return label_names


def read_classification_dataset(recipe: ClassifierOptions) -> ClassificationDataset:
    """Read, split and translate the examples. Splitting first keeps translated validation examples out of training."""
    if not (recipe.originals or recipe.translate):
        raise UsageError("originals=false requires at least one language in translate=")
    examples, val_examples = (_read_sources(sources, recipe) for sources in find_sources(recipe))
    label_names = _collect_labels(examples + val_examples)
    label_ids = {label: index for index, label in enumerate(label_names)}
    examples = [example._replace(label=normalize_label(example.label)) for example in examples]
    train_examples, val_examples = split_validation(examples, val_examples, max_held_out=MAX_VALIDATION_EXAMPLES)
    if untrained_labels := label_ids.keys() - {example.label for example in train_examples}:
        if val_only_labels := untrained_labels - {example.label for example in examples}:
            raise InputError(f"val has label {label_names[min(val_only_labels)]!r}, which does not occur in data")
        # All examples of these labels were held out. Train on them too, or the labels would never be predicted.
        train_examples = train_examples + [example for example in val_examples if example.label in untrained_labels]
    data_languages = list(dict.fromkeys(example.lang for example in examples))
    has_single_language = len(data_languages) == 1 and data_languages != [UNDETERMINED_LANGUAGE]
    source_language = data_languages[0] if has_single_language else "auto"
    translator, target_languages = None, []
    if recipe.translate:
        translator = load(recipe.translator)
        target_languages = [resolve_language(lang, translator.translation_languages) for lang in recipe.translate]

    def build_split(split_examples: list[LabeledExample]) -> DatasetSplit:
        items = [example.texts for example in split_examples]
        variants = [items] if recipe.originals else []
        if translator:
            for lang in target_languages:
                variants.append(_translate_items(items, translator, source_language, lang, recipe.beams))
        return DatasetSplit(variants, np.array([label_ids[normalize_label(row.label)] for row in split_examples]))

    training_languages = data_languages + target_languages if recipe.originals else target_languages
    return ClassificationDataset(
        train=build_split(train_examples),
        val=build_split(val_examples),
        labels=list(label_names.values()),
        languages=[lang for lang in dict.fromkeys(training_languages) if lang != UNDETERMINED_LANGUAGE],
        texts_per_item=len(examples[0].texts),
    )


def _compute_logits(network: nn.Module, inputs: dict[str, np.ndarray]) -> Tensor:
    device = next(network.parameters()).device
    return network(**{name: torch.from_numpy(array).to(device) for name, array in inputs.items()})["logits"]


def _build_objective(
    network: nn.Module, variants: Sequence[EncodedVariant], label_ids: np.ndarray, batch_tokens: int
) -> Objective:
    """Return the cross-entropy objective. Each batch samples one variant, so more languages add no cost per epoch."""

    def compute_loss(indices: np.ndarray, rng: np.random.Generator) -> tuple[dict[str, Tensor], int]:
        variant = variants[int(rng.integers(len(variants)))]
        logits = _compute_logits(network, variant.build_inputs(indices))
        targets = torch.from_numpy(label_ids[indices]).to(logits.device)
        correct_count = (logits.argmax(1) == targets).sum().float()
        return {"label": F.cross_entropy(logits, targets, reduction="sum"), "accuracy": correct_count}, len(indices)

    lengths = np.mean([variant.lengths for variant in variants], axis=0).round().astype(int)
    max_batch_tokens = max(lengths.sum() / MIN_BATCHES_PER_EPOCH, MIN_EXAMPLES_PER_BATCH * lengths.mean())
    return Objective(lengths, compute_loss, batch_fraction=min(1.0, max_batch_tokens / batch_tokens))


def _register_dataset_digest(network: nn.Module, dataset: ClassificationDataset) -> None:
    """Store a digest of `dataset` in the buffer `rows`, and reject checkpoints with a different digest.

    The trainer compares only example lengths, which do not change when a label is corrected.
    """
    digest = compute_digest(dataset.labels, dataset.train.variants, dataset.train.label_ids.tobytes())

    def check_digest(_: nn.Module, state_dict: dict[str, Tensor], *__: object) -> None:
        if (expected_digest := bytes(state_dict["rows"].tolist()).decode()) != digest:
            raise UsageError(
                f"cannot resume: the examples or labels have changed (dataset digest is {digest}, "
                f"expected {expected_digest}); use a new --output directory"
            )

    network.register_buffer("rows", torch.tensor(list(digest.encode())))
    network.register_load_state_dict_pre_hook(check_digest)


def _build_report(dataset: ClassificationDataset, model_directory: Path) -> Report:
    """Score the exported classifier on the held-out examples, against always predicting the most frequent label."""
    items = [item for variant in dataset.val.variants for item in variant]
    expected_labels = [dataset.labels[label_id] for label_id in dataset.val.label_ids] * len(dataset.val.variants)
    predicted_labels = [prediction.label for prediction in load(model_directory).classify(texts=items)]
    majority_labels = [dataset.labels[np.bincount(dataset.train.label_ids).argmax()]] * len(items)
    baseline, trained = (score_classes(expected_labels, labels) for labels in (majority_labels, predicted_labels))
    description = f"{len(items)} held-out examples (initial model: the most frequent label)"
    accuracy = Score(description, "accuracy", baseline.accuracy, trained.accuracy)
    report = Report([accuracy, Score(description, "macro F1", baseline.macro_f1, trained.macro_f1)])
    report.check_regression(report.scores[1])
    report.tables["Classes, and the confusion matrix with one column per predicted label"] = [
        list(trained.rows[0]),
        *([f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row.values()] for row in trained.rows),
    ]
    errors = [
        (" / ".join(item), expected, predicted)
        for item, expected, predicted in zip(items, expected_labels, predicted_labels, strict=True)
        if expected != predicted
    ]
    report.tables["Misclassified examples"] = [("Text", "Label", "Prediction"), *errors[:SAMPLE_COUNT]]
    return report


def _build_task(
    recipe: ClassifierOptions,
    dataset: ClassificationDataset,
    network: nn.Module,
    train_variants: Sequence[EncodedVariant],
    val_variants: Sequence[EncodedVariant],
    write_files: Callable[[Path], dict[str, Any]],
) -> Task:
    """Build a classification task. `write_files` exports the network and returns its config entries."""

    def export_model(output_directory: Path) -> dict[str, Any]:
        network.cpu().eval()
        return {
            "kind": "classifier",
            "labels": dataset.labels,
            "sides": dataset.texts_per_item,
            "reads": dataset.languages,
            **write_files(output_directory),
        }

    _register_dataset_digest(network, dataset)
    train_objective = _build_objective(network, train_variants, dataset.train.label_ids, recipe.batch_tokens)
    val_objective = _build_objective(network, val_variants, dataset.val.label_ids, recipe.batch_tokens)

    def compute_validation_accuracy() -> float:
        rng = np.random.default_rng(0)
        batches = val_objective.make_batches(recipe.batch_tokens, rng)
        correct_count = sum(val_objective.loss(indices, rng)[0]["accuracy"].item() for indices in batches)
        return 100 * correct_count / len(val_objective.lengths)

    return Task(
        network,
        [train_objective],
        [val_objective],
        export_model,
        loss_weights={"accuracy": 0.0},
        metric=ValidationMetric("validation_accuracy", compute_validation_accuracy),
        compare=partial(_build_report, dataset),
    )


def _read_segment_offset(repository: Repository) -> np.ndarray | None:
    """Return BERT's token type embedding 1 minus embedding 0, or None if the model has fewer than two token types."""
    with safe_open(repository.fetch_files(WEIGHTS_FILE, prefer_cache=True) / WEIGHTS_FILE, "numpy") as file:
        for name in file.keys():  # noqa: SIM118
            if name.endswith("token_type_embeddings.weight") and len(embeddings := file.get_tensor(name)) > 1:
                return embeddings[1].astype(np.float32) - embeddings[0].astype(np.float32)
    return None


def _read_encoder(name: str) -> tuple[TowerConfig, Tensors, Tokenizer]:
    """Read the text encoder `name`: an anytell model directory, or a pretrained Hugging Face checkpoint."""
    segment_offset = None
    if Path(name, CONFIG_FILE).exists() and not read_model_type(Path(name)):
        frozen_tower = load_frozen_tower(name, torch.device("cpu"))
        config, tokenizer = frozen_tower.config, frozen_tower.tokenizer
        if not config.stack.layers:
            raise UsageError(
                f"encoder={name} has no Transformer layers to fine-tune; use `nli-frozen` with extends={name}"
            )
        tensors = extract_tensors(load_tower(frozen_tower.tower, frozen_tower.model_directory))
    else:
        repository = pin_repository(name)
        config, tensors, pretrained_tokenizer = read_pretrained_tower(repository)
        if not pretrained_tokenizer:
            raise UsageError(f"encoder={name} has no tokenizer, expected a text encoder")
        tokenizer, segment_offset = pretrained_tokenizer, _read_segment_offset(repository)
    tokenizer.encode_special_tokens = True
    tensors["segment"] = np.zeros(config.stack.width, np.float32) if segment_offset is None else segment_offset
    return config, tensors, tokenizer


def _build_token_classifier(recipe: NliOptions, label_count: int) -> tuple[TokenClassifier, Tokenizer]:
    """Add a randomly initialized head to `recipe.encoder`, and freeze its lower `recipe.frozen_layers` layers."""
    config, tensors, tokenizer = _read_encoder(recipe.encoder)
    layer_count = config.stack.layers
    frozen_count = layer_count // 2 if recipe.frozen_layers is None else recipe.frozen_layers
    if frozen_count > layer_count:
        raise UsageError(f"frozen_layers={frozen_count} exceeds the {layer_count} layers of encoder={recipe.encoder}")
    with torch.device("meta"):
        network = TokenClassifier(replace(config, stack=replace(config.stack, dropout=recipe.dropout)), label_count)
    head_tensors = extract_tensors(ClassificationHead(config.stack.width, label_count))
    load_tensors(network, tensors | {f"head.{name}": tensor for name, tensor in head_tensors.items()})
    network.words.requires_grad_(recipe.train_words)
    if frozen_count:
        for module in (network.positions, network.input_norm, network.stack.layers[:frozen_count]):
            module.requires_grad_(False)
    return network, tokenizer


def build_fine_tuning_task(recipe: NliOptions, device: torch.device) -> Task:
    """Build the `nli` task. The export applies SmoothQuant before int8 quantization."""
    dataset = read_classification_dataset(recipe)
    network, tokenizer = _build_token_classifier(recipe, len(dataset.labels))
    max_tokens = min(recipe.max_tokens, network.config.positions)

    def encode_variant(items: list[TextItem]) -> EncodedVariant:
        tokenized_items = tokenize_items(tokenizer, items, max_tokens)
        return EncodedVariant(
            build_inputs=lambda indices: build_token_inputs([tokenized_items[index] for index in indices]),
            lengths=np.array([len(item.ids) for item in tokenized_items]),
        )

    train_variants = [encode_variant(items) for items in dataset.train.variants]
    val_variants = [encode_variant(items) for items in dataset.val.variants]

    def run_calibration() -> None:
        """Run sampled examples with batch size 1, so that the activation statistics exclude padding."""
        for variant in train_variants:
            order = np.random.default_rng(0).permutation(len(variant.lengths))
            last_index = np.searchsorted(variant.lengths[order].cumsum(), CALIBRATION_TOKENS / len(train_variants))
            for index in order[: last_index + 1]:
                _compute_logits(network, variant.build_inputs(np.array([index])))

    def write_files(output_directory: Path) -> dict[str, Any]:
        smoothed_network = apply_smoothquant(network, run_calibration)
        write_network_weights(output_directory, smoothed_network)
        example_arrays = build_token_inputs([TokenizedItem([0] * 5, 2)] * 3)
        example_inputs = {name: torch.from_numpy(array) for name, array in example_arrays.items()}
        export_graph(output_directory / "classify.onnx", smoothed_network, example_inputs, {})
        tokenizer.save(str(output_directory / "vocabulary.source.json"), pretty=False)
        return {"input": "tokens", "max_tokens": max_tokens, "network": asdict(network.config)}

    return _build_task(recipe, dataset, network, train_variants, val_variants, write_files)


def build_frozen_embedding_task(recipe: NliFrozenOptions, device: torch.device) -> Task:
    """Build the `nli-frozen` task: an MLP on the standardized sentence embeddings of `recipe.extends`."""
    dataset = read_classification_dataset(recipe)
    model = load(recipe.extends, device="cpu" if device.type == "cpu" else str(device))
    train_embeddings = [embed_items(model.embed, items) for items in dataset.train.variants]
    val_embeddings = [embed_items(model.embed, items) for items in dataset.val.variants]
    sentence_embeddings = torch.from_numpy(train_embeddings[0]).flatten(0, 1)
    embedding_size = sentence_embeddings.shape[1]
    network_config = {"width": embedding_size, "hidden": recipe.hidden}
    network = VectorClassifier(
        **network_config, input_count=dataset.texts_per_item, label_count=len(dataset.labels), dropout=recipe.dropout
    )
    std = sentence_embeddings.std(0, correction=0)
    network.centre, network.gain = sentence_embeddings.mean(0), 1 / (std + 0.1 * std.mean() + 1e-6)

    def build_variant(embeddings: np.ndarray) -> EncodedVariant:
        return EncodedVariant(lambda indices: {"vectors": embeddings[indices]}, np.ones(len(embeddings), int))

    def write_files(output_directory: Path) -> dict[str, Any]:
        write_network_weights(output_directory, network)
        example_inputs = {"vectors": torch.zeros(3, dataset.texts_per_item, embedding_size)}
        export_graph(output_directory / "classify.onnx", network, example_inputs, {})
        return {"input": "vectors", "network": network_config}

    train_variants, val_variants = list(map(build_variant, train_embeddings)), list(map(build_variant, val_embeddings))
    return _build_task(recipe, dataset, network, train_variants, val_variants, write_files)

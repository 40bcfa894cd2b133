"""`compare-masking`: `masked-vision` with each strategy and each fraction of the data, at equal step counts."""

import shutil
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from anytell.errors import UsageError
from anytell.evaluation.masking import ImageCaptionPairs, collect_image_objects, run_prompt_probe, score_matching
from anytell.inputs.corpora.word_categories import WordClassifier
from anytell.inputs.files import write_atomic
from anytell.network.masked_vision import MaskedVisionModel
from anytell.network.torch_backend import resolve_device
from anytell.runtime.caching.cache import compute_digest
from anytell.training.data.datasets import DataSource, expand_sources
from anytell.training.data.image_captions import read_english_captioned_images
from anytell.training.data.masking import STRATEGIES, load_strategy_lexicons
from anytell.training.losses import compute_contrastive_loss
from anytell.training.progress import track_progress
from anytell.training.recipes.masking.options import MaskedVisionOptions, MaskingComparisonOptions
from anytell.training.recipes.masking.task import (
    build_masking_objective,
    build_network,
    build_vocabulary,
    load_image_tower,
    prepare_dataset,
)
from anytell.training.run_directory import CHECKPOINT_DIRECTORY, initialize_run_directory
from anytell.training.sweeps import format_markdown_table, load_or_compute
from anytell.training.task import Objective, Task
from anytell.training.trainer import Trainer, disable_malloc_trim

COLUMNS = (
    "Masked tokens that are stop words or punctuation",
    "Prompt precision@5",
    "Prompt recall@5",
    "Caption to picture R@5",
    "Picture to caption R@5",
)
MATCHING_TEMPERATURE = 0.07
FINE_TUNING_LR_SCALE = 0.5  # relative to the learning rate of masked pre-training

type Configuration = tuple[float, str]  # (fraction of the images, strategy); fraction 0 skips pre-training
type RunScores = list[float | None]  # one value per entry of COLUMNS


def _build_run_options(recipe: MaskingComparisonOptions) -> MaskedVisionOptions:
    """Return the options common to all runs. They validate once, at the end, so the final weights are scored."""
    fixed_options = recipe.model_dump(include={"data", "lexicons", "device", "steps", "seed"}) | {"validations": 1}
    overrides = {key: value for key, _, value in (assignment.partition("=") for assignment in recipe.encoder)}
    if conflicts := sorted(overrides.keys() & {*fixed_options, "strategy", "epochs", "layout", "val", "val_layout"}):
        key = conflicts[0]
        raise UsageError(f"encoder={key}={overrides[key]} is not allowed: compare-masking sets {key} for every run")
    return MaskedVisionOptions.parse(overrides | fixed_options)


def _sample_pairs(pairs: ImageCaptionPairs, fraction: float, seed: int) -> ImageCaptionPairs:
    """Return the pairs of a random `fraction` of the images."""
    image_indices = DataSource(Path(), fraction).sample_items(np.unique(pairs.image_indices).tolist(), seed)
    rows = np.flatnonzero(np.isin(pairs.image_indices, image_indices)).tolist()
    sentences, words = [pairs.sentences[row] for row in rows], [pairs.words[row] for row in rows]
    return replace(pairs, sentences=sentences, words=words, image_indices=pairs.image_indices[rows])


def _build_matching_objective(network: MaskedVisionModel, pairs: ImageCaptionPairs) -> Objective:
    """Return the contrastive image-text matching objective."""
    caption_ids = pairs.encode_captions(network)

    def compute_loss(rows: np.ndarray, _: np.random.Generator) -> tuple[dict[str, Tensor], int]:
        caption_embeddings = network.embed_captions([caption_ids[row] for row in rows])
        image_embeddings = network.embed_images(pairs.get_grids(pairs.image_indices[rows]))
        loss = compute_contrastive_loss(caption_embeddings, image_embeddings, MATCHING_TEMPERATURE)
        return {"matching": loss}, len(rows)

    return Objective(np.array([len(ids) for ids in caption_ids]), compute_loss)


def compute_non_content_percentage(pairs: ImageCaptionPairs, strategy: str, seed: int) -> float:
    """Return the percentage of stop words and punctuation among the words that `strategy` masks in one epoch."""
    select_words, rng = STRATEGIES[strategy], np.random.default_rng(seed)
    is_content = [words[index].is_content for words in pairs.words for index in select_words(words, rng)]
    return 100 * is_content.count(False) / max(len(is_content), 1)


class StrategyComparison:
    """Prepares the datasets once, and trains and scores each run on them."""

    def __init__(self, recipe: MaskingComparisonOptions) -> None:
        self.recipe = recipe
        self.run_options = _build_run_options(recipe)
        if recipe.device != "auto":
            resolve_device(recipe.device)  # raises if the device is unavailable
        self.accelerator = Accelerator(cpu=recipe.device == "cpu" or not torch.cuda.is_available())
        self.classify_words = WordClassifier(load_strategy_lexicons(["objects", *recipe.strategies], recipe.lexicons))
        test_sources = [replace(source, split="test") for source in expand_sources(recipe.test, ())]
        train_images = read_english_captioned_images(expand_sources(recipe.data, recipe.layout))
        test_images = read_english_captioned_images(test_sources)
        self.image_tower = load_image_tower(self.run_options.vision, self.accelerator.device)
        self.train_pairs = prepare_dataset(train_images, self.image_tower, self.classify_words)
        self.test_pairs = prepare_dataset(test_images, self.image_tower, self.classify_words)
        collect_image_objects(self.test_pairs, self.classify_words)  # raises now if the prompt probe has no objects
        self.vocabulary = build_vocabulary(self.train_pairs, self.run_options.words)
        lexicons = repr(self.classify_words.lexicons)
        self.data_digest = compute_digest(self.train_pairs.sentences, self.test_pairs.sentences, lexicons)[:8]

    def _train_network(
        self, network: MaskedVisionModel, objective: Objective, options: MaskedVisionOptions, run_directory: Path
    ) -> None:
        """Train `network` in place. No checkpoint is selected by validation, so it runs on 32 training examples."""
        (run_directory / CHECKPOINT_DIRECTORY).mkdir(parents=True, exist_ok=True)
        task = Task(network, [objective], [replace(objective, lengths=objective.lengths[:32])], lambda _: {})
        trainer = Trainer(task, options, run_directory, self.accelerator)
        trainer.resume()
        trainer.run()

    def score_run(self, fraction: float, strategy: str, seed: int, run_directory: Path) -> RunScores:
        """Pre-train with `strategy` on `fraction` of the images, fine-tune for matching, and return the scores."""
        torch.manual_seed(seed)
        options = self.run_options.model_copy(update={"seed": seed, "strategy": strategy})
        network = build_network(options, self.image_tower, self.vocabulary)
        scores: RunScores = [None] * 3
        if fraction:
            pairs = _sample_pairs(self.train_pairs, fraction, seed)
            masking_objective = build_masking_objective(options, network, pairs)
            self._train_network(network, masking_objective, options, run_directory / "masking")
            probe_scores = run_prompt_probe(network, self.test_pairs, self.classify_words)
            scores = [compute_non_content_percentage(pairs, strategy, seed), *probe_scores.values()]
        fine_tuning_options = options.model_copy(
            update={"steps": self.recipe.matching_steps, "learning_rate": FINE_TUNING_LR_SCALE * options.learning_rate}
        )
        matching_objective = _build_matching_objective(network, self.train_pairs)
        self._train_network(network, matching_objective, fine_tuning_options, run_directory / "matching")
        return scores + [recalls["R@5"] for recalls in score_matching(network, self.test_pairs).values()]


def _format_cell(seed_scores: np.ndarray) -> str:
    """Format the mean and sample standard deviation of `seed_scores`; NaN (not measured) gives an empty cell."""
    if np.isnan(seed_scores[0]):
        return ""
    if len(seed_scores) == 1:
        return f"{seed_scores[0]:.1f}"
    return f"{seed_scores.mean():.1f} ± {seed_scores.std(ddof=1):.1f}"


def _format_score_table(scores: dict[Configuration, list[RunScores]]) -> str:
    rows = [["Pairs", "Strategy", *COLUMNS]]
    for (fraction, strategy), run_scores in scores.items():
        rows.append([f"{fraction * 100:g}%", strategy, *map(_format_cell, np.array(run_scores, float).T)])
    return format_markdown_table(rows)


def compare_strategies(recipe: MaskingComparisonOptions, output_directory: Path) -> None:
    """Run every configuration with every seed, reusing the scores of finished runs, and write masking.md."""
    comparison = StrategyComparison(recipe)
    initialize_run_directory(recipe, output_directory)
    disable_malloc_trim()
    configurations = [(0.0, "none"), *product(sorted(recipe.shares), recipe.strategies)]
    scores: dict[Configuration, list[RunScores]] = {configuration: [] for configuration in configurations}
    seeds = range(recipe.seed, recipe.seed + recipe.seeds)
    for seed, (fraction, strategy) in track_progress("comparing strategies", "run", list(product(seeds, scores))):
        run_name = f"{comparison.data_digest}-{fraction}-{strategy}-{seed}"
        run_directory = output_directory / CHECKPOINT_DIRECTORY / run_name
        compute_scores = partial(comparison.score_run, fraction, strategy, seed, run_directory)
        scores[fraction, strategy].append(load_or_compute(Path(f"{run_directory}.json"), compute_scores))
        shutil.rmtree(run_directory, ignore_errors=True)
    write_atomic(output_directory / "masking.md", _format_score_table(scores).encode(), overwrite=True)

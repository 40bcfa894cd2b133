"""Running a recipe: option resolution, training, export and the comparison with the initial model."""

import importlib
import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

from anytell.errors import RegressionError, UsageError
from anytell.loading import load_components
from anytell.network.torch_backend import resolve_device
from anytell.runtime.model_directory.components import CONFIG_FILE, copy_components, read_config
from anytell.training.checkpoints import load_weights
from anytell.training.model_card import write_model_metadata
from anytell.training.options import Options, TrainingOptions, replace_default_model
from anytell.training.recipe_loading import get_recipe_name, load_recipe
from anytell.training.report import REPORT_FILE, Report, Score, write_report
from anytell.training.run_directory import (
    BEST_CHECKPOINT,
    CHECKPOINT_DIRECTORY,
    check_run_options,
    initialize_run_directory,
    lock_run_directory,
    restore_resolved_options,
)
from anytell.training.task import Task
from anytell.training.trainer import Trainer, disable_malloc_trim


def train(recipe: str | os.PathLike[str], *, output_directory: str | os.PathLike[str], **options: Any) -> Path:
    """Train a model, or resume the run in `output_directory`, and return that directory.

    `recipe` is a recipe name or a YAML file, and `options` are the recipe's options, which `anytell recipes RECIPE`
    lists. Raise RegressionError, after writing the model, if it scores below its initial model.
    """
    return train_and_compare(load_recipe(os.fspath(recipe), overrides=options), Path(output_directory))


def train_and_compare(recipe: Options, output_directory: Path) -> Path:
    """Call `run_recipe` with a report, and raise RegressionError if the report has a regression."""
    run_recipe(recipe, output_directory, with_report=True)
    has_model = _is_main_process() and (output_directory / CONFIG_FILE).exists()
    if has_model and (regressions := read_config(output_directory).get("regressions")):
        raise RegressionError(
            f"the model in {output_directory} is worse than its initial model: {'; '.join(regressions)}; "
            f"see {output_directory / REPORT_FILE}, then check the data or lower learning_rate"
        )
    return output_directory


def run_recipe(recipe: Options, output_directory: str | Path, *, with_report: bool = False) -> Path:
    """Run `recipe` into a new `output_directory`, or resume or extend the run that it contains.

    `with_report` compares a trainer's result with its initial model.
    """
    output_directory = Path(output_directory)
    if not isinstance(recipe, TrainingOptions) and (world_size := int(os.environ.get("WORLD_SIZE", 1))) > 1:
        raise UsageError(
            f"recipe {get_recipe_name(recipe)!r} does not support distributed training: "
            f"WORLD_SIZE is {world_size}, expected 1"
        )
    with lock_run_directory(output_directory) if _is_main_process() else nullcontext():
        recipe = restore_resolved_options(recipe, output_directory) or _resolve_options(recipe)
        check_run_options(recipe, output_directory)
        recipe.set_checkpoint_directory(output_directory / CHECKPOINT_DIRECTORY)
        task_function = _import_function(recipe.task)
        if isinstance(recipe, TrainingOptions):
            _train_and_export(recipe, task_function, output_directory, with_report)
        else:
            task_function(recipe, output_directory)
    return output_directory


def _is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _import_function(reference: str) -> Callable[..., Any]:
    module_name, function_name = reference.split(":")
    return getattr(importlib.import_module(f"anytell.training.recipes.{module_name}"), function_name)


def _resolve_options(recipe: Options) -> Options:
    """Replace `default` with the model that it means for `recipe`, and fill in the options that depend on it."""
    values = replace_default_model({key: getattr(recipe, key) for key in recipe.small_model_options})
    if recipe.resolver:
        values |= _import_function(recipe.resolver)(recipe)
    return recipe.apply_resolved_options(values)


def _train_and_export(
    recipe: TrainingOptions,
    build_task: Callable[[Any, torch.device], Task],
    output_directory: Path,
    with_report: bool,
) -> None:
    if recipe.device != "auto":
        resolve_device(recipe.device)  # raises if the device is unavailable
    accelerator = Accelerator(cpu=recipe.device == "cpu" or not (torch.cuda.is_available() or torch.mps.is_available()))
    base_components = load_components(recipe.extends) if recipe.extends else []

    def export_model(directory: Path) -> tuple[dict[str, Any], list[str]]:
        metadata = task.export(directory), copy_components(base_components, directory)
        write_model_metadata(directory, recipe, *metadata)
        return metadata

    with torch.compiler.set_stance("force_eager"):  # the trainer overrides this if it enables compilation
        with accelerator.local_main_process_first():  # the main process populates the cache for the other processes
            torch.manual_seed(recipe.seed)
            task = build_task(recipe, accelerator.device)
        disable_malloc_trim()
        trainer = Trainer(task, recipe, output_directory, accelerator)
        initial_loss = trainer.compute_validation_loss() if with_report and not task.compare else None
        trainer.resume()
        if accelerator.is_main_process:
            initialize_run_directory(recipe, output_directory)
        trainer.run()
        if accelerator.is_main_process:
            metadata = export_model(output_directory)
            if with_report:
                report = task.compare(output_directory) if task.compare else _compare_losses(initial_loss, trainer)
                write_report(output_directory, report)
                write_model_metadata(output_directory, recipe, *metadata, report)
            for checkpoint_path in sorted(output_directory.glob(str(BEST_CHECKPOINT.with_stem("epoch-*")))):
                load_weights(checkpoint_path, task.network)
                epoch_directory = output_directory / checkpoint_path.stem
                epoch_directory.mkdir(exist_ok=True)
                export_model(epoch_directory)
    accelerator.wait_for_everyone()


def _compare_losses(initial_loss: float | None, trainer: Trainer) -> Report:
    """Return the report of a task that has no other metric than its validation loss."""
    assert trainer.progress.best is not None
    report = Report([Score("held-out data", "loss", initial_loss, trainer.progress.best)])
    report.check_regression(report.scores[0], lower_is_better=True)
    return report

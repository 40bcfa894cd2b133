"""A run's output directory: its layout, its lock, and the record of options that a resumed run must match."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from anytell.errors import UsageError
from anytell.inputs.files import write_atomic
from anytell.runtime.model_directory.component_config import EXPORT_TIME_OPTIONS
from anytell.runtime.model_directory.components import CONFIG_FILE, read_config
from anytell.training.options import Options, replace_default_model
from anytell.training.recipe_loading import get_recipe_name

# Paths relative to the output directory.
CHECKPOINT_DIRECTORY = Path("checkpoints")
BEST_CHECKPOINT = CHECKPOINT_DIRECTORY / "best.safetensors"
LAST_CHECKPOINT = CHECKPOINT_DIRECTORY / "last.safetensors"
RUN_RECORD = CHECKPOINT_DIRECTORY / "options.json"
LOCK_FILE = CHECKPOINT_DIRECTORY / "run.lock"
LOG_DIRECTORY = Path("logs")  # TensorBoard event files and the report; it contains held-out text

_NEW_DIRECTORY_HINT = "use a new --output directory"


@contextmanager
def lock_run_directory(output_directory: Path) -> Iterator[None]:
    """Exclude other runs from `output_directory`. The directories are removed on exit if the run wrote nothing."""
    if not (output_directory / RUN_RECORD).exists() and output_directory.exists():
        is_directory = output_directory.is_dir()
        if not is_directory or any(path.name != CHECKPOINT_DIRECTORY.name for path in output_directory.iterdir()):
            raise UsageError(f"{output_directory} exists and is not a training run; {_NEW_DIRECTORY_HINT}")
    lock_path = output_directory / LOCK_FILE
    new_directories = [directory for directory in lock_path.parents if not directory.exists()]
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_path).acquire(blocking=False)
    except Timeout:
        raise UsageError(f"another process is training in {output_directory}; {_NEW_DIRECTORY_HINT}") from None
    try:
        with lock:
            yield
    finally:
        if not (output_directory / RUN_RECORD).exists():
            with suppress(OSError):
                lock_path.unlink(missing_ok=True)
                for directory in new_directories:
                    directory.rmdir()


def _read_run_record(recipe: Options, output_directory: Path) -> dict[str, Any]:
    """Return the record in `output_directory`, or {} if there is none.

    Its key "resolved" holds the values that replaced `default` and unset options when the run started. A record of
    release 0.4.0 lacks that key: its `default` is today's `small`.
    """
    if not (record_path := output_directory / RUN_RECORD).exists():
        return {}
    record = json.loads(record_path.read_bytes())
    if "resolved" not in record:
        model_names = {key: record.get(key, getattr(recipe, key)) for key in recipe.get_model_option_names()}
        small_names = replace_default_model(model_names)
        derived_values = {key: record[key] for key in recipe.derived_options if key in record}
        record |= small_names | {"resolved": derived_values | small_names | recipe.release_0_4_defaults}
    return record


def restore_resolved_options[O: Options](recipe: O, output_directory: Path) -> O | None:
    """Return `recipe` with the resolved options of the run in `output_directory`, or None if it has no run."""
    if not (record := _read_run_record(recipe, output_directory)):
        return None
    return recipe.apply_resolved_options(record["resolved"])


def _build_run_record(recipe: Options) -> dict[str, object]:
    """Return the recipe name and the options that must be unchanged for a run to resume."""
    return {"recipe": get_recipe_name(recipe)} | recipe.model_dump(mode="json", exclude=recipe.mutable_on_resume)


def check_run_options(recipe: Options, output_directory: Path) -> None:
    """Raise UsageError if `recipe` can neither resume nor extend the run in `output_directory`."""
    saved_record = _read_run_record(recipe, output_directory)
    # Keys missing from the saved record are skipped: release 0.4.0 wrote `task` instead of `recipe`,
    # and every release lacks the options that were added after it.
    for key, value in _build_run_record(recipe).items():
        saved_value = saved_record.get(key, value)
        is_extension = key in recipe.extendable_options and value and saved_value and value > saved_value
        if value != saved_value and not is_extension:
            raise UsageError(
                f"cannot resume the run in {output_directory}: {key} is {value}, expected {saved_value}; "
                f"{_NEW_DIRECTORY_HINT}"
            )
    if saved_record and (output_directory / CONFIG_FILE).exists():
        exported_options = read_config(output_directory).get("options", {})
        for key in exported_options.keys() & EXPORT_TIME_OPTIONS:
            if (value := getattr(recipe, key)) != exported_options[key]:
                raise UsageError(
                    f"{key}={value} would overwrite the weights in {output_directory}, which were exported with "
                    f"{key}={exported_options[key]}; copy its {CHECKPOINT_DIRECTORY} directory into a new --output "
                    "directory to export again without training"
                )


def initialize_run_directory(recipe: Options, output_directory: Path) -> None:
    """Record the options that a resumed run must match. Call this once the inputs are known to be valid."""
    record = _build_run_record(recipe) | {"resolved": recipe.resolved_options}
    (output_directory / CHECKPOINT_DIRECTORY).mkdir(parents=True, exist_ok=True)
    write_atomic(output_directory / RUN_RECORD, json.dumps(record).encode(), overwrite=True)

"""Bulk captioning and translation on a Ray cluster. Each function returns a lazy `ray.data.Dataset` in input order."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anytell.errors import InputError, UsageError
from anytell.inputs.folders import expand
from anytell.inputs.languages import resolve_language
from anytell.inputs.tables import read_table
from anytell.runtime.file_pipeline import caption_files
from anytell.runtime.validation import list_languages, resolve_glossary

try:
    import pyarrow as pa
    import ray.data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"anytell.apps.cluster requires {error.name}; install the `ray` extra") from None

if TYPE_CHECKING:
    from anytell.runtime.model import Model

CAPTION_SCHEMA = pa.schema(
    {
        "file": "string",
        "text": "string",
        "lang": "string",
        "confidence": "float64",
        "model": "string",
        "error": "string",
    }
)


def caption(
    model: Model,
    folder: str | Path,
    to: str | Sequence[str] = "en",
    *,
    beams: int | None = None,
    model_options: Mapping[str, Any] | None = None,
    batch_size: int = 64,
    **options: Any,
) -> ray.data.Dataset:
    """Caption the media files in the directory `folder`, producing one row per file and target language.

    An unreadable file produces one row with its `error`. The directory must have the same path on every node.
    `model_options` are passed to `caption_files`, and `options` to `Dataset.map_batches`.
    """
    target_languages = list(
        dict.fromkeys(resolve_language(code, model.caption_languages) for code in list_languages(to))
    )
    if not Path(folder).is_dir():
        raise InputError(f"folder={str(folder)!r} is not a directory")
    files = pa.table({"file": list(expand([folder], _raise_error))})
    model_options = {"beams": beams, **(model_options or {})}
    caption_files(model, [], target_languages, **model_options)  # validates the options before any task starts
    arguments = (Path.cwd(), target_languages, model_options)
    return _map_batches(_create_dataset(files, batch_size), model, _caption_batch, arguments, batch_size, options)


def translate(
    model: Model,
    table: ray.data.Dataset | str | Path,
    column: str,
    to: str,
    *,
    source: str | None = None,
    beams: int | None = None,
    model_options: Mapping[str, Any] | None = None,
    batch_size: int = 512,
    **options: Any,
) -> ray.data.Dataset:
    """Translate `column` of `table`, appending the columns `<column>_<to>` and `<column>_<to>_confidence`.

    `table` is a Ray dataset or the path of a CSV or TSV file. `model_options` are passed to `Model.translate`, and
    `options` to `Dataset.map_batches`.
    """
    to = resolve_language(to, model.translation_languages)
    if not isinstance(table, ray.data.Dataset):
        table = _create_dataset(_read_arrow_table(table, column), batch_size)
    column_names = table.columns() or []
    if column not in column_names:
        raise UsageError(f"table has no column {column!r}; available columns: {', '.join(column_names) or 'none'}")
    output_columns = (f"{column}_{to}", f"{column}_{to}_confidence")
    if conflicts := [name for name in output_columns if name in column_names]:
        raise UsageError(f"table already has the output column {conflicts[0]!r}; rename or drop it")
    model_options = {"source": source, "beams": beams, **(model_options or {})}
    model_options["glossary"] = resolve_glossary(model_options.get("glossary"), source, to)  # other nodes lack the file
    arguments = (column, output_columns, to, model_options)
    return _map_batches(table, model, _translate_batch, arguments, batch_size, options)


def _caption_batch(
    model: Model, batch: pa.Table, base_directory: Path, target_languages: list[str], model_options: dict[str, Any]
) -> pa.Table:
    files = batch["file"].to_pylist()
    outcomes = caption_files(model, [base_directory / file for file in files], target_languages, **model_options)
    rows = []
    for file, (path, outcome) in zip(files, outcomes, strict=True):
        if isinstance(outcome, InputError):
            rows.append({"file": file, "error": str(outcome).removeprefix(f"{path}: ")})
        else:
            rows += [{"file": file} | vars(result) for result in outcome]
    return pa.Table.from_pylist(rows, CAPTION_SCHEMA)


def _translate_batch(
    model: Model,
    batch: pa.Table,
    column: str,
    output_columns: tuple[str, str],
    target: str,
    model_options: dict[str, Any],
) -> pa.Table:
    """Append the translation and confidence columns to `batch`. Null cells stay null."""
    texts = batch[column].cast("string").to_pylist()
    results = iter(model.translate([text for text in texts if text is not None], target, **model_options))
    row_results = [None if text is None else next(results) for text in texts]
    translations = [None if result is None else result.text for result in row_results]
    confidences = [None if result is None else result.confidence for result in row_results]
    text_column, confidence_column = output_columns
    batch = batch.append_column(text_column, pa.array(translations, "string"))
    return batch.append_column(confidence_column, pa.array(confidences, "float64"))


def _map_batches(
    dataset: ray.data.Dataset,
    model: Model,
    process_batch: Callable[..., pa.Table],
    arguments: tuple[Any, ...],
    batch_size: int,
    options: dict[str, Any],
) -> ray.data.Dataset:
    """Apply `process_batch(model, batch, *arguments)` to each batch of `dataset`, preserving the row order.

    Uses Ray tasks instead of actors: tasks scale with the cluster and do not reserve the CPUs that read tasks need.
    """

    def run_anytell(batch: pa.Table) -> pa.Table:  # Ray's progress bars show this function's name
        return process_batch(model, batch, *arguments)

    options = {"num_cpus": model.threads} | options
    results = dataset.map_batches(run_anytell, batch_size=batch_size, batch_format="pyarrow", **options)
    results.context.execution_options.preserve_order = True
    return results


def _create_dataset(table: pa.Table, block_size: int) -> ray.data.Dataset:
    return ray.data.from_arrow(table, override_num_blocks=math.ceil(len(table) / block_size))


def _read_arrow_table(path: str | Path, column: str) -> pa.Table:
    """Read a CSV or TSV file with every cell as a string, so that values such as `007` are preserved."""
    table = read_table(path)
    if not table.select_columns([column]):
        raise InputError(f"{path}: column {column!r} is empty")
    header_index, (column_index,) = table.find_columns([column]) or (0, [0])
    header = table.rows[header_index]
    names = [cell.strip() or f"column_{number}" for number, cell in enumerate(header, 1)]
    names[column_index] = column
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{path}: duplicate column name {duplicates[0]!r}; expected unique names")
    columns = zip(*table.iter_records(header_index, range(len(names))), strict=True)
    return pa.table({name: cells for name, cells in zip(names, columns, strict=True) if any(cells) or name in header})


def _raise_error(error: InputError) -> None:
    raise error

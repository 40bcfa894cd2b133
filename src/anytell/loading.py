"""`anytell.load`: resolve model names and build a `Model`. This module connects the runtime to the converters."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from anytell.convert.conversion_cache import (
    TRANSLATOR_FILES,
    Converter,
    fetch_checkpoint,
    find_conversion,
    get_or_convert,
    list_conversions,
    list_newest_first,
)
from anytell.convert.mozilla.fetch import fetch_mozilla_model, get_mozilla_directory
from anytell.convert.templates import GraphTemplate, pad_tensors
from anytell.convert.tower_conversion import convert_tower
from anytell.errors import ModelError, UsageError
from anytell.runtime.caching.cache import is_entry_intact
from anytell.runtime.execution.backend import Backend, OnnxBackend
from anytell.runtime.execution.batching import count_available_cores
from anytell.runtime.model import Model
from anytell.runtime.model_directory.components import (
    BUILT_IN_DIRECTORY,
    CONFIG_FILE,
    ModelComponent,
    list_built_in_models,
    read_components,
    read_model_type,
    resolve_repository,
)
from anytell.runtime.model_directory.download import Repository
from anytell.runtime.model_directory.sources import is_source_enabled
from anytell.runtime.model_directory.weights import WEIGHTS_FILE, Tensors, dequantize_weights
from anytell.runtime.translation.registry import RegistryEntry, read_entry_component, read_registry
from anytell.runtime.translation.translator_pool import DEFAULT_MEMORY_LIMIT, ProgressCallback, TranslatorPool
from anytell.runtime.validation import validate_count
from anytell.runtime.vision_language.config import DEFAULT_REPOSITORY
from anytell.runtime.vision_language.generator import VisionLanguageGenerator

logger = logging.getLogger(__name__)

ModelName = str | os.PathLike[str]
REGISTRY_DIRECTORY = BUILT_IN_DIRECTORY / "default" / "registry"
REGISTRY_FAMILIES = ("mozilla", "opus-mt")  # model names that select one family of the registry


@contextmanager
def _require_train_extra(reason: str) -> Iterator[None]:
    """Turn a failed import of PyTorch or a related package into a UsageError that gives `reason`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(f"{reason} requires the train extra ({error}): pip install '.[train]'") from None


def _convert_translator(checkpoint_directory: Path, model_name: str, output_directory: Path) -> None:
    """Convert a Marian or T5 checkpoint. PyTorch is imported only for an architecture that has no graph template."""
    from anytell.convert.translators import convert_translator

    def export_graphs(directory: Path, template: GraphTemplate) -> None:
        with _require_train_extra(f"model {model_name} has a nonstandard architecture, so its conversion"):
            from anytell.network.export.templates import export_template
        export_template(directory, template)

    convert_translator(checkpoint_directory, model_name, output_directory, export_graphs)


def _convert_vision_language(checkpoint_directory: Path, model_name: str, output_directory: Path) -> None:
    from anytell.convert.smolvlm import convert_smolvlm

    def export_graphs(directory: Path, config: Any) -> None:
        with _require_train_extra(f"model {model_name} has a nonstandard architecture, so its conversion"):
            from anytell.network.export.vision_language import export_vision_language
        export_vision_language(directory, config)

    convert_smolvlm(checkpoint_directory, model_name, output_directory, export_graphs)


def _convert_wrapped_translator(checkpoint_directory: Path, model_name: str, output_directory: Path) -> None:
    with _require_train_extra(f"the conversion of model {model_name}"):
        from anytell.network.pretrained import convert_anytell_checkpoint
    convert_anytell_checkpoint(checkpoint_directory, output_directory)


CONVERTERS = {  # by the `model_type` of a transformers config
    "anytell": Converter(_convert_wrapped_translator),
    "idefics3": Converter(_convert_vision_language, ("*.json",)),
    "marian": Converter(_convert_translator),
    "smolvlm": Converter(_convert_vision_language, ("*.json",)),
    "t5": Converter(_convert_translator),
}


def _read_checkpoint_type(repository: Repository) -> str | None:
    return read_model_type(repository.fetch_files(CONFIG_FILE, prefer_cache=True))


def _select_converter(repository: Repository) -> Converter:
    if (model_type := _read_checkpoint_type(repository)) not in CONVERTERS:
        raise ModelError(
            f"model {repository.name} has model_type {model_type!r}; expected one of {', '.join(CONVERTERS)}"
        )
    return CONVERTERS[model_type]


def resolve_model_directory(repository: Repository) -> Path:
    """Return the local directory of the model in `repository`, downloading or converting it if necessary.

    If a download fails, an outdated conversion is used, so that an upgrade does not break an offline machine.
    """
    conversions = [] if Path(repository.name).is_dir() else list_conversions(repository)
    if conversions or _read_checkpoint_type(repository):
        try:
            return get_or_convert(repository, partial(_select_converter, repository))
        except ModelError as error:
            if not conversions or not is_entry_intact(conversions[0]):
                raise
            logger.warning("using an outdated conversion of %s: %s", repository.name, error)
            return conversions[0]
    return repository.fetch_files("*.json", "*.onnx", "*.txt", "*.spm", f"*{WEIGHTS_FILE}", prefer_cache=True)


def _is_usable_directory(directory: Path) -> bool:
    return (directory / CONFIG_FILE).exists() and is_entry_intact(directory)


class RegistryStore:
    """Downloads and caches the registry's translators; see `translator_pool.TranslatorStore`."""

    def list_directories(self, entry: RegistryEntry) -> list[Path]:
        return [directory for directory in self.list_paths(entry) if _is_usable_directory(directory)]

    def list_paths(self, entry: RegistryEntry) -> list[Path]:
        """Return the cache directories of `entry`, including that of a model that failed its smoke test."""
        if entry.source == "hub":
            return list_conversions(Repository(entry.name))
        directory = get_mozilla_directory(entry.sha256)
        return list_newest_first(directory.parent.glob(f"{directory.name.rpartition('-')[0]}-*/"))

    def is_current(self, entry: RegistryEntry) -> bool:
        if entry.source == "hub":
            return bool(find_conversion(Repository(entry.name, entry.revision)))
        return get_mozilla_directory(entry.sha256).is_dir()

    def fetch_directory(self, entry: RegistryEntry, progress: Callable[[int, int], None] | None = None) -> Path:
        if entry.source == "mozilla":
            if not (self.is_current(entry) or is_source_enabled("mozilla")):
                raise ModelError(f"{entry.name} is not cached, and ANYTELL_MODEL_SOURCES excludes mozilla")
            languages = entry.source_languages[0], entry.target_languages[0]
            return fetch_mozilla_model(entry.paths, entry.sha256, entry.size, *languages, progress=progress)
        repository = Repository(entry.name, entry.revision)
        report_progress = progress if progress and not self.is_current(entry) else lambda _done, _total: None
        report_progress(0, entry.download_size)
        directory = get_or_convert(repository, partial(_select_converter, repository))
        report_progress(entry.download_size, entry.download_size)
        return directory


def _find_registry_entry(name: str | Path) -> RegistryEntry | None:
    """Return the entry that the string `name` identifies, unless a directory has that name."""
    if isinstance(name, str) and name not in list_built_in_models() and not Path(name).is_dir():
        return read_registry().get(name)
    return None


def load_components(name: str | Path) -> list[ModelComponent]:
    """Return the components of an anytell model, a family of the registry, or a pretrained model."""
    if name in REGISTRY_FAMILIES:
        (registry,) = read_components(REGISTRY_DIRECTORY)
        return [replace(registry, config=registry.config | {"families": [name]})]
    if entry := _find_registry_entry(name):
        if entry.source == "hub":
            return [read_entry_component(entry, resolve_model_directory(Repository(entry.name, entry.revision)))]
        return [read_entry_component(entry, RegistryStore().fetch_directory(entry))]
    return read_components(resolve_model_directory(resolve_repository(name)), convert_tower)


def find_translator(name: ModelName | Sequence[ModelName], source: str, to: str) -> tuple[str, ModelComponent]:
    """Return the component with which the model `name` translates directly from `source` to `to`, and a name for it.

    `load_components` and `load_float_tensors` accept that name: a registry entry's, or else the member of `name`.
    """
    for model_name in _list_model_names(name):
        router = load(model_name).router
        if len(router.plan_route(source, to, lambda _: True)) == 1 and len(steps := router.open_route(source, to)) == 1:
            step, translator = steps[0]
            is_registered = isinstance(step.model, RegistryEntry)
            return step.model_name if is_registered else _resolve_absolute_name(model_name), translator.component
    raise UsageError(f"model {name} has no single translator from {source} to {to}")


def load_float_tensors(name: str | Path, component: ModelComponent) -> Tensors:
    """Return the float32 tensors of `component`, a translator of the model `name`, under their stored names.

    Those of a T5 or Marian model come from its checkpoint. Any other model has only int8 weights to dequantize.
    """
    from anytell.convert.translators import READERS, read_translator

    entry = _find_registry_entry(name)
    if name not in REGISTRY_FAMILIES and not (entry and entry.source == "mozilla"):
        repository = Repository(entry.name, entry.revision) if entry else resolve_repository(name)
        if _read_checkpoint_type(repository) in READERS:
            translator = read_translator(fetch_checkpoint(repository, TRANSLATOR_FILES), repository.name)
            return pad_tensors(component.network_config, translator.tensors)
    return dequantize_weights(component.weights)


def _list_model_names(name: ModelName | Sequence[ModelName]) -> list[str | Path]:
    names = name if isinstance(name, Sequence) and not isinstance(name, str) else [name]
    if not names or not all(isinstance(model_name, str | os.PathLike) for model_name in names):
        raise UsageError(f"name must be a model name, a path or a non-empty list of them, got {name!r}")
    return [model_name if isinstance(model_name, str) else Path(model_name) for model_name in names]


def _resolve_absolute_name(name: str | Path) -> str:
    """Return a name for the same model that does not depend on the working directory."""
    if name in (*REGISTRY_FAMILIES, *list_built_in_models()) or _find_registry_entry(name):
        return str(name)
    return resolve_repository(name).name


def _load_default_generator(backend: Backend) -> VisionLanguageGenerator:
    return VisionLanguageGenerator(read_components(resolve_model_directory(DEFAULT_REPOSITORY))[0], backend)


def load(
    name: ModelName | Sequence[ModelName] = "default",
    *,
    device: str = "cpu",
    threads: int | None = None,
    download_translators: bool = True,
    translator_memory: int = DEFAULT_MEMORY_LIMIT,
    progress: ProgressCallback | None = None,
) -> Model:
    """Load a built-in model, a directory, a hub ID, a registry entry, or the family "mozilla" or "opus-mt".

    If `name` is a list, each task uses the first model that supports it. `device="cpu"` runs the int8 graphs on ONNX
    Runtime; any other device ("torch", "cuda", "mps") runs the same model in PyTorch.

    The other parameters apply to the registry's translators, which are downloaded when a direction is first used.
    With `download_translators=False`, only cached ones are used. The least recently used are closed when the open
    ones exceed about `translator_memory` bytes. `progress` receives a model's name, downloaded bytes and total bytes.
    """
    if threads is not None:
        validate_count(threads, "threads", 1)
    validate_count(translator_memory, "translator_memory", 0)
    if not isinstance(device, str):
        raise UsageError(f"device must be a str such as 'cpu' or 'cuda', got {type(device).__name__}")
    model_names = _list_model_names(name)
    thread_count = threads or count_available_cores()
    backend: Backend = OnnxBackend(thread_count)
    if device != "cpu":
        with _require_train_extra(f"device {device!r}"):
            from anytell.network.torch_backend import TorchBackend
        backend = TorchBackend(device, threads)
    components = [component for model_name in model_names for component in load_components(model_name)]
    pool = TranslatorPool(
        RegistryStore(),
        backend,
        allow_downloads=download_translators,
        progress=progress,
        memory_limit=translator_memory,
    )
    # A pickled model stores absolute paths, because another process may have a different working directory.
    absolute_names = tuple(map(_resolve_absolute_name, model_names))
    options = {"download_translators": download_translators, "translator_memory": translator_memory}
    return Model(
        " + ".join(map(str, model_names)),
        components,
        backend,
        threads=thread_count,
        reload=partial(_load_shared, absolute_names, device=device, threads=threads, **options),
        translator_pool=pool,
        load_default_generator=partial(_load_default_generator, backend),
    )


@lru_cache(maxsize=2)
def _load_shared(names: tuple[ModelName, ...], **options: Any) -> Model:
    """Load a model with memoization, for worker processes that unpickle the same model with every task."""
    return load(names, **options)

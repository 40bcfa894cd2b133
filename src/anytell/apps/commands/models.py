"""List, fetch or remove the downloaded models, or bundle a model for a machine with no network.

A TASK is caption, describe, search, embed, classify, or a direction such as en-de.

examples:
  anytell models
  anytell models --fetch caption en-de de-en
  anytell models --remove en-de google-t5/t5-small
  anytell models --download portable --fetch en-de
  anytell translate "Good morning." --to de --model portable
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anytell
from anytell.apps.arguments import print_diagnostic
from anytell.apps.output_formats import format_size, format_table
from anytell.errors import AnytellError, ModelError, UsageError
from anytell.inputs.languages import is_language, resolve_language

if TYPE_CHECKING:
    from anytell.runtime.model import Model
    from anytell.runtime.model_directory.components import ModelComponent

VISION_LANGUAGE_TASKS = ("describe", "long")  # long descriptions and questions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("--model", action="append", metavar="NAME|DIR|HUB_ID", help="model to list, fetch for or bundle")
    list_options: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "MODEL|TASK"}
    add_argument("--fetch", **list_options, help="download these now, and retry any source that failed")
    add_argument("--remove", **list_options, help="delete these from the cache")
    add_argument(
        "--download",
        type=Path,
        metavar="DIR",
        help="write the model to this new directory, with its towers and what --fetch names (default: what is cached)",
    )
    add_argument("--vision", help="image tower to fetch, remove or additionally bundle, such as clip")


def run_command(args: argparse.Namespace) -> int:
    from anytell.runtime.model_directory.components import bundle_model

    if not (args.fetch or args.remove or args.download):
        _print_models(args.model)
        return 0
    model, status = anytell.load(args.model or "default"), 0
    for target in args.remove:
        _remove_target(model, target, args.vision)
    components = []
    for target in args.fetch:
        try:
            components += _fetch_target(model, target, args.vision)
        except ModelError as error:
            print_diagnostic(str(error))
            status = 1
    if args.download and not status:
        components = components if args.fetch else _list_cached_components(model)
        bundle_model(_merge_components(model, components), args.download, vision=args.vision)
        translator_names = ", ".join(dict.fromkeys(item.model_name for item in components if item.kind == "translator"))
        contents = f" with {translator_names}" if translator_names else ""
        if not translator_names and any(component.kind == "registry" for component in model.parts):
            contents = " with no pretrained translator (--fetch en-de would add one)"
        print_diagnostic(f"wrote {args.download}{contents}; use it with --model {args.download}")
    return status


def _print_models(model_names: list[str] | None) -> None:
    from anytell.apps.model_cache import list_cached_models
    from anytell.runtime.caching.cache import get_cache_directory
    from anytell.runtime.model_directory.components import list_built_in_models

    for model in map(anytell.load, model_names or list_built_in_models()):
        target_languages = sorted({direction.target for direction in model.list_directions()})
        codes_by_task = {"captions in": model.caption_languages, "translates into": target_languages}
        capabilities = [
            f"{task} {', '.join(codes) if len(codes) <= 10 else f'{len(codes)} languages'}"
            for task, codes in codes_by_task.items()
            if codes
        ]
        print(f"{model.name:<10} {'; '.join(capabilities)}")
    if not model_names:
        rows = [
            (item.name, format_size(item.compute_size()), item.license or "unknown") for item in list_cached_models()
        ]
        print(f"\n{'Cached' if rows else 'Nothing is cached'} in {get_cache_directory()}")
        if rows:
            print(format_table([("model", "size", "license"), *rows]))


def _parse_direction(model: Model, target: str) -> tuple[str, str] | None:
    """Return the languages of a direction such as `en-de` or `zh-Hant-en`, or None if `target` is no direction."""
    codes = target.split("-")
    for index in range(1, len(codes)):
        source, to = "-".join(codes[:index]), "-".join(codes[index:])
        if all(is_language(code) or code in model.source_languages for code in (source, to)):
            return resolve_language(source, model.source_languages), resolve_language(to, model.translation_languages)
    return None


def _fetch_target(model: Model, target: str, vision: str | None) -> list[ModelComponent]:
    """Download and convert what the task, direction or model `target` needs, and return those components."""
    from anytell.apps.model_cache import TOWER_TASKS, select_task_components
    from anytell.loading import load_components, resolve_model_directory
    from anytell.runtime.model_directory.components import read_components
    from anytell.runtime.vision_language.config import DEFAULT_REPOSITORY

    if target in TOWER_TASKS:
        components = select_task_components(model.parts, target, vision)
    elif target in VISION_LANGUAGE_TASKS:
        components = read_components(resolve_model_directory(DEFAULT_REPOSITORY))
    elif direction := _parse_direction(model, target):
        components = _fetch_direction(model, *direction)
    else:
        try:
            components = load_components(target)
        except UsageError as error:
            tasks = ", ".join(TOWER_TASKS + VISION_LANGUAGE_TASKS[:1])
            raise UsageError(f"{error}; or a task: {tasks}, or a direction such as en-de") from None
        image_encoders = [component for component in components if component.kind == "vision"]
        components = [component for component in components if component not in image_encoders[1:]]
    for component in components:
        if component.tower:
            component.resolve_tower_directory()
    names = dict.fromkeys(item.tower.repository.name if item.tower else item.model_name for item in components)
    print_diagnostic(f"{target} is ready: {', '.join(names) or 'it needs no download'}")
    return components


def _fetch_direction(model: Model, source: str, to: str) -> list[ModelComponent]:
    """Return the translators of a direction. Raise ModelError if only a built-in fallback is available."""
    from anytell.runtime.translation.registry import RegistryEntry
    from anytell.runtime.translation.router import format_route

    steps, best_route = model.router.open_route(source, to, retry=True), model.router.plan_route(source, to, bool)
    route = tuple(step for step, _ in steps)
    if route != best_route and not any(isinstance(step.model, RegistryEntry) for step in route):
        raise ModelError(
            f"cannot fetch {format_route(best_route)} or another pretrained translator for {source}-{to}; "
            "check the network connection and ANYTELL_MODEL_SOURCES"
        )
    return [translator.component for _, translator in steps]


def _list_cached_components(model: Model) -> list[ModelComponent]:
    """Return the cached models that `model` would fetch on demand: translators, and the vision-language model."""
    from anytell.convert.conversion_cache import find_conversion
    from anytell.loading import RegistryStore
    from anytell.runtime.model_directory.components import read_components
    from anytell.runtime.translation.registry import read_entry_component, read_registry
    from anytell.runtime.vision_language.config import DEFAULT_REPOSITORY

    families = {family for item in model.parts if item.kind == "registry" for family in item.config["families"]}
    components = [
        read_entry_component(entry, directory)
        for entry in read_registry().values()
        if entry.family in families
        for directory in RegistryStore().list_directories(entry)[:1]
    ]
    if families and model.caption_languages and (directory := find_conversion(DEFAULT_REPOSITORY)):
        components += read_components(directory)
    return components


def _merge_components(model: Model, fetched_components: list[ModelComponent]) -> list[ModelComponent]:
    """Return the components of `model`, with the fetched translators at the position of its registry.

    The registry remains as a boundary between tiers, but without families, so a bundle never attempts a download.
    """
    from anytell.runtime.translation.registry import read_registry

    ranks = {name: rank for rank, name in enumerate(read_registry())}
    components = [
        replace(component, config=component.config | {"families": []}) if component.kind == "registry" else component
        for component in model.parts
    ]
    own_directories = {component.directory for component in components}
    additions = {item.directory: item for item in fetched_components if item.directory not in own_directories}
    translators = [component for component in additions.values() if component.kind == "translator"]
    index = next((index for index, item in enumerate(components) if item.kind == "registry"), len(components))
    components[index:index] = sorted(translators, key=lambda component: ranks.get(component.model_name, -1))
    return components + [component for component in additions.values() if component.kind != "translator"]


def _remove_target(model: Model, target: str, vision: str | None) -> None:
    """Delete the cache entries of a task, a direction or a listed model. Built-in and trained models are unaffected."""
    from anytell.apps.model_cache import (
        TOWER_TASKS,
        list_cached_models,
        list_tower_paths,
        remove_cache_paths,
        select_task_components,
    )
    from anytell.runtime.translation.registry import read_registry
    from anytell.runtime.vision_language.config import DEFAULT_REPOSITORY

    cached_models = list_cached_models()
    if target in TOWER_TASKS:
        towers = [component.tower for component in select_task_components(model.parts, target, vision)]
        paths = {path for tower in towers if tower for path in list_tower_paths(tower.repository)}
        matches = [item._replace(paths=list(paths.intersection(item.paths))) for item in cached_models]
    else:
        names = {DEFAULT_REPOSITORY.name if target in VISION_LANGUAGE_TASKS else target}
        if direction := _parse_direction(model, target):
            cached_names, (source, to) = {item.name for item in cached_models}, direction
            names = {
                entry.name
                for entry in read_registry().values()
                if source in entry.source_languages and to in entry.target_languages and entry.name in cached_names
            } or {step.model_name for step in model.router.plan_route(source, to, lambda e: e.name in cached_names)}
        matches = [item for item in cached_models if item.name in names]
    if not (matches := [item for item in matches if item.paths]):
        raise AnytellError(f"nothing is cached for {target}; `anytell models` lists the cache")
    for item in matches:
        size = format_size(item.compute_size())
        remove_cache_paths(item.paths)
        hub_hint = f"; `hf cache rm model/{item.name}` deletes its original download" if "/" in item.name else ""
        print_diagnostic(f"removed {item.name} ({size}){hub_hint}")

"""Looking up recipes by name, and loading their options from YAML files and KEY=VALUE assignments."""

import difflib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from anytell.errors import UsageError
from anytell.inputs.files import read_text
from anytell.training.options import Options
from anytell.training.recipes import RECIPES

MAX_YAML_NODES = 10_000  # with aliases expanded


def get_recipe_class(name: str) -> type[Options]:
    if (name := name.lower()) not in RECIPES:
        (suggestion,) = difflib.get_close_matches(name, RECIPES, n=1, cutoff=0)
        raise UsageError(f"unknown recipe {name!r}; did you mean {suggestion!r}? `anytell recipes` lists them")
    return RECIPES[name]


def get_recipe_name(recipe: Options) -> str:
    """Return the key under which the class of `recipe` is registered in RECIPES."""
    return next(name for name, recipe_class in RECIPES.items() if type(recipe) is recipe_class)


def _check_yaml_nodes(root: yaml.Node, path: Path) -> None:
    """Raise UsageError for a duplicate key, or if aliases expand the document beyond MAX_YAML_NODES."""

    @cache
    def count_nodes(node: yaml.Node) -> int:
        if not isinstance(node, yaml.MappingNode):
            return 1 + sum(map(count_nodes, node.value if isinstance(node, yaml.SequenceNode) else ()))
        keys = set()
        for key_node, _ in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise UsageError(f"{path}, line {key_node.start_mark.line + 1}: expected a string as the key")
            if (key := key_node.value.replace("-", "_")) in keys:
                raise UsageError(f"{path}, line {key_node.start_mark.line + 1}: duplicate key {key[:100]!r}")
            keys.add(key)
        return 1 + sum(count_nodes(value_node) for _, value_node in node.value)

    if count_nodes(root) > MAX_YAML_NODES:
        raise UsageError(f"{path} exceeds the limit of {MAX_YAML_NODES:,} values, with its aliases expanded")


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        loader = yaml.BaseLoader(read_text(path))  # scalars stay strings; pydantic converts them
        if root := loader.get_single_node():
            _check_yaml_nodes(root, path)
        values = root and loader.construct_document(root)
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise UsageError(f"{path}: expected a YAML mapping of `key: value` entries, got {type(values).__name__}")
    return values


def load_recipe(
    name: str,
    assignments: Sequence[str] = (),
    config_path: Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
) -> Options:
    """Return the options of the recipe `name`, which may also be the path of a YAML file with a `recipe` key.

    `overrides` and KEY=VALUE `assignments` override `config_path`, which overrides the file `name`.
    """
    values = _read_yaml(config_path) if config_path else {}
    if Path(name).suffix.lower() in (".yaml", ".yml"):
        values = _read_yaml(Path(name)) | values
        if "recipe" not in values:
            raise UsageError(f"{name} is missing the required key `recipe: NAME`")
        name = str(values["recipe"])
    if (configured_name := values.pop("recipe", name)) != name:
        raise UsageError(f"{config_path} specifies recipe {configured_name!r}, expected {name!r}")
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not separator:
            raise UsageError(f"expected KEY=VALUE, got {assignment!r}; to pass a file, use data={assignment}")
        values[key] = value
    return get_recipe_class(name).parse({**values, **(overrides or {})})

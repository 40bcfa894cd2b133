"""Tests of the run record: the options that a resumed run must match, and the meaning of `default`."""

import json

import pytest

from anytell.errors import UsageError
from anytell.runtime.model_directory.components import write_config
from anytell.training.recipe_loading import load_recipe
from anytell.training.run_directory import (
    RUN_RECORD,
    check_run_options,
    initialize_run_directory,
    restore_resolved_options,
)


def write_release_0_4_record(recipe, directory):
    (directory / RUN_RECORD).parent.mkdir()
    record = recipe.model_dump(mode="json", exclude=recipe.mutable_on_resume) | {"task": "module:function"}
    (directory / RUN_RECORD).write_text(json.dumps(record))


@pytest.mark.parametrize(
    ("arguments", "expected_options"),
    [
        (["translate", "init=default", "extends=default"], {"init": "small", "extends": "small"}),
        (["teach", "lang=cs"], {"extends": "small", "tower": "default"}),
        (["nli", "translate=de"], {"translator": "small"}),
        (["caption", "translators=default,other"], {"translators": ("small", "other"), "init": "zero-shot"}),
        (["distil", "teacher=default", "source=en", "to=de"], {"teacher": "small"}),
        (["align"], {"teacher": "default"}),
    ],
)
def test_default_resolves_to_small_in_run_of_release_0_4(arguments, expected_options, tmp_path):
    recipe = load_recipe(arguments[0], ["data=x", *arguments[1:]])
    write_release_0_4_record(recipe, tmp_path)
    for _ in range(2):  # the second time, from the rewritten record
        resolved_recipe = restore_resolved_options(recipe, tmp_path)
        assert resolved_recipe.model_dump(include=set(expected_options)) == expected_options
        check_run_options(resolved_recipe, tmp_path)
        initialize_run_directory(resolved_recipe, tmp_path)


def test_resumed_run_keeps_recorded_model_and_rejects_other_recipe(tmp_path):
    recipe = load_recipe("translate", ["data=x", "init=default"])
    initialize_run_directory(recipe.apply_resolved_options({"init": "owner/model"}), tmp_path)
    assert restore_resolved_options(recipe, tmp_path).init == "owner/model"
    other_recipe = restore_resolved_options(load_recipe("translate", ["data=x", "init=small"]), tmp_path)
    with pytest.raises(UsageError, match="init is small, expected owner/model"):
        check_run_options(other_recipe, tmp_path)
    with pytest.raises(UsageError, match="recipe is deep-shallow, expected translate"):
        check_run_options(load_recipe("deep-shallow", ["data=x"]), tmp_path)


@pytest.mark.parametrize(("name", "assignment"), [("back-translate", "anchor=0.2"), ("bridge", "neutral=false")])
def test_export_option_cannot_overwrite_weights_of_finished_run(name, assignment, tmp_path):
    recipe, changed_recipe = load_recipe(name, ["data=x"]), load_recipe(name, ["data=x", assignment])
    initialize_run_directory(recipe, tmp_path)
    check_run_options(changed_recipe, tmp_path)
    write_config(tmp_path, {"options": recipe.model_dump(mode="json")})
    check_run_options(recipe, tmp_path)
    with pytest.raises(UsageError, match="would overwrite the weights"):
        check_run_options(changed_recipe, tmp_path)

"""The `distil` recipe: sequence-level knowledge distillation into a deep-shallow student."""

from pathlib import Path

import anytell
from anytell.inputs.languages import normalize_language, resolve_language
from anytell.runtime.model_directory.components import copy_components, read_components
from anytell.training.data.datasets import expand_sources, read_monolingual
from anytell.training.data.synthetic import write_translations
from anytell.training.model_card import write_model_metadata
from anytell.training.recipe_loading import load_recipe
from anytell.training.recipes.translation.options import DistillationOptions
from anytell.training.run import run_recipe
from anytell.training.run_directory import CHECKPOINT_DIRECTORY, initialize_run_directory


def run_distillation(recipe: DistillationOptions, output_directory: Path) -> None:
    """Translate `recipe.data` with the teacher, and train a student on the resulting pairs."""
    teacher = anytell.load(recipe.teacher)
    source_language = normalize_language(recipe.source)
    target_language = resolve_language(recipe.to, teacher.translation_languages)
    assignments = [
        f"source={source_language}",
        f"to={target_language}",
        f"seed={recipe.seed}",
        f"device={recipe.device}",
        "data=pairs",  # replaced below; the student's options are validated before the slow translation step
        "check_pairs=false",  # the pairs are aligned by construction
        *recipe.student,
    ]
    student_recipe = load_recipe("deep-shallow-small", assignments)
    corpora = read_monolingual(expand_sources(recipe.data, ()), [source_language], source_language)
    unique_texts = list(dict.fromkeys(text for *_, texts in corpora for text in texts))
    initialize_run_directory(recipe, output_directory)
    checkpoint_directory = output_directory / CHECKPOINT_DIRECTORY
    pairs_path = checkpoint_directory / "pairs.csv"
    write_translations(pairs_path, [teacher], unique_texts, source_language, target_language, recipe.beams)
    student_recipe = student_recipe.model_copy(update={"data": (str(pairs_path),)})
    student_directory = run_recipe(student_recipe, checkpoint_directory / "student")
    component_paths = copy_components(read_components(student_directory), output_directory)
    write_model_metadata(output_directory, recipe, {}, component_paths)

"""`teach`: add a language to a model, or adapt one of its languages to a domain, from monolingual text.

The captioner reconstructs the text from its embeddings. The translator is fine-tuned on back-translations of the text,
starting from the best one for its direction.
"""

import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import anytell
from anytell.errors import InputError, ModelError, UsageError
from anytell.inputs.languages import normalize_language
from anytell.runtime.model import Model
from anytell.runtime.model_directory.components import copy_components, read_components, read_config
from anytell.runtime.model_directory.tower_cache import TEXT_LANGUAGES
from anytell.runtime.translation.registry import read_registry
from anytell.training.data.datasets import expand_sources, read_monolingual
from anytell.training.data.synthetic import write_translations
from anytell.training.model_card import write_model_metadata
from anytell.training.options import Options
from anytell.training.recipes.translation.initialization import find_pretrained_translator
from anytell.training.recipes.translation.options import ReconstructTranslationOptions, TranslateOptions
from anytell.training.recipes.zeronlg.caption_options import ReconstructCaptionsOptions
from anytell.training.recipes.zeronlg.options import AddLanguageOptions
from anytell.training.report import REPORT_FILE, Report, Score
from anytell.training.run import run_recipe
from anytell.training.run_directory import CHECKPOINT_DIRECTORY, initialize_run_directory
from anytell.training.seq2seq.model import get_pretrained_name
from anytell.training.tower_loading import load_aligned_tower

logger = logging.getLogger(__name__)

MIN_SENTENCES = 20


def _can_translate(model: Model, source: str, to: str) -> bool:
    """Return whether `model` translates from `source` to `to`, after downloading the translators if necessary."""
    try:
        model.router.open_route(source, to)
    except UsageError, ModelError:
        return False
    return True


def select_teachers(base_model: Model, lang: str, pivot: str) -> list[Model]:
    """Return the models that back-translate `lang`: `base_model`, and `zero-shot` too if the best is `small`.

    `small` reads a language that it was not trained on only through the text tower. It then mistranslates some words
    consistently, and the student would learn that. `zero-shot` scores the same, and makes different errors.
    """
    (step, translator), *_ = base_model.router.open_route(lang, pivot)
    if step.model_name == "small" and lang not in translator.languages:
        zero_shot_model = anytell.load("zero-shot")
        if _can_translate(zero_shot_model, lang, pivot):
            return [zero_shot_model, base_model]
    return [base_model]


def resolve_teaching_options(recipe: AddLanguageOptions) -> dict[str, Any]:
    """Default `captioner` to false if the base model captions in the language, or the tower cannot read it."""
    lang, base_model = normalize_language(recipe.lang), anytell.load(recipe.extends)
    captioners = [component for component in base_model.parts if component.model_type == "seq2seq_captioner"]
    has_captioner = any(lang in component.network_config.languages for component in captioners)
    if has_captioner or (lang in base_model.caption_languages and _can_translate(base_model, "en", lang)):
        reason = f"{recipe.extends} already captions in {lang}; captioner=true replaces its captioner"
    elif recipe.tower == "default" and lang not in TEXT_LANGUAGES.split() and _can_translate(base_model, lang, "en"):
        reason = f"the text tower does not support {lang}"
    else:
        return {"captioner": True}
    if "captioner" not in recipe.model_fields_set:
        logger.info("training no captioner: %s", reason)
    return {"captioner": False}


def _build_translator_recipes(
    recipe: AddLanguageOptions, pair_files: dict[str, Path], lang: str, native_options: dict[str, Any]
) -> dict[str, Options]:
    """Return one run per pretrained translator from a pivot into `lang`, and one run for all other pivots."""
    recipes: dict[str, Options] = {}
    common_options = {"init": recipe.extends, "to": lang, "check_pairs": False}  # the pairs are aligned by construction
    user_options = recipe.model_dump(include={"seed", "device"} | ({"epochs"} & recipe.model_fields_set))
    native_files = []
    for pivot, path in pair_files.items():
        if find_pretrained_translator(recipe.extends, pivot, lang):
            options = user_options | common_options | {"data": path, "source": pivot}
            recipes[f"translator-{pivot}"] = TranslateOptions.parse(options)
        else:
            native_files.append(path)
    if native_files:
        recipes["translator"] = TranslateOptions.parse(native_options | common_options | {"data": native_files})
    return recipes


def _merge_reports(run_directories: list[Path], output_directory: Path) -> Report:
    """Concatenate the report files of `run_directories`, and return their scores and regressions."""
    report, sections = Report(), []
    for directory in run_directories:
        config = read_config(directory)
        report.scores += [Score(**score | {"data": f"{config['kind']}, {score['data']}"}) for score in config["scores"]]
        report.regressions += config["regressions"]
        sections.append(f"# {directory.name}\n\n{(directory / REPORT_FILE).read_text('utf-8')}")
    (output_directory / REPORT_FILE).parent.mkdir(exist_ok=True)
    (output_directory / REPORT_FILE).write_text("\n".join(sections), "utf-8")
    return report


def add_language(recipe: AddLanguageOptions, output_directory: Path) -> None:
    """Write a copy of `recipe.extends` with a translator, and optionally a captioner, for `recipe.lang`."""
    lang, base_model = normalize_language(recipe.lang), anytell.load(recipe.extends)
    working_directory = output_directory / CHECKPOINT_DIRECTORY
    pivots = [pivot for pivot in map(normalize_language, recipe.through) if pivot != lang] or ["de"]
    can_back_translate = _can_translate(base_model, lang, pivots[0])
    if recipe.captioner or not can_back_translate:
        load_aligned_tower(recipe.tower, {lang}, torch.device("cpu"), "vector")  # raises if `lang` is unsupported
    texts = [text for *_, texts in read_monolingual(expand_sources(recipe.data, ()), [lang], lang) for text in texts]
    if (sentence_count := len(set(texts))) < MIN_SENTENCES:
        raise InputError(
            f"data has {sentence_count} distinct sentences in lang={lang}; expected at least {MIN_SENTENCES}, "
            "one per line (several thousand are recommended)"
        )
    initialize_run_directory(recipe, output_directory)

    native_options = recipe.model_dump(include={"epochs", "pieces", "seed", "device", "tower"}) | {
        "to": lang,
        "extends": None,
        "batch_tokens": 2048,
        "accumulate": 1,
        "validations": 3,
        "learning_rate": 2e-3,
    }
    monolingual_options = native_options | {"data": recipe.data, "lang": lang, "layout": ()}
    recipes: dict[str, Options] = {}
    if recipe.captioner:
        recipes["captioner"] = ReconstructCaptionsOptions.parse(monolingual_options | {"init": recipe.extends})
    if can_back_translate:
        pair_files = {pivot: working_directory / f"{pivot}.csv" for pivot in pivots}
        for pivot, path in pair_files.items():
            write_translations(path, select_teachers(base_model, lang, pivot), texts, lang, pivot, beams=2)
        recipes |= _build_translator_recipes(recipe, pair_files, lang, native_options)
    else:  # only `recipe.tower` supports the language
        recipes["translator"] = ReconstructTranslationOptions.parse(monolingual_options)
    run_directories = [
        run_recipe(options, working_directory / name, with_report=True) for name, options in recipes.items()
    ]
    model_name = {"model_name": output_directory.resolve().name}
    new_components = [read_components(directory)[0] for directory in run_directories]
    new_components = [replace(component, config=component.config | model_name) for component in new_components]
    shutil.rmtree(output_directory / "parts", ignore_errors=True)
    write_model_metadata(
        output_directory,
        recipe,
        {"directions": [(pivot, lang) for pivot in pivots]} if can_back_translate else {},
        copy_components([*new_components, *base_model.parts], output_directory),
        _merge_reports(run_directories, output_directory),
        base_models=[name for name in map(get_pretrained_name, new_components) if name in read_registry()],
    )

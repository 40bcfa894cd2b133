"""List the training recipes, or the options of one recipe.

examples:
  anytell recipes
  anytell recipes translate > my-recipe.yaml
"""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", nargs="?", metavar="RECIPE", help="print its options as YAML for `anytell train`")


def run_command(args: argparse.Namespace) -> int:
    from anytell.training.recipe_loading import get_recipe_class
    from anytell.training.recipes import RECIPES

    if not args.recipe:
        for name, recipe_class in RECIPES.items():
            print(f"{name:<24} {recipe_class.__doc__}")
        return 0
    recipe_class = get_recipe_class(args.recipe)
    print(f"# {recipe_class.__doc__}\nrecipe: {args.recipe}")
    for key, field in recipe_class.model_fields.items():
        line = f"# {key}: (required)" if field.is_required() else f"{key}: {json.dumps(field.default)}"
        if key in recipe_class.derived_options:  # assigning the default would prevent its adaptation to other options
            line = f"# {line}"
        print(f"{line:<30}  # {recipe_class.get_option_help(key)}".rstrip(" #"))
    return 0

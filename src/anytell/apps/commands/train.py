"""Train a model with a recipe.

Run the same command again to resume an interrupted run, or with more epochs to extend a finished one.
The exit status is 1 if the model scores below its initial model. `anytell recipes RECIPE` lists the options.

examples:
  anytell train teach data=czech.txt lang=cs --output with-czech
  anytell train translate data=de.po init=default --output my-translator
  anytell train my-recipe.yaml seed=1 --output seed-1
"""

import argparse
from pathlib import Path

from anytell.apps.arguments import THREADS_HELP, parse_positive_int, print_diagnostic


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help="recipe name, or a YAML file with `recipe:` and options")
    parser.add_argument("options", nargs="*", metavar="KEY=VALUE", help="recipe options")
    parser.add_argument("--output", required=True, type=Path, metavar="DIR", help="output model directory")
    parser.add_argument("--config", type=Path, metavar="FILE", help="YAML file of options; KEY=VALUE overrides it")
    parser.add_argument("--device", help="training device; equivalent to device=DEVICE")
    parser.add_argument("--threads", type=parse_positive_int, help=THREADS_HELP)


def run_command(args: argparse.Namespace) -> int:
    from anytell.training.recipe_loading import load_recipe

    assignments = [*args.options, f"device={args.device}"] if args.device else args.options
    recipe = load_recipe(args.recipe, assignments, args.config)  # validates the options before the slow torch import

    import torch

    from anytell.training.run import train_and_compare

    if args.threads:
        torch.set_num_threads(args.threads)
    print_diagnostic(f"wrote {train_and_compare(recipe, args.output)}")
    return 0

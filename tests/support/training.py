"""Toy data and tiny models, with which every recipe trains through the real code in seconds."""

import itertools
from pathlib import PurePath

# English to German
COLORS = {"red": "rot", "green": "grün", "blue": "blau", "yellow": "gelb"}
OBJECTS = {"box": "Kasten", "ball": "Ball", "line": "Strich"}
LOCATIONS = {"left": "links", "right": "rechts", "here": "hier", "there": "dort"}
TINY_OPTIONS = {
    "width": 32,
    "heads": 2,
    "hidden": 64,
    "pieces": 128,
    "decoder_layers": 1,
    "validations": 2,
    "precision": "fp32",
}


def generate_toy_pairs():
    """Yield 48 English-German sentence pairs, one for each color, object and location."""
    for color, noun, location in itertools.product(COLORS, OBJECTS, LOCATIONS):
        yield f"The {noun} is {color} {location}.", f"Der {OBJECTS[noun]} ist {LOCATIONS[location]} {COLORS[color]}."


def train_tiny_model(recipe_name, output_directory, **options):
    """Run a recipe with `TINY_OPTIONS`, overridden by `options`, and return `output_directory`."""
    from anytell.training.recipes import RECIPES
    from anytell.training.run import run_recipe

    recipe_class = RECIPES[recipe_name]
    defaults = TINY_OPTIONS | {"oddities": 3}
    defaults = {key: value for key, value in defaults.items() if key in recipe_class.model_fields}
    overrides = {key: str(value) if isinstance(value, PurePath) else value for key, value in options.items()}
    return run_recipe(recipe_class.parse(defaults | overrides), output_directory)


def build_tiny_tokenizer():
    """Return a BERT-style tokenizer whose vocabulary is the words of the toy pairs."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    words = sorted({word for pair in generate_toy_pairs() for text in pair for word in text.replace(".", " .").split()})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokenizer = Tokenizer(models.WordPiece({token: index for index, token in enumerate(tokens)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer


def perturb_weights(model, seed=0):
    """Add Gaussian noise to all trainable weights, because initial values of 0 or 1 can hide a wrong tensor mapping."""
    import torch

    rng = torch.Generator().manual_seed(seed)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn(weight.shape, generator=rng)
    return model.eval()

"""Converts a pretrained translator's checkpoint to an int8 model directory."""

import re
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from anytell.convert import marian, t5
from anytell.convert.checkpoint import read_json_file
from anytell.convert.mozilla import conversion as mozilla
from anytell.convert.pretrained_translator import PretrainedTranslator
from anytell.convert.templates import GraphExporter, write_seq2seq
from anytell.errors import ModelError
from anytell.runtime.model_directory.components import CONFIG_FILE, write_config

BATCH_TOKENS = 1536  # each decoder step reads tens of MB of weights, so large batches amortize the memory traffic
# By the `model_type` of a transformers config.
READERS: dict[str, Callable[[Path, str], PretrainedTranslator]] = {"marian": marian.read_marian, "t5": t5.read_t5}
TEMPLATES = [*t5.TEMPLATES, *marian.TEMPLATES, *mozilla.TEMPLATES]


def read_translator(checkpoint_directory: Path, model_name: str) -> PretrainedTranslator:
    """Read a Marian or T5 checkpoint in float32."""
    try:
        read = READERS[read_json_file(checkpoint_directory / CONFIG_FILE)["model_type"]]
        return read(checkpoint_directory, model_name)
    except KeyError as error:
        raise ModelError(f"checkpoint {model_name} lacks the tensor, token or config key {error}") from None


def _read_license(checkpoint_directory: Path) -> str:
    """Return the `license` in the front matter of the model card, or an empty string."""
    card_path = checkpoint_directory / "README.md"
    card = card_path.read_text("utf-8", "replace") if card_path.exists() else ""
    return match[1] if (match := re.search(r"^license: *['\"]?([\w.-]+)", card, re.MULTILINE)) else ""


def convert_translator(
    checkpoint_directory: Path, model_name: str, output_directory: Path, export_graphs: GraphExporter | None = None
) -> None:
    """Convert a Marian or T5 checkpoint. `export_graphs` is required for an architecture that has no template."""
    translator = read_translator(checkpoint_directory, model_name)
    config = write_seq2seq(output_directory, translator.config, translator.tensors, TEMPLATES, export_graphs)
    translator.source_tokenizer.save(str(output_directory / "vocabulary.source.json"), pretty=False)
    translator.target_tokenizer.save(str(output_directory / "vocabulary.all.json"), pretty=False)
    component_config = {
        "kind": "translator",
        "reads": translator.source_languages,
        "prompts": translator.prompts,
        "network": asdict(config),
        "search": {"beams": 4},
        "batch_tokens": BATCH_TOKENS,
        "confidence": translator.confidence_weights,
        "converted_from": Path(model_name).name if Path(model_name).is_absolute() else model_name,
        "license": _read_license(checkpoint_directory),
    }
    write_config(output_directory, component_config)

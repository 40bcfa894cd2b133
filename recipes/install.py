"""Install trained runs into the package as built-in components: python recipes/install.py RUNS (see `make models`)."""

import json
import shutil
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import transformers

from anytell.convert.towers import read_checkpoint
from anytell.network.export.onnx_graphs import export_tower
from anytell.network.towers import build_tower, load_tower
from anytell.runtime.model_directory.components import (
    BUILT_IN_DIRECTORY,
    CONFIG_FILE,
    copy_component,
    read_components,
    write_config,
)
from anytell.runtime.model_directory.tower_cache import IMAGE_TOWERS, TEXT_LANGUAGES, TEXT_TOWER, Tower
from anytell.runtime.model_directory.weights import compact_weights_file

COMPONENT_PATH_BY_RUN = {
    "zero-shot-bridge": "zero-shot/bridge",
    "zero-shot-siglip": "zero-shot/siglip",
    "zero-shot-siglip/query-encoder": "zero-shot/query-encoder",
    "default-captioner": "default/captioner",
    "zero-shot-captioner": "zero-shot/captioner",
    "zero-shot-translator": "zero-shot/translator",
    "small-captioner": "small/captioner",
    "small-translator": "small/translator",
}


def write_tower_components() -> None:
    """Export the text and CLIP components, which have a graph but no weights.

    The CLIP graph depends only on the architecture, which is that of the default `transformers.CLIPConfig`.
    """
    text_directory, clip_directory = BUILT_IN_DIRECTORY / "zero-shot/text", BUILT_IN_DIRECTORY / "zero-shot/clip"
    for directory in (text_directory, clip_directory):
        directory.mkdir(parents=True, exist_ok=True)
    text_tower, clip_tower = Tower(TEXT_TOWER), Tower(IMAGE_TOWERS["clip"])
    export_tower(text_directory / "tower.onnx", load_tower(text_tower))
    write_config(text_directory, {"kind": "text", "tower": asdict(text_tower), "reads": TEXT_LANGUAGES.split()})
    with tempfile.TemporaryDirectory() as temporary_directory:
        transformers.CLIPModel(transformers.CLIPConfig()).save_pretrained(temporary_directory)
        export_tower(clip_directory / "tower.onnx", build_tower(*read_checkpoint(Path(temporary_directory))))
    write_config(
        clip_directory, {"kind": "vision", "name": "clip", "tower": asdict(clip_tower), "view": {"crop": True}}
    )


def main(runs_directory: Path) -> None:
    for run_name, component_path in COMPONENT_PATH_BY_RUN.items():
        run_directory, component_directory = runs_directory / run_name, BUILT_IN_DIRECTORY / component_path
        if (run_directory / CONFIG_FILE).exists():
            shutil.rmtree(component_directory, ignore_errors=True)
            copy_component(read_components(run_directory)[0], component_directory)
            config = json.loads((component_directory / CONFIG_FILE).read_bytes())
            write_config(component_directory, {key: value for key, value in config.items() if key != "model_name"})
            (component_directory / "README.md").unlink(missing_ok=True)  # one model card covers all components
            for weights_path in component_directory.glob("*.safetensors"):
                compact_weights_file(weights_path)
    if not (BUILT_IN_DIRECTORY / "zero-shot/clip" / CONFIG_FILE).exists():
        write_tower_components()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""The float32 reference for a converted SmolVLM."""

import json

from anytell.convert import smolvlm
from anytell.network.torch_backend import TorchGraph
from anytell.network.towers import load_tensors
from anytell.network.vision_language import build_vision_language_module
from anytell.runtime.vision_language.generator import VisionLanguageGenerator


def build_float_generator(int8_generator, checkpoint_directory):
    """Return a generator that runs the converted tensors in PyTorch, before their quantization."""
    generator = VisionLanguageGenerator(int8_generator.component, int8_generator.backend)
    source_config, graphs = json.loads((checkpoint_directory / "config.json").read_bytes()), {}
    for name, convert in (("image_tokens", smolvlm.convert_image_encoder), ("step", smolvlm.convert_decoder)):
        module = build_vision_language_module(generator.network_config, name)
        load_tensors(module, convert(source_config, checkpoint_directory / "model.safetensors")[1])
        graphs[name] = TorchGraph(module.eval())
    generator.get_graph = graphs.__getitem__
    return generator

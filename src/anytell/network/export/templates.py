"""Exports graph templates, and computes the fingerprint that shows whether a packaged template is stale."""

import hashlib
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from anytell.convert.smolvlm import VisionLanguageTemplate
from anytell.convert.templates import OUTPUT_BIAS, GraphTemplate
from anytell.network.export.onnx_graphs import DYNAMIC_AXES, export_graph, export_seq2seq
from anytell.network.export.quantization import ActivationRange, build_export_model
from anytell.network.export.vision_language import export_vision_language
from anytell.network.seq2seq import Seq2SeqModel

type Template = GraphTemplate | VisionLanguageTemplate


def export_template(directory: Path, template: Template, write_graph: Callable[..., None] = export_graph) -> None:
    """Write the graphs of `template` to `directory`. They contain no weights, so the model is left uninitialized."""
    if isinstance(template, VisionLanguageTemplate):
        export_vision_language(directory, template.config, write_graph)
        return
    with torch.device("meta"):
        model = Seq2SeqModel(template.config)
    model.to_empty(device="cpu").requires_grad_(False)
    model.get_parameter(OUTPUT_BIAS).fill_(template.has_output_bias)
    shortlist = torch.arange(template.shortlist_size) if template.shortlist_size else None
    export_seq2seq(directory, model, template.activation_ranges, shortlist, write_graph=write_graph)


class _CallRecorder(TorchFunctionMode):
    """Records each PyTorch call that returns a tensor, with its constant arguments and the origin of its tensors."""

    def __init__(self, named_tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.calls: list[str] = []
        # Holding a reference to each tensor prevents the reuse of its id.
        self.origins = {id(tensor): (name, tensor) for name, tensor in named_tensors.items()}

    def describe_value(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.origins.get(id(value), ("constant",))[0], tuple(value.shape), str(value.dtype)
        if isinstance(value, dict):
            return [(key, self.describe_value(item)) for key, item in value.items()]
        if isinstance(value, list | tuple):
            return [self.describe_value(item) for item in value]
        return f"{value:.9g}" if isinstance(value, float) else repr(value)

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = function(*args, **kwargs or {})
        outputs = [item for item in (result if isinstance(result, tuple) else [result]) if isinstance(item, Tensor)]
        if outputs:
            self.calls.append(repr((function.__name__, self.describe_value([args, kwargs]))))
            for index, output in enumerate(outputs):
                self.origins[id(output)] = f"{len(self.calls)}:{index}", output
        return result


def compute_template_fingerprint(template: Template) -> str:
    """Return a digest of the operations that exporting `template` would trace, in a hundredth of the export's time."""
    digest = hashlib.sha256()

    def record_calls(
        _path: Path, network: nn.Module, inputs: Mapping[str, Tensor], activation_ranges: dict[str, ActivationRange]
    ) -> None:
        export_model = build_export_model(network, activation_ranges)
        recorder = _CallRecorder({**export_model.state_dict(keep_vars=True), **inputs})
        with torch.no_grad(), recorder:
            outputs = export_model(**inputs)
        dynamic_axes = [
            axes for name in inputs for pattern, axes in DYNAMIC_AXES.items() if re.fullmatch(pattern, name)
        ]
        digest.update(repr((recorder.calls, recorder.describe_value(outputs), dynamic_axes)).encode())

    export_template(Path(), template, record_calls)
    return digest.hexdigest()[:12]

"""Graph templates: weight-free ONNX graphs that ship in the package, so that conversion needs no PyTorch.

A template fixes every tensor shape. A model with smaller vocabularies is padded to fit. `recipes/build_templates.py`
exports the templates from the PyTorch definition.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from anytell.errors import ModelError
from anytell.runtime.caching.cache import compute_digest
from anytell.runtime.model_directory.config import Seq2SeqConfig
from anytell.runtime.model_directory.weights import SHORTLIST_TENSOR, Tensors, write_weights

TEMPLATE_DIRECTORY = Path(__file__).with_name("graphs")  # one archive NAME.FINGERPRINT.zip per template
CONVERTER_VERSION = 1  # increment when converted files change for any reason other than a new template
VOCABULARY_BLOCK_SIZE = 64  # vocabularies are padded to a multiple of this, for `network.decoder_step.select_top_k`
SUPPRESSED_LOGIT = -1e4  # output bias of tokens that must never be generated
SOURCE_EMBEDDINGS, TARGET_EMBEDDINGS = "source.readers.ids.table", "words.@all.pieces.table"
OUTPUT_BIAS = "words.@all.bias"


@dataclass(frozen=True)
class GraphTemplate:
    """Everything that determines the "encode" and "step" graphs of a pretrained translator."""

    name: str
    config: Seq2SeqConfig
    shortlist_size: int = 0  # 0 scores the whole vocabulary
    has_output_bias: bool = True  # if false, the output bias is zero on the shortlist
    activation_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)

    def find_archive(self) -> Path | None:
        return next(TEMPLATE_DIRECTORY.glob(f"{self.name}.*.zip"), None)

    def supports(self, required: GraphTemplate) -> bool:
        """Return whether the graphs can run the model that `required` describes, after padding its vocabularies."""
        config = required.config
        padded_config = replace(config, inputs=self.config.inputs, vocabularies=self.config.vocabularies)
        return (
            replace(padded_config, voices=self.config.voices, start=self.config.start) == self.config
            and config.inputs["ids"] <= self.config.inputs["ids"]
            and config.vocabularies["all"] <= self.config.vocabularies["all"]
            and required.shortlist_size == self.shortlist_size
            and required.has_output_bias <= self.has_output_bias
        )


# Writes the graphs of a template to a directory. The implementation is `network.export.templates.export_template`.
type GraphExporter = Callable[[Path, GraphTemplate], None]


@cache
def get_exporter_version() -> str:
    """Return a digest for cache keys, which changes whenever the converters or the templates do."""
    return compute_digest(CONVERTER_VERSION, sorted(path.name for path in TEMPLATE_DIRECTORY.iterdir()))


def pad_tensors(config: Seq2SeqConfig, tensors: Tensors) -> Tensors:
    """Return `tensors` with the vocabulary sizes of `config`. The added tokens are never generated."""
    target_size = config.vocabularies["all"] + -config.vocabularies["all"] % VOCABULARY_BLOCK_SIZE
    padded_tensors = {"voices": np.zeros((len(config.voices), config.decoder.width), np.float32), **tensors}
    for name, row_count in ((SOURCE_EMBEDDINGS, config.inputs["ids"]), (TARGET_EMBEDDINGS, target_size)):
        padded_tensors[name] = np.pad(tensors[name], ((0, row_count - len(tensors[name])), (0, 0)))
        if (scale_name := name.replace(".table", ".scale")) in tensors:  # the embeddings are already int8
            padded_tensors[scale_name] = np.pad(tensors[scale_name], (0, row_count - len(tensors[name])))
    bias = tensors[OUTPUT_BIAS]
    return padded_tensors | {OUTPUT_BIAS: np.pad(bias, (0, target_size - len(bias)), constant_values=SUPPRESSED_LOGIT)}


def write_seq2seq(
    output_directory: Path,
    config: Seq2SeqConfig,
    tensors: Tensors,
    templates: Iterable[GraphTemplate],
    export_graphs: GraphExporter | None = None,
) -> Seq2SeqConfig:
    """Write the int8 weights and the graphs of a translator, and return `config` with the padded vocabulary sizes.

    The graphs come from the first of `templates` that supports the model, or else from `export_graphs`.
    """
    import zipfile

    required = _describe_graphs(config, tensors)
    template = next((template for template in templates if template.supports(required)), None)
    if template and (archive_path := template.find_archive()):
        config = replace(config, inputs=template.config.inputs, vocabularies=template.config.vocabularies)
        with zipfile.ZipFile(archive_path) as archive:
            archive.extractall(output_directory)
    elif export_graphs:
        export_graphs(output_directory, required)
    else:
        raise ModelError(f"no graph template supports the architecture {config}")
    write_weights(output_directory, pad_tensors(config, tensors))
    return config


def _describe_graphs(config: Seq2SeqConfig, tensors: Mapping[str, np.ndarray]) -> GraphTemplate:
    """Return the template that fits a model exactly."""
    shortlists = [tensor for name, tensor in tensors.items() if name.startswith(f"{SHORTLIST_TENSOR}.@")]
    if not shortlists:
        return GraphTemplate("", config)
    bias = tensors[OUTPUT_BIAS]
    has_output_bias = any(ids.max() >= len(bias) or bias[ids].any() for ids in shortlists)  # padding rows have a bias
    return GraphTemplate("", config, len(shortlists[0]), has_output_bias)

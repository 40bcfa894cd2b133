"""Converts the files of a Mozilla translator to a model directory, without changing a weight."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from anytell.convert.mozilla.architectures import (
    ARCHITECTURES,
    EOS_ID,
    UNK_ID,
    LayerSizes,
    build_marian_positions,
    build_mozilla_config,
)
from anytell.convert.mozilla.formats import MarianModel, parse_lexical_shortlist, parse_marian_model
from anytell.convert.mozilla.shortlist import COMMON_TOKEN_COUNT, build_lexicon, select_common_tokens
from anytell.convert.templates import (
    OUTPUT_BIAS,
    SOURCE_EMBEDDINGS,
    SUPPRESSED_LOGIT,
    TARGET_EMBEDDINGS,
    GraphTemplate,
    write_seq2seq,
)
from anytell.errors import ModelError
from anytell.runtime.generation.shortlist import LEXICON_IDS, LEXICON_OFFSETS
from anytell.runtime.model_directory.components import write_config
from anytell.runtime.model_directory.config import Seq2SeqConfig
from anytell.runtime.model_directory.weights import SHORTLIST_TENSOR, STORED_RANGE, Tensors
from anytell.runtime.vocabulary.sentencepiece_tokenizer import SentencePieceTokenizer

BATCH_TOKENS = 1024
# An option that a file omits has Marian's default, which is the value here.
REQUIRED_OPTIONS = {
    "layer-normalization": False,
    "right-left": False,
    "transformer-ffn-depth": 2,
    "transformer-no-projection": False,
    "transformer-postprocess": "dan",
    "transformer-postprocess-emb": "d",
    "transformer-postprocess-top": "",
    "transformer-preprocess": "",
    "transformer-rnn-projection": False,
    "transformer-tied-layers": [],
    "transformer-train-position-embeddings": False,
}
REQUIRED_EXPLICIT_OPTIONS = {
    "type": "transformer",
    "dec-cell": "ssru",
    "transformer-decoder-autoreg": "rnn",
    "transformer-ffn-activation": "relu",
}
SIZE_OPTIONS = ("dim-emb", "transformer-dim-ffn", "enc-depth", "dec-depth", "transformer-heads")  # as in LayerSizes
PROJECTION_NAMES = {"q": "query", "k": "key", "v": "value", "o": "out"}


class MozillaFiles(NamedTuple):
    """The uncompressed contents of a translator's files. Most translators have two identical vocabularies."""

    model: bytes
    source_vocabulary: bytes
    target_vocabulary: bytes
    shortlist: bytes


class LinearLayer(NamedTuple):
    name: str  # of the module in `Seq2SeqModel`
    matrix_name: str  # in Marian
    bias_name: str | None
    shape: tuple[int, int]  # [outputs, inputs]


def iter_sublayers(config: Seq2SeqConfig) -> Iterator[tuple[list[LinearLayer], str, str]]:
    """Yield each sublayer's linear layers, and the name of its normalization here and in Marian."""
    for stack_name, stack in (("encoder", config.encoder), ("decoder", config.decoder)):
        square_shape = (stack.width, stack.width)
        for index in range(stack.layers):
            layer, prefix = f"{stack_name}.layers.{index}", f"{stack_name}_l{index + 1}"
            if stack.ssru:
                value = LinearLayer(f"{layer}.own.value", f"{prefix}_rnn_W", None, square_shape)
                forget = LinearLayer(f"{layer}.own.forget", f"{prefix}_rnn_Wf", f"{prefix}_rnn_bf", square_shape)
                yield [value, forget], f"{layer}.own_norm", f"{prefix}_rnn_ffn_ln"
            block, marian_block = (
                (f"{layer}.cross", f"{prefix}_context") if stack.ssru else (f"{layer}.own", f"{prefix}_self")
            )
            projections = [
                LinearLayer(f"{block}.{name}", f"{marian_block}_W{letter}", f"{marian_block}_b{letter}", square_shape)
                for letter, name in PROJECTION_NAMES.items()
            ]
            yield projections, f"{block}_norm", f"{marian_block}_Wo_ln"
            up = LinearLayer(f"{layer}.up", f"{prefix}_ffn_W1", f"{prefix}_ffn_b1", (stack.hidden, stack.width))
            down = LinearLayer(f"{layer}.down", f"{prefix}_ffn_W2", f"{prefix}_ffn_b2", (stack.width, stack.hidden))
            yield [up, down], f"{layer}.feed_norm", f"{prefix}_ffn_ffn_ln"


def _build_template(architecture: str, vocabulary_size: int) -> GraphTemplate:
    config = build_mozilla_config(ARCHITECTURES[architecture], vocabulary_size, vocabulary_size, "xx")
    activation_ranges = {layer.name: STORED_RANGE for layers, *_ in iter_sublayers(config) for layer in layers}
    return GraphTemplate(
        f"mozilla-{architecture}-{vocabulary_size}", config, COMMON_TOKEN_COUNT, activation_ranges=activation_ranges
    )


TEMPLATES = [
    _build_template("tiny", 32000),
    *(_build_template(architecture, size) for architecture in ("base-memory", "base") for size in (32000, 64000)),
]


def _read_layer_sizes(model: MarianModel) -> LayerSizes:
    """Return the layer sizes of `model`, after checking that its options describe the supported network."""
    options: dict[str, Any] = REQUIRED_OPTIONS | model.options
    for name, expected in (REQUIRED_EXPLICIT_OPTIONS | REQUIRED_OPTIONS).items():
        if options.get(name) != expected:
            raise ValueError(f"the model has the option {name}={options.get(name)!r}, expected {expected!r}")
    for name in SIZE_OPTIONS:
        if not isinstance(options.get(name), int) or options[name] < 1:
            raise ValueError(f"the model has the option {name}={options.get(name)!r}, expected a positive integer")
    return LayerSizes(*(options[name] for name in SIZE_OPTIONS))


def _get_matrix(model: MarianModel, name: str, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return an int8 matrix, and its scale repeated for each row."""
    matrix = model.matrices.get(name)
    if not matrix or matrix.values.shape != shape or not 0 < matrix.multiplier < np.inf:
        raise ValueError(f"the model has no valid int8 matrix {name} of shape {shape}")
    return matrix.values, np.full(shape[0], 1 / matrix.multiplier, np.float32)


def _get_vector(model: MarianModel, name: str, size: int) -> np.ndarray:
    vector = model.vectors.get(name)
    if vector is None or len(vector) != size or not np.isfinite(vector).all():
        raise ValueError(f"the model has no finite float32 vector {name} of size {size}")
    return vector.copy()


def _convert_linear_layer(model: MarianModel, layer: LinearLayer) -> Tensors:
    """Return the stored tensors of a linear layer, with the activation scale that Mozilla calibrated for it."""
    values, scale = _get_matrix(model, layer.matrix_name, layer.shape)
    alpha = _get_vector(model, f"{layer.matrix_name}_QuantMultA", 1)
    if alpha[0] <= 0:
        raise ValueError(f"{layer.matrix_name}_QuantMultA is {alpha[0]}, expected a positive number")
    # With a zero point of 0, the quantizer of the feed-forward block's second layer also applies its ReLU.
    zero_point = np.array([0 if layer.name.endswith(".down") else 128], np.uint8)
    tensors = {"weight": values.T, "scale": scale, "input_scale": 1 / alpha, "input_zero_point": zero_point}
    if layer.bias_name:
        tensors["bias"] = _get_vector(model, layer.bias_name, layer.shape[0])
    return {f"{layer.name}.{name}": tensor for name, tensor in tensors.items()}


def convert_weights(model: MarianModel, source_size: int, target_size: int, lang: str) -> tuple[Seq2SeqConfig, Tensors]:
    """Return the config and the stored int8 tensors of `model`, whose vocabularies must have the given sizes."""
    config = build_mozilla_config(_read_layer_sizes(model), source_size, target_size, lang)
    hidden_size, tensors = config.decoder.width, Tensors()
    for table_name, prefix, row_count in (
        (SOURCE_EMBEDDINGS, "encoder_", source_size),
        (TARGET_EMBEDDINGS, "decoder_", target_size),
    ):
        matrix_name = f"{prefix}Wemb" if f"{prefix}Wemb" in model.matrices else "Wemb"
        if matrix_name in model.matrices and (model_size := len(model.matrices[matrix_name].values)) != row_count:
            raise ValueError(f"the vocabulary has {row_count} pieces, expected the {model_size} rows of {matrix_name}")
        table, scale = _get_matrix(model, matrix_name, (row_count, hidden_size))
        tensors |= {table_name: table, table_name.replace(".table", ".scale"): scale}
    for layers, norm_name, marian_norm_name in iter_sublayers(config):
        for layer in layers:
            tensors |= _convert_linear_layer(model, layer)
        tensors[f"{norm_name}.weight"] = _get_vector(model, f"{marian_norm_name}_scale", hidden_size)
        tensors[f"{norm_name}.bias"] = _get_vector(model, f"{marian_norm_name}_bias", hidden_size)
    tensors["positions"] = tensors["source.positions"] = build_marian_positions(config.positions, hidden_size)
    tensors[OUTPUT_BIAS] = _get_vector(model, "decoder_ff_logit_out_b", target_size)
    tensors[OUTPUT_BIAS][UNK_ID] = SUPPRESSED_LOGIT
    return config, tensors


def _parse_vocabulary(serialized_model: bytes) -> SentencePieceTokenizer:
    tokenizer = SentencePieceTokenizer(serialized_model)
    if (special_ids := (tokenizer.sp_model.eos_id(), tokenizer.sp_model.unk_id())) != (EOS_ID, UNK_ID):
        raise ValueError(f"the vocabulary has the EOS and UNK IDs {special_ids}, expected {EOS_ID, UNK_ID}")
    return tokenizer


def convert_mozilla_model(
    files: MozillaFiles, name: str, source_languages: Sequence[str], target: str, output_directory: Path
) -> None:
    """Validate `files` against each other, and write them to `output_directory` as an anytell model called `name`."""
    try:
        source_tokenizer, target_tokenizer = map(_parse_vocabulary, (files.source_vocabulary, files.target_vocabulary))
        source_size, target_size = source_tokenizer.get_vocab_size(), target_tokenizer.get_vocab_size()
        config, tensors = convert_weights(parse_marian_model(files.model), source_size, target_size, target)
        shortlist = parse_lexical_shortlist(files.shortlist, source_size, target_size)
    except ValueError as error:
        raise ModelError(f"cannot convert {name}: {error}") from error
    tensors[f"{SHORTLIST_TENSOR}.@{target}"] = common_ids = select_common_tokens(shortlist, target_tokenizer)
    tensors[LEXICON_OFFSETS], tensors[LEXICON_IDS] = build_lexicon(
        shortlist, common_ids, source_tokenizer, target_tokenizer
    )
    config = write_seq2seq(output_directory, config, tensors, TEMPLATES)
    source_tokenizer.save(str(output_directory / "vocabulary.source.spm"))
    target_tokenizer.save(str(output_directory / "vocabulary.all.spm"))
    component_config = {
        "kind": "translator",
        "reads": list(source_languages),
        "network": asdict(config),
        "search": {"beams": 1},  # as in Firefox and in Mozilla's published scores
        "batch_tokens": BATCH_TOKENS,
        "converted_from": name,
        "license": "MPL-2.0",
    }
    write_config(output_directory, component_config)

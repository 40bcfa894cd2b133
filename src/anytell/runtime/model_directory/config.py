"""The hyperparameters of the networks. Field names are keys of `config.json`, so they cannot be renamed."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self


@dataclass(frozen=True, kw_only=True)
class StackConfig:
    """A stack of Transformer layers."""

    layers: int
    width: int = 384  # hidden size
    heads: int = 6
    hidden: int = 1536  # intermediate size of the feed-forward block
    activation: Literal["relu", "gelu", "gelu_pytorch_tanh", "quick_gelu", "silu"] = "relu"
    pre_norm: bool = True  # pre-LN with a final norm if true, otherwise post-LN
    rms_norm: bool = False
    bias: bool = False
    reach: int = 0  # maximum relative distance; if positive, a relative attention bias replaces position embeddings
    eps: float = 1e-5
    dropout: float = 0.0
    ssru: bool = False  # whether a recurrent unit replaces self-attention; only valid in a decoder


class ConvolutionConfig(NamedTuple):
    """A convolution layer of a ResNet."""

    inputs: int  # input channels
    outputs: int  # output channels
    size: int  # kernel size
    stride: int
    exact: bool  # if true, the layer is not quantized


@dataclass(frozen=True, kw_only=True)
class TowerConfig:
    """A text or image encoder. `model_type` selects its class in `network.towers`."""

    model_type: Literal["text_transformer", "bilstm", "vit", "resnet", "siglip_image", "siglip_text"]
    stack: StackConfig
    positions: int
    words: int = 0  # vocabulary size
    patch: int = 0  # patch size in pixels
    input_norm: bool = True
    projection: int = 0  # output size of the projection to the shared space; 0 if there is none
    mask_token: int = 0
    lm_head: Literal["tied", "bert"] = "tied"  # "bert" has a dense layer and a norm before the tied output layer
    merges_tokens: bool = False  # the exported graph applies network.export.token_merging
    blocks: list[list[ConvolutionConfig]] = field(default_factory=list)  # ResNet stem and blocks; stack.layers is 0

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        blocks = [[ConvolutionConfig(*convolution) for convolution in block] for block in fields.get("blocks", [])]
        return cls(**{**_complete_tower_config(fields), "stack": StackConfig(**fields["stack"]), "blocks": blocks})


def _complete_tower_config(fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` with the declarations that release 0.4.0 did not store."""
    if "model_type" in fields:
        return fields
    stack = fields["stack"]
    if fields.get("blocks"):
        return fields | {"model_type": "resnet"}
    if fields.get("patch"):
        return fields | {"model_type": "vit", "merges_tokens": (stack["layers"], fields["positions"]) == (12, 257)}
    if not stack["layers"] and stack["hidden"]:
        return fields | {"model_type": "bilstm"}
    return fields | {"model_type": "text_transformer", "lm_head": "bert" if fields["input_norm"] else "tied"}


@dataclass(frozen=True, kw_only=True)
class Seq2SeqConfig:
    """An encoder-decoder model.

    `inputs` maps each encoder input to its size. The inputs are `vector` (an embedding in the shared space) and `grid`
    (an image tower's spatial features); or `states` (a text tower's hidden states) and `words` (its input embeddings);
    or `ids` (token IDs of the model's source vocabulary).
    """

    inputs: dict[str, int]
    encoder: StackConfig
    decoder: StackConfig
    vocabularies: dict[str, int]  # vocabulary size by target language, or under "all" for a shared vocabulary
    voices: list[str]  # target tags: "de", or "de:coco" for the style of one corpus
    voice_at: Literal["start", "type", "none"] = "start"  # adds the tag embedding to the first, every or no token
    positions: int = 192
    ordered_source: bool = True  # whether the encoder adds position embeddings to the source
    start: int = 0  # BOS token ID
    end: int = 1  # EOS token ID
    slots: int = 4  # number of prefix tokens that the `vector` input is projected to
    spaces: list[str] = field(default_factory=list)  # "de", and "de-clip" for video; see network.modality_gap
    examples: int = 0  # number of text embeddings in each memory projection
    marian_inputs: bool = False  # Marian's untrained sinusoidal positions, and a zero embedding instead of BOS
    alignment: bool = False  # whether head 0 of the last cross-attention block was trained on word alignments

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        return cls(**{**fields, **{key: StackConfig(**fields[key]) for key in ("encoder", "decoder")}})

    @property
    def languages(self) -> tuple[str, ...]:
        """The target languages."""
        return tuple(dict.fromkeys(target_tag.partition(":")[0] for target_tag in self.voices))

    def get_vocabulary_name(self, lang: str) -> str:
        """Return the key of `vocabularies` that serves the target language `lang`."""
        return lang if lang in self.vocabularies else "all"

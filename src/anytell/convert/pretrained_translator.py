"""A pretrained translator in float32, as the T5 and Marian readers return it."""

from dataclasses import dataclass, field

from tokenizers import Tokenizer

from anytell.runtime.model_directory.config import Seq2SeqConfig
from anytell.runtime.model_directory.weights import Tensors

MAX_POSITIONS = 512
PROJECTION_NAMES = {"q": "query", "k": "key", "v": "value", "o": "out", "out": "out"}


@dataclass(frozen=True)
class PretrainedTranslator:
    config: Seq2SeqConfig
    tensors: Tensors  # under the names of `network.seq2seq.Seq2SeqModel`, before `templates.pad_tensors`
    source_tokenizer: Tokenizer
    target_tokenizer: Tokenizer
    source_languages: list[str]
    prompts: dict[str, str]  # by target language: the source prefix that selects it
    confidence_weights: dict[str, list[float]] = field(default_factory=dict)  # see `runtime.confidence`

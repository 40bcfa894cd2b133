"""A translator without a tower as a transformers `PreTrainedModel`, for `generate` and `Seq2SeqTrainer`."""

from pathlib import Path
from typing import Any, Self

import torch.nn.functional as F
import transformers
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput

from anytell.errors import UsageError
from anytell.network.export.onnx_graphs import export_seq2seq
from anytell.network.seq2seq import Seq2SeqModel
from anytell.network.torch_backend import load_network
from anytell.network.transformer import build_padding_bias
from anytell.runtime.model_directory.components import ModelComponent, write_config
from anytell.runtime.model_directory.config import Seq2SeqConfig
from anytell.runtime.model_directory.weights import write_weights
from anytell.runtime.vocabulary.tokenization import BOS_ID, SPECIAL_TOKENS

IGNORE_INDEX = -100  # the label of padding positions


class AnytellConfig(transformers.PretrainedConfig):
    """Stores the component's config as `part`, its tokenizers as `vocabularies`, and the target language as `lang`."""

    model_type = "anytell"

    def __init__(self, **fields: Any) -> None:
        super().__init__(**{"is_encoder_decoder": True, "tie_word_embeddings": False, "use_cache": False} | fields)


class _EncoderAdapter(nn.Module):
    def __init__(self, network: Seq2SeqModel) -> None:
        super().__init__()
        self.network = network

    def forward(self, input_ids: Tensor, attention_mask: Tensor, **_: Any) -> Any:
        return BaseModelOutput(self.network.encode({"ids": input_ids, "mask": attention_mask})[0])


class AnytellTranslator(transformers.PreTrainedModel, transformers.GenerationMixin):
    """Wraps a `Seq2SeqModel`, whose tensors are stored under the prefix `generator`. It has no KV cache."""

    config_class = AnytellConfig
    accepts_loss_kwargs = False

    def __init__(self, config: AnytellConfig) -> None:
        super().__init__(config)
        self.generator = Seq2SeqModel(Seq2SeqConfig.parse(config.part["network"]))
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """Keep the initialization from `Seq2SeqModel.__init__`."""

    @classmethod
    def from_part(cls, part: ModelComponent, lang: str | None = None) -> Self:
        """Wrap the translator component `part` for the target language `lang`, by default its first."""
        if part.kind != "translator" or part.tower or "prompts" in part.config:
            raise UsageError(
                f"cannot wrap the {part.kind} in {part.directory} as a PreTrainedModel: "
                "expected a translator that anytell trained with no tower, such as a deep-shallow model"
            )
        config = part.network_config
        lang = lang or config.languages[0]
        vocabularies = {path.name: path.read_text("utf-8") for path in part.directory.glob("vocabulary.*.json")}
        token_ids = {"pad_token_id": BOS_ID, "decoder_start_token_id": config.start, "eos_token_id": config.end}
        network = load_network(part)
        vocab_size = len(network.get_parameter(f"words.@{config.get_vocabulary_name(lang)}.bias"))
        model = cls(
            AnytellConfig(part=part.config, vocabularies=vocabularies, lang=lang, vocab_size=vocab_size, **token_ids)
        )
        model.generator.load_state_dict(network.state_dict())
        model.generation_config.update(max_length=config.positions, use_cache=False, **token_ids)
        return model.eval()

    def tokenizers(self) -> tuple[Any, Any]:
        """Return the source tokenizer and the target tokenizer."""
        special_tokens = dict(zip(("pad_token", "eos_token", "unk_token", "mask_token"), SPECIAL_TOKENS, strict=True))
        source_tokenizer, target_tokenizer = (
            transformers.PreTrainedTokenizerFast(
                tokenizer_object=Tokenizer.from_str(self.config.vocabularies[f"vocabulary.{name}.json"]),
                **special_tokens,
            )
            for name in ("source", self.generator.config.get_vocabulary_name(self.config.lang))
        )
        return source_tokenizer, target_tokenizer

    def get_encoder(self, *_: Any) -> nn.Module:
        return _EncoderAdapter(self.generator)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        encoder_outputs: Any = None,
        **_: Any,
    ) -> Any:
        assert attention_mask is not None, "attention_mask is None; pass the mask that the tokenizer returns"
        network, lm_head = self.generator, self.generator.get_lm_head(self.config.lang)
        memory = (encoder_outputs or self.get_encoder()(input_ids, attention_mask))[0]
        if decoder_input_ids is None:
            assert labels is not None, "labels and decoder_input_ids are both None; pass one of them"
            decoder_input_ids = F.pad(labels[:, :-1].clamp(min=BOS_ID), (1, 0), value=network.config.start)
        target_tag_ids = decoder_input_ids.new_full((len(memory),), network.config.voices.index(self.config.lang))
        embeddings = lm_head.pieces(decoder_input_ids)
        logits = lm_head(network.decode(memory, build_padding_bias(attention_mask), embeddings, target_tag_ids))
        loss = None
        if labels is not None:
            loss = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=IGNORE_INDEX)
        return Seq2SeqLMOutput(loss=loss, logits=logits)


def convert_anytell_checkpoint(checkpoint_directory: Path, output_directory: Path) -> None:
    """Convert the output of `AnytellTranslator.save_pretrained` to an int8 model directory."""
    model = AnytellTranslator.from_pretrained(checkpoint_directory)
    network = model.generator.float()
    write_weights(output_directory, {name: tensor.numpy() for name, tensor in network.state_dict().items()})
    export_seq2seq(output_directory, network, {})
    for name in ("source", *network.config.vocabularies):
        file_name = f"vocabulary.{Path(name).name}.json"
        (output_directory / file_name).write_text(model.config.vocabularies[file_name], "utf-8")
    write_config(output_directory, model.config.part | {"parts": []})

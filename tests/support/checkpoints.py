"""Tiny random Marian and T5 checkpoints in the transformers layout."""

import io
import json

import sentencepiece
import torch
import transformers

from tests.support.training import generate_toy_pairs, perturb_weights


def train_sentencepiece(texts, **options):
    model_file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*texts, "fine, 7!"]),
        model_writer=model_file,
        vocab_size=45,
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    return model_file.getvalue()


def write_marian_checkpoint(directory, source_lang, target_lang, tags=(), **config_overrides):
    """Write a checkpoint in the OPUS-MT layout: two SentencePiece models, and a joint vocab.json that ends in <pad>."""
    directory.mkdir()
    vocabulary = {}
    for column, file_name in enumerate(("source.spm", "target.spm")):
        (directory / file_name).write_bytes(train_sentencepiece(pair[column] for pair in generate_toy_pairs()))
        sp_model = sentencepiece.SentencePieceProcessor(str(directory / file_name))
        for piece_id in range(3, len(sp_model)):
            vocabulary.setdefault(sp_model.id_to_piece(piece_id), len(vocabulary))
    for piece in (*tags, "</s>", "<unk>", "<pad>"):  # as in the big models, EOS does not have the id 0
        vocabulary[piece] = len(vocabulary)
    (directory / "vocab.json").write_text(json.dumps(vocabulary))
    (directory / "tokenizer_config.json").write_text(
        json.dumps({"source_lang": source_lang, "target_lang": target_lang})
    )
    sizes = {
        f"{stack_name}_{key}": size
        for stack_name in ("encoder", "decoder")
        for key, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 48))
    }
    pad_id = vocabulary["<pad>"]
    token_ids = {"pad_token_id": pad_id, "decoder_start_token_id": pad_id, "eos_token_id": vocabulary["</s>"]}
    fields = {"vocab_size": pad_id + 1, "d_model": 32, "activation_function": "swish", "scale_embedding": True}
    torch.manual_seed(0)
    model = transformers.MarianMTModel(transformers.MarianConfig(**fields | sizes | token_ids | config_overrides))
    positions = model.model.encoder.embed_positions.weight.clone()
    if not config_overrides:
        perturb_weights(model)
    for stack in (model.model.encoder, model.model.decoder):
        stack.embed_positions.weight.data.copy_(positions)
    model.final_logits_bias.normal_()
    model.save_pretrained(directory)
    return directory


def write_t5_checkpoint(directory):
    """Write a checkpoint that has spiece.model and no tokenizer.json, and translates English into German."""
    directory.mkdir()
    texts = (text for pair in generate_toy_pairs() for text in pair)
    (directory / "spiece.model").write_bytes(train_sentencepiece(texts, pad_id=0, eos_id=1, unk_id=2, bos_id=-1))
    sizes = {"d_model": 32, "d_kv": 16, "num_heads": 2, "d_ff": 48, "num_layers": 2, "vocab_size": 45}
    config = transformers.T5Config(relative_attention_max_distance=20, decoder_start_token_id=0, **sizes)
    config.task_specific_params = {"translation_en_to_de": {"prefix": "box: "}}
    torch.manual_seed(0)
    perturb_weights(transformers.T5ForConditionalGeneration(config)).save_pretrained(directory)
    return directory

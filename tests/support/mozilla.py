"""A writer of Mozilla's file formats, and translators to write: random ones, and those of the `translate` recipe."""

import io
import struct
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import sentencepiece
import torch
import yaml
from sentencepiece import sentencepiece_model_pb2

from anytell.convert.mozilla.architectures import EOS_ID, UNK_ID, build_mozilla_config
from anytell.convert.mozilla.conversion import MozillaFiles, convert_weights, iter_sublayers
from anytell.convert.mozilla.formats import parse_marian_model
from anytell.network.decoder_step import DecoderStep, EncoderGraph
from anytell.network.seq2seq import Seq2SeqModel
from anytell.network.torch_backend import TorchGraph, load_network
from anytell.network.towers import load_tensors
from anytell.runtime.generation.beam_search import SearchOptions, run_beam_search
from anytell.runtime.generation.decoder_state import DecoderState
from anytell.runtime.model_directory.components import read_components
from anytell.runtime.model_directory.weights import dequantize_weights
from anytell.runtime.vocabulary.tokenization import pad_sequences, read_tokenizer

Piece = sentencepiece_model_pb2.ModelProto.SentencePiece


class SourceTranslator(NamedTuple):
    """A PyTorch network with Mozilla's token IDs, and its serialized SentencePiece models."""

    network: Seq2SeqModel
    source_vocabulary: bytes
    target_vocabulary: bytes


def load_sentencepiece(vocabulary):
    return sentencepiece.SentencePieceProcessor(model_proto=vocabulary)


def train_sentencepiece(texts, size, **options):
    """Return a serialized unigram model with Mozilla's special tokens and at most `size` pieces."""
    output = io.BytesIO()
    special_ids = {"eos_id": EOS_ID, "unk_id": UNK_ID, "bos_id": -1}
    settings = {"hard_vocab_limit": False, "character_coverage": 1.0, "minloglevel": 2, "num_threads": 1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=output, vocab_size=size, **special_ids, **settings, **options
    )
    return output.getvalue()


def pad_vocabulary(vocabulary, size):
    """Return `vocabulary` with `size` pieces. The added ones occur in no input."""
    model = sentencepiece_model_pb2.ModelProto.FromString(vocabulary)
    model.pieces.extend(Piece(piece=f"▁§{index}", score=-30) for index in range(len(model.pieces), size))
    return model.SerializeToString()


@cache
def _get_base_vocabulary():
    return train_sentencepiece(["a b"], 10)


def _convert_vocabulary(tokenizer, size):
    """Return a unigram model that approximates a trained tokenizer, and the old token ID of each of its pieces."""
    old_ids = [1, 2, *range(4, tokenizer.get_vocab_size())]  # EOS and UNK first; no BOS or mask
    model = sentencepiece_model_pb2.ModelProto.FromString(_get_base_vocabulary())
    del model.pieces[2:]
    pieces = [tokenizer.id_to_token(token_id) for token_id in old_ids[2:]]
    model.pieces.extend(Piece(piece=piece, score=len(piece) ** 2 / 1000 - 10) for piece in pieces)
    return pad_vocabulary(model.SerializeToString(), size), old_ids


def load_trained_translator(directory, vocabulary_size):
    """Load a model of `translate architecture=mozilla`, with both vocabularies padded to `vocabulary_size`."""
    component = read_components(directory)[0]
    (lang,), tensors = component.network_config.voices, load_network(component).state_dict()
    (source_vocabulary, source_ids), (target_vocabulary, target_ids) = (
        _convert_vocabulary(read_tokenizer(directory / f"vocabulary.{name}.json"), vocabulary_size)
        for name in ("source", lang)
    )
    sizes = {"inputs": {"ids": vocabulary_size}, "vocabularies": {lang: vocabulary_size}}
    network = Seq2SeqModel(replace(component.network_config, **sizes, end=EOS_ID))
    for name, tensor in network.state_dict().items():
        if name.startswith(("words.", "source.readers.")):
            old_ids = target_ids if name.startswith("words.") else source_ids
            tensor.fill_(-1e4 if name.endswith("bias") else 0)[: len(old_ids)] = tensors[name][old_ids]
        else:
            tensor.copy_(tensors[name])
    return SourceTranslator(network.eval(), source_vocabulary, target_vocabulary)


@torch.no_grad()
def serialize_merged_translator(translator, pairs, suffix):
    """Return the files of a trained translator with one vocabulary and embedding matrix, which slimt requires.

    The target pieces replace padding pieces, and get `suffix` to make them unique. Both sides use the target's EOS.
    """
    source_model, target_model = map(sentencepiece_model_pb2.ModelProto.FromString, translator[1:])
    source_count, target_count = (
        sum("§" not in piece.piece for piece in model.pieces) for model in (source_model, target_model)
    )
    old_ids, new_ids = (
        [EOS_ID, *range(2, target_count)],
        [EOS_ID, *range(source_count, source_count + target_count - 2)],
    )
    source_pieces = {piece.piece for piece in source_model.pieces}
    for old_id, new_id in zip(old_ids[1:], new_ids[1:], strict=True):
        piece = target_model.pieces[old_id].piece
        source_model.pieces[new_id].piece = piece + suffix if piece in source_pieces else piece
    network = translator.network
    table, lm_head = network.source.readers.ids.table, network.get_lm_head(network.config.voices[0])
    table[new_ids], bias = lm_head.pieces.table[old_ids], lm_head.bias[old_ids]
    lm_head.pieces.table.copy_(table)
    lm_head.bias.fill_(-1e4)[new_ids] = bias
    shortlist = serialize_shortlist(translator, pairs, dict(zip(old_ids, new_ids, strict=True)))
    vocabularies = [source_model.SerializeToString()] * 2
    return MozillaFiles(
        serialize_model(SourceTranslator(network, *vocabularies), pairs[:100]), *vocabularies, shortlist
    )


@torch.no_grad()
def build_random_translator(sizes, source_vocabulary, target_vocabulary=None, lang="de"):
    """Return a translator whose output depends on every weight. Without `target_vocabulary`, one is shared."""
    vocabularies = source_vocabulary, target_vocabulary or source_vocabulary
    source_size, target_size = (len(load_sentencepiece(vocabulary)) for vocabulary in vocabularies)
    torch.manual_seed(0)
    network = Seq2SeqModel(build_mozilla_config(sizes, source_size, target_size, lang))
    for name, parameter in network.named_parameters():
        if parameter.ndim == 1:
            parameter += 0.1 * torch.randn_like(parameter)
        elif name.startswith("decoder."):  # otherwise tied embeddings make the decoder repeat its input
            parameter *= 2.5
    lm_head = network.get_lm_head(lang)
    lm_head.bias[UNK_ID] = -20  # fxtranslate does not suppress it
    if not target_vocabulary:
        network.source.readers.ids.table = torch.nn.Parameter(lm_head.pieces.table[:source_size])
    return SourceTranslator(network.eval(), *vocabularies)


def _tokenize_texts(vocabulary, texts):
    return map(torch.from_numpy, pad_sequences(load_sentencepiece(vocabulary).encode(list(texts), add_eos=True)))


def encode_source_texts(translator, texts):
    """Return the encoder output and its padding bias."""
    ids, mask = _tokenize_texts(translator.source_vocabulary, texts)
    return translator.network.encode({"ids": ids, "mask": mask})


def compute_target_states(translator, memory, texts):
    """Return the decoder states [tokens, hidden_size] and the token IDs of `texts`, under teacher forcing."""
    network, (ids, mask) = translator.network, _tokenize_texts(translator.target_vocabulary, texts)
    embeddings = network.get_lm_head(network.config.voices[0]).pieces(ids.roll(1, dims=1))
    return network.decode(*memory, embeddings, torch.zeros(len(ids), dtype=torch.int64))[mask], ids[mask]


@torch.no_grad()
def _compute_alphas(translator, pairs):
    """Return 127 / max|input| on `pairs` for each linear module, and for the output layer under the key "words"."""
    alphas = {}
    hooks = [
        module.register_forward_pre_hook(
            lambda _, inputs, name=name: alphas.update({name: 127 / inputs[0].abs().max()})
        )
        for name, module in translator.network.named_modules()
        if isinstance(module, torch.nn.Linear)
    ]
    sources, targets = zip(*pairs, strict=True)
    states, _ = compute_target_states(translator, encode_source_texts(translator, sources), targets)
    alphas["words"] = 127 / states.abs().max()
    for hook in hooks:
        hook.remove()
    return {name: np.full((1, 1), alpha.item(), np.float32) for name, alpha in alphas.items()}


def _encode_vector(vector):
    return 0x404, (1, vector.size), vector.astype("<f4").tobytes()


def _encode_matrix(matrix, *, is_embedding, as_float32):
    """Quantize `matrix` [outputs, inputs] to one scale, and return its type, declared shape and data."""
    multiplier = np.float32(127 / np.abs(matrix).max())
    values = np.rint(matrix * multiplier).astype(np.int8)
    declared_values = values if is_embedding else values.T
    if as_float32:
        return 0x404, declared_values.shape, (declared_values * (1 / multiplier)).astype("<f4").tobytes()
    return 0x4101, declared_values.shape, values.tobytes() + multiplier.tobytes()


def _serialize_items(items):
    """Return a Marian binary file of `items`, which maps each name to a type, a shape and data."""
    blocks = [data + bytes(-len(data) % 256) for *_, data in items.values()]
    header = struct.pack("<2Q", 1, len(items))
    for (name, (item_type, shape, _)), block in zip(items.items(), blocks, strict=True):
        header += struct.pack("<4Q", len(name) + 1, item_type, len(shape), len(block))
    header += b"".join(name.encode() + b"\0" for name in items)
    header += b"".join(struct.pack(f"<{len(shape)}i", *shape) for _, shape, _ in items.values())
    gap = 256 - (len(header) + 8) % 256
    return b"".join([header, struct.pack("<Q", gap), bytes(gap), *blocks])


def serialize_model(translator, pairs, *, as_float32=False, options=()):
    """Return a model file calibrated on `pairs`. With `as_float32`, it has the same quantized values as floats."""
    config, alphas = translator.network.config, _compute_alphas(translator, pairs)
    tensors = {name: tensor.numpy() for name, tensor in translator.network.state_dict().items()}
    items = {}
    for layers, norm_name, marian_norm_name in iter_sublayers(config):
        for layer in layers:
            weight = tensors[f"{layer.name}.weight"]
            items[layer.matrix_name] = _encode_matrix(weight, is_embedding=False, as_float32=as_float32)
            if not as_float32:
                items[f"{layer.matrix_name}_QuantMultA"] = _encode_vector(alphas[layer.name])
            if layer.bias_name:
                items[layer.bias_name] = _encode_vector(tensors[f"{layer.name}.bias"])
        items[f"{marian_norm_name}_scale"] = _encode_vector(tensors[f"{norm_name}.weight"])
        items[f"{marian_norm_name}_bias"] = _encode_vector(tensors[f"{norm_name}.bias"])
    ((vocabulary_name, target_size),) = config.vocabularies.items()
    source_table = tensors["source.readers.ids.table"]
    target_table = tensors[f"words.@{vocabulary_name}.pieces.table"][:target_size]
    is_shared = np.array_equal(source_table, target_table)
    target_name = "Wemb" if is_shared else "decoder_Wemb"
    items[target_name] = _encode_matrix(target_table, is_embedding=True, as_float32=as_float32)
    if not is_shared:  # fxtranslate reads this matrix only as int8
        items["encoder_Wemb"] = _encode_matrix(source_table, is_embedding=True, as_float32=False)
    if not as_float32:
        items[f"{target_name}_QuantMultA"] = _encode_matrix(alphas["words"], is_embedding=True, as_float32=False)
        if is_shared:
            items["none_QuantMultA"] = _encode_vector(alphas["words"])
    items["decoder_ff_logit_out_b"] = _encode_vector(tensors[f"words.@{vocabulary_name}.bias"][:target_size])
    model_options = {
        "type": "transformer",
        "dec-cell": "ssru",
        "dec-depth": config.decoder.layers,
        "dim-emb": config.encoder.width,
        "dim-vocabs": [len(source_table), target_size],
        "enc-depth": config.encoder.layers,
        "tied-embeddings-all": is_shared,
        "transformer-decoder-autoreg": "rnn",
        "transformer-dim-ffn": config.encoder.hidden,
        "transformer-ffn-activation": "relu",
        "transformer-ffn-depth": 2,
        "transformer-heads": config.encoder.heads,
        "transformer-postprocess": "dan",
    }
    text = yaml.safe_dump(model_options | dict(options)).encode() + b"\0"
    return _serialize_items(items | {"special:model.yml": (0x101, (len(text),), text)})


def serialize_shortlist(translator, pairs, renumbering=None):
    """Return a shortlist file that gives each source token the 50 target tokens that it most often occurs with."""
    source_model, target_model = map(load_sentencepiece, translator[1:])
    counts = defaultdict(Counter)
    for source, target in pairs:
        target_ids = {(renumbering or {}).get(token_id, token_id) for token_id in target_model.encode(target)}
        for source_id in set(source_model.encode(source)):
            counts[source_id].update(target_ids)
    lists = [sorted(dict(counts[source_id].most_common(50))) for source_id in range(len(source_model))]
    lists[-1] = lists[-1] or [EOS_ID]  # slimt rejects an empty last list
    offsets = np.cumsum([0, *map(len, lists)]).astype("<u8")
    ids = np.array([token_id for token_ids in lists for token_id in token_ids], "<u4")
    body = struct.pack("<4Q", 50, 50, len(offsets), len(ids)) + offsets.tobytes() + ids.tobytes()
    checksum = 0
    for value in np.frombuffer(body, "<u8", len(body) // 8).tolist():
        checksum ^= (value + 0x9E3779B9 + (checksum << 6) + (checksum >> 2)) % 2**64
    return struct.pack("<2Q", 0xF11A48D5013417F5, checksum) + body


def serialize_translator(translator, pairs):
    """Return Mozilla's files for `translator`, with the activation scales and the shortlist of `pairs`."""
    model = serialize_model(translator, pairs[:100])
    return MozillaFiles(model, *translator[1:], serialize_shortlist(translator, pairs))


def translate_in_float32(files, sentences):
    """Return the greedy translations as pieces, from the dequantized weights and with fxtranslate's length limit."""
    source_model, target_model = map(load_sentencepiece, (files.source_vocabulary, files.target_vocabulary))
    config, tensors = convert_weights(parse_marian_model(files.model), len(source_model), len(target_model), "de")
    network = Seq2SeqModel(config).eval()
    load_tensors(network, dequantize_weights(tensors) | {"voices": np.zeros((1, config.decoder.width), np.float32)})
    ids, mask = pad_sequences(source_model.encode(sentences, add_eos=True))
    encoder_outputs = TorchGraph(EncoderGraph(network))(ids=ids, mask=mask) | {"voice": np.zeros(len(ids), np.int64)}
    decoder_state = DecoderState(TorchGraph(DecoderStep(network, "de")), encoder_outputs, config.start, config.end)
    results = run_beam_search(decoder_state, 2 * mask.sum(1) + 4, SearchOptions(beams=1))
    return [target_model.id_to_piece(hypothesis.tokens) for (hypothesis,) in results]

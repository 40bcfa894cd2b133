"""Compare anytell with CTranslate2 int8 on identical weights, including tokenization. Invoked by `speed.py`."""

import asyncio
import json
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import torch
import transformers
from samples import (
    EXECUTABLE,
    T5_MODEL,
    TEST_SETS,
    ParallelSample,
    TranslateFunction,
    format_bleu,
    sample_sentences,
    translate_texts,
    translate_unbatched,
)
from server import CLIENT_COUNT, Connection, run_server
from timing import print_comparison_row, select_fastest, time_interleaved
from tokenizers import Tokenizer, models, pre_tokenizers

import anytell
from anytell.convert.marian import convert_marian_tensors
from anytell.convert.mozilla.architectures import ARCHITECTURES
from anytell.convert.mozilla.conversion import MozillaFiles, convert_mozilla_model
from anytell.convert.templates import pad_tensors
from anytell.loading import load_components
from anytell.network.export.onnx_graphs import export_seq2seq
from anytell.network.export.quantization import calibrate_activation_ranges
from anytell.network.seq2seq import Seq2SeqModel
from anytell.network.towers import load_tensors
from anytell.runtime.execution.backend import OnnxBackend
from anytell.runtime.execution.batching import count_available_cores
from anytell.runtime.generation.beam_search import SearchOptions
from anytell.runtime.model_directory.components import ModelComponent, write_config
from anytell.runtime.model_directory.weights import SHORTLIST_TENSOR, write_weights
from anytell.runtime.translation.translator import Translator
from anytell.runtime.vocabulary.tokenization import EOS_ID, UNK_ID, encode_sources, pad_sequences, read_tokenizer
from anytell.training.seq2seq.vocabulary import train_vocabulary

T5_BASELINE_NAME = "t5-small, CTranslate2 int8"
OPUS_MT_VOCABULARY_SIZE = 58_100  # of opus-mt-en-de, without the padding token
FORCED_OUTPUT_TOKENS = 20  # fixed output length for models with random weights
RANDOM_WEIGHTS_NOTE = f"Random weights; {FORCED_OUTPUT_TOKENS} tokens each"


def build_ctranslate2_candidates(
    model_directory: Path, tokenizer: Tokenizer, prompt: str = "", **search_options: object
) -> list[TranslateFunction]:
    """Return four CTranslate2 configurations: one worker per core at three batch sizes, and one multithreaded worker.

    CTranslate2 sorts its inputs by length internally.
    """
    import ctranslate2

    id_by_token = tokenizer.get_vocab()

    def translate_batch(translator: ctranslate2.Translator, batch_size: int, texts: list[str]) -> list[str]:
        tokens = [encoding.tokens for encoding in tokenizer.encode_batch([prompt + text for text in texts])]
        results = translator.translate_batch(tokens, max_batch_size=batch_size, **search_options)
        return tokenizer.decode_batch([[id_by_token[token] for token in result.hypotheses[0]] for result in results])

    core_count = count_available_cores()
    multiworker_translator = ctranslate2.Translator(str(model_directory), inter_threads=core_count, intra_threads=1)
    multithread_translator = ctranslate2.Translator(str(model_directory), intra_threads=core_count)
    return [
        *(partial(translate_batch, multiworker_translator, batch_size) for batch_size in (16, 32, 64)),
        partial(translate_batch, multithread_translator, 32),
    ]


def convert_t5_to_ctranslate2(output_directory: Path, component: ModelComponent, tokenizer: Tokenizer) -> None:
    """Convert t5-small, and write the anytell shortlist as a vocabulary map, which applies only with `use_vmap`."""
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(T5_MODEL).convert(str(output_directory), quantization="int8", force=True)
    token_by_id = {token_id: token for token, token_id in tokenizer.get_vocab().items()}
    shortlist_tokens = " ".join(token_by_id[token_id] for token_id in component.weights[f"{SHORTLIST_TENSOR}.@de"])
    copy_rules = "".join(f"{token}\t{token}\n" for token in tokenizer.get_vocab())
    (output_directory / "vmap.txt").write_text(f"\t{shortlist_tokens}\n{copy_rules}", "utf-8")


def translate_with_cli(texts: list[str]) -> list[str]:
    command = [EXECUTABLE, "translate", "--model", T5_MODEL, "--from", "en", "--to", "de"]
    return subprocess.check_output(command, input="\n".join(texts), encoding="utf-8").splitlines()


def translate_with_server(port: int, texts: list[str]) -> list[str]:
    translations, pending_texts = {}, iter(texts)

    async def run_client() -> None:
        connection = await Connection.open(port)
        for text in pending_texts:
            _, body = await connection.request_translation(text)
            translations[text] = json.loads(body)["translatedText"]
        connection.transport.close()

    async def run_clients() -> None:
        await asyncio.gather(*(run_client() for _ in range(CLIENT_COUNT)))

    asyncio.run(run_clients())
    return [translations[text] for text in texts]


def compare_with_baselines(
    args: Namespace,
    translators: dict[str, TranslateFunction],
    baselines: dict[str, TranslateFunction],
    sample: ParallelSample,
    workload: str,
) -> None:
    """Compare each of `translators` with the first baseline, and the first translator with the other `baselines`."""
    texts, references = sample
    functions = translators | baselines
    for translate in functions.values():
        translate(texts[:1])
    measurements = time_interleaved([partial(translate, texts) for translate in functions.values()], args.repeats)
    durations = dict(zip(functions, measurements[0], strict=True))
    outputs = dict(zip(functions, measurements[1], strict=True))
    first_translator, *_ = translators
    first_baseline, *other_baselines = baselines
    comparisons = [(name, first_baseline) for name in translators]
    comparisons += [(first_translator, baseline_name) for baseline_name in other_baselines]
    for name, baseline_name in comparisons:
        print_comparison_row(
            f"{name}, {workload}, beam 4",
            baseline_name,
            (durations[name], durations[baseline_name]),
            (len(texts),) * 2,
            format_bleu([outputs[name], outputs[baseline_name]], references),
        )


def benchmark_t5(args: Namespace) -> None:
    (component,) = load_components(T5_MODEL)
    tokenizer = read_tokenizer(component.directory / "vocabulary.all.json")
    prompt = component.config["prompts"]["de"]
    with tempfile.TemporaryDirectory() as directory:
        convert_t5_to_ctranslate2(Path(directory), component, tokenizer)
        candidates = build_ctranslate2_candidates(Path(directory), tokenizer, prompt, beam_size=4)
        vmap_candidates = build_ctranslate2_candidates(Path(directory), tokenizer, prompt, beam_size=4, use_vmap=True)
    translators: dict[str, TranslateFunction] = {"t5-small": partial(translate_texts, anytell.load(T5_MODEL))}
    tuning_texts, _ = sample_sentences(args.data, TEST_SETS["Multi30k"], args.scale_count(96))
    fastest_index = candidates.index(select_fastest(candidates, tuning_texts))
    baselines = {
        T5_BASELINE_NAME: candidates[fastest_index],
        "The same, with the anytell shortlist": vmap_candidates[fastest_index],
    }
    with run_server(T5_MODEL) as (port, _):
        frontends: dict[str, TranslateFunction] = {
            "t5-small, whole command": translate_with_cli,
            f"t5-small, server, {CLIENT_COUNT} clients": partial(translate_with_server, port),
        }
        for test_set, sentence_count, extra_translators in (("Multi30k", 250, frontends), ("FLORES", 64, {})):
            sample = sample_sentences(args.data, TEST_SETS[test_set], args.scale_count(sentence_count))
            compare_with_baselines(args, translators | extra_translators, baselines, sample, test_set)
    sample = sample_sentences(args.data, TEST_SETS["Multi30k"], args.scale_count(12))
    baseline = select_fastest([partial(translate_unbatched, candidate) for candidate in candidates[-2:]], sample[0][:3])
    translators = {name: partial(translate_unbatched, translate) for name, translate in translators.items()}
    compare_with_baselines(args, translators, {T5_BASELINE_NAME: baseline}, sample, "one sentence at a time")


def build_random_marian(vocabulary_size: int, encoder_layers: int, decoder_layers: int) -> transformers.MarianMTModel:
    """Return a randomly initialized Marian model with the deep-shallow paper's sizes; both engines can convert it."""
    transformers.set_seed(0)
    config = transformers.MarianConfig(
        d_model=512,
        encoder_layers=encoder_layers,
        decoder_layers=decoder_layers,
        encoder_attention_heads=8,
        decoder_attention_heads=8,
        encoder_ffn_dim=2048,
        decoder_ffn_dim=2048,
        vocab_size=vocabulary_size + 1,
        pad_token_id=vocabulary_size,
        decoder_start_token_id=vocabulary_size,
        eos_token_id=EOS_ID,
        activation_function="relu",
        scale_embedding=True,
        max_position_embeddings=256,
    )
    return transformers.MarianMTModel(config).eval()


def convert_marian_to_anytell(
    model: transformers.MarianMTModel, output_directory: Path, tokenizer: Tokenizer, calibration_texts: list[str]
) -> Translator:
    """Export and load `model`, calibrating activation ranges in the same way as the `deep-shallow` recipe."""
    output_directory.mkdir()
    token_ids = list(range(model.config.vocab_size))
    state_dict = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    config, tensors = convert_marian_tensors(model.config.to_dict(), state_dict, token_ids, token_ids, ["de"])
    network = Seq2SeqModel(replace(config, end=EOS_ID)).eval()
    load_tensors(network, pad_tensors(config, tensors))
    network.requires_grad_(False)
    write_weights(output_directory, {name: tensor.numpy() for name, tensor in network.state_dict().items()})
    ids, mask = map(torch.from_numpy, pad_sequences(encode_sources(tokenizer, calibration_texts)))
    lm_head, inputs = network.get_lm_head("de"), {"ids": ids, "mask": mask}
    activation_ranges = calibrate_activation_ranges(
        network, lambda: lm_head(network(inputs, lm_head.pieces(ids), torch.zeros_like(ids[:, 0])))
    )
    export_seq2seq(output_directory, network, activation_ranges)
    for name in ("source", "all"):
        tokenizer.save(str(output_directory / f"vocabulary.{name}.json"))
    write_config(output_directory, {"kind": "translator", "reads": ["en"], "network": asdict(network.config)})
    return Translator(load_components(output_directory)[0], OnnxBackend(count_available_cores()))


def convert_marian_to_ctranslate2(
    model: transformers.MarianMTModel, output_directory: Path, tokenizer: Tokenizer
) -> None:
    from ctranslate2.converters.transformers import MarianMTLoader

    spec = MarianMTLoader().get_model_spec(model)
    tokens = [tokenizer.id_to_token(token_id) for token_id in range(tokenizer.get_vocab_size())]
    spec.register_source_vocabulary(tokens)
    spec.register_target_vocabulary(tokens)
    spec.config.eos_token = spec.config.decoder_start_token = tokens[EOS_ID]
    spec.config.unk_token = tokens[UNK_ID]
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(output_directory))


def build_forced_length_baseline(
    model_directory: Path, tokenizer: Tokenizer, beams: int, tuning_texts: list[str]
) -> TranslateFunction:
    """Return the CTranslate2 configuration that is fastest at generating FORCED_OUTPUT_TOKENS tokens per text."""
    lengths = {"min_decoding_length": FORCED_OUTPUT_TOKENS, "max_decoding_length": FORCED_OUTPUT_TOKENS}
    candidates = build_ctranslate2_candidates(model_directory, tokenizer, beam_size=beams, **lengths)
    return select_fastest(candidates, tuning_texts)


def build_forced_length_translator(engine: Translator, beams: int) -> Callable:
    options = SearchOptions(beams=beams, min_tokens=FORCED_OUTPUT_TOKENS, max_tokens=FORCED_OUTPUT_TOKENS)
    return partial(engine.translate_sentences, lang="de", options=options)


def benchmark_mozilla(args: Namespace) -> None:
    """Compare the two architectures with random weights. Both use the source pieces of Mozilla's en-de model."""
    sys.path.append(str(Path(__file__).parents[1]))
    from tests.support.mozilla import build_random_translator, load_sentencepiece, pad_vocabulary, serialize_model

    vocabulary = (args.data / "firefox/vocab.deen.spm").read_bytes()
    shortlist = (args.data / "firefox/lex.50.50.ende.s2t.bin").read_bytes()
    texts, references = sample_sentences(args.data, TEST_SETS["FLORES"], args.scale_count(64))
    translator = build_random_translator(ARCHITECTURES["base-memory"], vocabulary)
    model_file = serialize_model(translator, list(zip(texts, references, strict=True))[:4])
    pieces = load_sentencepiece(pad_vocabulary(vocabulary, OPUS_MT_VOCABULARY_SIZE))
    piece_scores = [(pieces.id_to_piece(index), pieces.get_score(index)) for index in range(len(pieces))]
    tokenizer = Tokenizer(models.Unigram(piece_scores, pieces.unk_id()))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    with tempfile.TemporaryDirectory() as anytell_directory, tempfile.TemporaryDirectory() as baseline_directory:
        files = MozillaFiles(model_file, vocabulary, vocabulary, shortlist)
        convert_mozilla_model(files, "base-memory", ["en"], "de", Path(anytell_directory))
        engine = Translator(load_components(Path(anytell_directory))[0], OnnxBackend(count_available_cores()))
        convert_marian_to_ctranslate2(build_random_marian(len(pieces), 6, 6), Path(baseline_directory), tokenizer)
        baseline = build_forced_length_baseline(Path(baseline_directory), tokenizer, 1, texts)
        translate = build_forced_length_translator(engine, 1)
        translate(texts[:1])
        durations, _ = time_interleaved([partial(translate, texts), partial(baseline, texts)], args.repeats)
    print_comparison_row(
        "Mozilla's `base-memory` architecture, FLORES, beam 1",
        "OPUS-MT's architecture, CTranslate2 int8",
        durations,
        (len(texts),) * 2,
        RANDOM_WEIGHTS_NOTE,
    )


def benchmark_deep_shallow(args: Namespace) -> None:
    texts, _ = sample_sentences(args.data, TEST_SETS["Multi30k"], args.scale_count(500))
    sources, targets = sample_sentences(args.data, "multi30k/train", 30_000)
    training_texts = sources + targets
    tokenizer = train_vocabulary(training_texts, 10_000, "all", "bpe")
    networks = {layers: build_random_marian(tokenizer.get_vocab_size(), *layers) for layers in ((12, 1), (6, 6))}
    quality = RANDOM_WEIGHTS_NOTE
    with tempfile.TemporaryDirectory() as anytell_directory, tempfile.TemporaryDirectory() as baseline_directory:
        convert_marian_to_ctranslate2(networks[12, 1], Path(baseline_directory), tokenizer)
        engines = [
            convert_marian_to_anytell(model, Path(anytell_directory, str(layers)), tokenizer, training_texts[::600])
            for layers, model in networks.items()
        ]
        for beams in (1, 4):
            baseline = build_forced_length_baseline(Path(baseline_directory), tokenizer, beams, texts[:256])
            translators = [build_forced_length_translator(engine, beams) for engine in engines]
            for translate in translators:
                translate(texts[:1])
            (deep_shallow_durations, balanced_durations, ctranslate2_durations), _ = time_interleaved(
                [partial(translate, texts) for translate in (*translators, baseline)], args.repeats
            )
            workload = f"12-1, hidden size 512, beam {beams}"
            for baseline_name, baseline_durations in (
                ("The same, CTranslate2 int8", ctranslate2_durations),
                ("6-6, hidden size 512", balanced_durations),
            ):
                print_comparison_row(
                    workload, baseline_name, (deep_shallow_durations, baseline_durations), (len(texts),) * 2, quality
                )
        texts = texts[: args.scale_count(30)]
        durations, _ = time_interleaved(
            [partial(translate_unbatched, translate, texts) for translate in translators], args.repeats
        )
        workload = "12-1, hidden size 512, one sentence at a time, beam 4"
        print_comparison_row(workload, "6-6, hidden size 512", durations, (len(texts),) * 2, quality)

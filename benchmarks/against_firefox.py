"""Compare anytell with fxtranslate and slimt on the same Mozilla model, and with the model's published score.

A released model, on all of FLORES:  against_firefox.py DATA --pair en-de --count 1012
A model of `anytell train translate architecture=mozilla`, with the layer sizes of a released architecture:
    against_firefox.py DATA --pair en-de --trained RUN --train-pairs train.en-de.tsv --test-pairs test.en-de.tsv
slimt needs Python 3.11: pass --slimt-python the interpreter of an environment with `pip install --no-deps slimt`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import anytell
from anytell.convert.mozilla.conversion import MozillaFiles, convert_mozilla_model
from anytell.convert.mozilla.download import download_files
from anytell.convert.mozilla.formats import parse_marian_model
from anytell.evaluation.metrics import translation_scores
from anytell.inputs.corpora import read_pairs
from anytell.runtime.execution.backend import OnnxBackend
from anytell.runtime.execution.batching import count_available_cores
from anytell.runtime.model_directory.components import read_components
from anytell.runtime.translation.registry import read_registry
from anytell.runtime.translation.translator import Translator

BENCHMARK_DIRECTORY = Path(__file__).parent
PIECE_SUFFIX = "\N{WORD JOINER}"  # marks the target pieces of a merged vocabulary; removed before scoring
# ru_maxrss would include the memory of the parent process at the time of the fork.
TWO_MODEL_SCRIPT = """
import re, sys, anytell
directory, source, target = sys.argv[1:]
models, sentences = [anytell.load(directory) for _ in range(2)], sys.stdin.read().splitlines()
for model in models:
    model.translate(sentences, target, source=source)
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024)
"""


class Run(NamedTuple):
    outputs: list[str]
    seconds: float
    cpu_seconds: float


def load_files(args: argparse.Namespace) -> tuple[MozillaFiles, dict[str, float]]:
    """Return the files of the model, and its published scores if it has any."""
    if args.trained:
        sys.path.append(str(BENCHMARK_DIRECTORY.parent))
        from tests.support.mozilla import load_trained_translator, serialize_merged_translator, serialize_translator

        pairs = read_pairs(args.train_pairs, tuple(args.pair.split("-", 1)))[0].pairs
        translator = load_trained_translator(args.trained, 32000)
        if not args.slimt_python:
            return serialize_translator(translator, pairs), {}
        return serialize_merged_translator(translator, pairs, PIECE_SUFFIX), {}
    entry = read_registry()[f"mozilla-{args.pair}"]
    return download_files(entry.paths, entry.sha256, entry.size, None), entry.scores


def time_translation(translate, sentences: list[str]) -> Run:
    translate(sentences[:1])
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    outputs = [result.text for result in translate(sentences)]
    return Run(outputs, time.perf_counter() - start_time, time.process_time() - start_cpu_time)


def run_peer(python: str, job: dict, sentences: list[str]) -> Run:
    command, job_text = [python, BENCHMARK_DIRECTORY / "firefox_peer.py"], json.dumps(job | {"sentences": sentences})
    return Run(*json.loads(subprocess.check_output(command, input=job_text, text=True)))


def run_fxtranslate(job: dict, sentences: list[str], process_count: int) -> Run:
    """Run one process per core, because fxtranslate's Python interface has no threads."""
    shards = [sentences[index::process_count] for index in range(process_count)]
    with ThreadPoolExecutor(process_count) as pool:
        runs = list(pool.map(lambda shard: run_peer(sys.executable, job | {"engine": "fxtranslate"}, shard), shards))
    outputs = [runs[index % process_count].outputs[index // process_count] for index in range(len(sentences))]
    return Run(outputs, max(run.seconds for run in runs), sum(run.cpu_seconds for run in runs))


def run_engines(args: argparse.Namespace, files: MozillaFiles, directory: Path, sentences: list[str]) -> dict[str, Run]:
    """Return the greedy translations of each engine. The peers' files are written beside the model `directory`."""
    (source, target), model = args.pair.split("-", 1), anytell.load(directory, threads=args.threads)
    translator = Translator(read_components(directory)[0], OnnxBackend(args.threads))
    options = translator.resolve_search_options({})
    paths = [directory.with_name(name) for name in ("model.bin", "source.spm", "target.spm", "lex.bin")]
    for path, content in zip(paths, files, strict=True):
        path.write_bytes(content)
    job = {"paths": list(map(str, paths))}
    runs = {
        "anytell": time_translation(lambda texts: model.translate(texts, target, source=source), sentences),
        "anytell, without the text pipeline": time_translation(
            lambda texts: translator.translate_sentences(texts, target, options), sentences
        ),
        "fxtranslate": run_fxtranslate(job | {"shortlist": False}, sentences, args.threads),
        "fxtranslate, with the shortlist": run_fxtranslate(job | {"shortlist": True}, sentences, args.threads),
    }
    marian_model = parse_marian_model(files.model)
    if args.slimt_python and "Wemb" in marian_model.matrices:  # slimt does not support split vocabularies
        decoder_layers = marian_model.options["dec-depth"]
        job |= {"engine": "slimt", "workers": args.threads, "decoder_layers": decoder_layers}
        runs["slimt"] = run_peer(args.slimt_python, job, sentences)
    return runs


def print_runs(runs: dict[str, Run], references: list[str], target: str) -> None:
    print("| Engine | Sentences/s | Per CPU second | Output characters | BLEU | chrF | Same as fxtranslate |")
    print("|---|---|---|---|---|---|---|")
    for name, (outputs, seconds, cpu_seconds) in runs.items():
        scores = translation_scores([text.replace(PIECE_SUFFIX, "") for text in outputs], references, target)
        is_same = map(str.__eq__, outputs, runs["fxtranslate"].outputs, strict=True)
        print(
            f"| {name} | {len(outputs) / seconds:.1f} | {len(outputs) / cpu_seconds:.1f} | {sum(map(len, outputs))} "
            f"| {scores['BLEU']:.2f} | {scores['chrF']:.2f} | {statistics.mean(is_same):.0%} |"
        )


def print_process_costs(directory: Path, source: str, target: str, sentences: list[str]) -> None:
    """Print the time of a command that translates one sentence, and the peak memory of two models on `sentences`."""
    command = [sys.executable, "-m", "anytell", "translate", sentences[0], "--from", source, "--to", target]
    durations = []
    for _ in range(5):
        start = os.times()
        subprocess.run([*command, "--model", directory], check=True, capture_output=True)
        end = os.times()
        cpu_seconds = end.children_user + end.children_system - start.children_user - start.children_system
        durations.append((end.elapsed - start.elapsed, cpu_seconds))
    seconds, cpu_seconds = map(statistics.median, zip(*durations, strict=True))
    print(f"One sentence as a whole command: {seconds:.2f} s ({cpu_seconds:.2f} s of CPU)")
    if sys.platform == "linux":
        command = [sys.executable, "-c", TWO_MODEL_SCRIPT, directory, source, target]
        megabytes = subprocess.check_output(command, input="\n".join(sentences), text=True).strip()
        print(f"Peak memory with two models: {megabytes} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory that has tests/flores-test.tsv")
    parser.add_argument("--pair", default="en-de")
    parser.add_argument("--count", type=int, default=200, help="number of sentences")
    parser.add_argument("--threads", type=int, default=count_available_cores())
    parser.add_argument("--trained", type=Path, help="a model directory to export, instead of a released model")
    parser.add_argument("--train-pairs", type=Path, help="with --trained: pairs for the shortlist and the calibration")
    parser.add_argument("--test-pairs", type=Path, help="pairs to score, instead of FLORES devtest")
    parser.add_argument("--slimt-python")
    args = parser.parse_args()
    source, target = args.pair.split("-", 1)
    pairs = read_pairs(args.test_pairs or next(args.data.glob("tests/flores-test.tsv*")), (source, target))[0].pairs
    sentences, references = map(list, zip(*pairs[:: max(len(pairs) // args.count, 1)][: args.count], strict=True))
    files, published_scores = load_files(args)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "model")
        directory.mkdir()
        convert_mozilla_model(files, args.pair, [source], target, directory)
        print_runs(run_engines(args, files, directory, sentences), references, target)
        if published_scores:
            print(f"Published, on all 1012 sentences of FLORES devtest: {published_scores}")
        print_process_costs(directory, source, target, sentences)


if __name__ == "__main__":
    main()

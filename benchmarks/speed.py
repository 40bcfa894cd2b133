"""Compare the speed of anytell with its peers, as ratios from a single run with the quality beside each.

    pip install '.[train,serve]' ctranslate2 psutil
    python benchmarks/speed.py DATA [--only GROUP...] [--compare MODEL MODEL]...

DATA contains multi30k/, flickr8k/, tests/ and, for the group "mozilla", firefox/ with the vocabulary and the
shortlist of Mozilla's en-de model. Run this on an idle machine. These groups run only if --only names them:

    deep-shallow  the 12-1 architecture against 6-6 and against CTranslate2
    eager         the model `small` against itself in eager fp32 PyTorch
    ceiling       each graph's fraction of the peak int8 rate
    embedding     sentence-transformers, which must be installed
    training      JoeyNMT: pip install importlib-metadata subword-nmt tensorboard && pip install --no-deps joeynmt
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import transformers
from against_ctranslate2 import benchmark_deep_shallow, benchmark_mozilla, benchmark_t5
from against_joeynmt import benchmark_training
from ceiling import benchmark_utilization
from gpu import benchmark_gpu
from samples import (
    EXECUTABLE,
    T5_MODEL,
    TEST_SETS,
    compare_translators,
    sample_images,
    sample_sentences,
    translate_texts,
    translate_unbatched,
)
from timing import TABLE_HEADER, print_comparison_row, select_fastest, time_interleaved

import anytell
from anytell.evaluation.metrics import caption_scores
from anytell.inputs.media import DEFAULT_FRAME_COUNT
from anytell.runtime.caching.result_cache import ResultCache, get_file_version
from anytell.runtime.execution.batching import count_available_cores
from anytell.runtime.model_directory.tower_cache import TEXT_TOWER
from anytell.runtime.text_encoder import l2_normalize


def format_cider(outputs: list[list[str]], references: dict[Path, list[str]]) -> str:
    scores = (caption_scores(texts, list(references.values()), "en")["CIDEr"] for texts in outputs)
    return "CIDEr " + ", ".join(f"{score:.1f}" for score in scores)


def benchmark_eager(args: Namespace) -> None:
    models, baseline_name = [anytell.load("small", device=name) for name in ("cpu", "torch")], "The same, eager fp32"
    sample = sample_sentences(args.data, TEST_SETS["Multi30k"], args.scale_count(250))
    translators = [partial(translate_texts, model) for model in models]
    compare_translators(args, "`small`, Multi30k", baseline_name, translators, sample)
    images = sample_images(args.data, args.scale_count(32))
    for model in models:
        model.caption(list(images)[:1])
    durations, outputs = time_interleaved([partial(model.caption, images) for model in models], args.repeats)
    captions = [[result.text for result in results] for results in outputs]
    print_comparison_row(
        "`small`, captions", baseline_name, durations, (len(images),) * 2, format_cider(captions, images)
    )


def benchmark_startup(args: Namespace) -> None:
    (image_path,) = sample_images(args.data, 1)
    commands = {
        "`anytell caption`, one image": [EXECUTABLE, "caption", str(image_path)],
        "`anytell translate`, t5-small, one sentence": [
            EXECUTABLE,
            "translate",
            "One sentence.",
            "--to",
            "de",
            "--model",
            T5_MODEL,
        ],
    }
    run_command = partial(subprocess.run, check=True, capture_output=True)
    functions = [
        partial(run_command, command) for command in (*commands.values(), [sys.executable, "-c", "import torch"])
    ]
    time_interleaved(functions, 1)  # writes the bytecode cache
    (*command_durations, baseline_durations), _ = time_interleaved(functions, args.repeats)
    for name, durations in zip(commands, command_durations, strict=True):
        print_comparison_row(f"{name}, whole command", "`import torch`", (durations, baseline_durations), (1, 1))


def benchmark_captioning(args: Namespace) -> None:
    """Compare `anytell caption` with SigLIP 2's image tower, whose timing excludes startup and preprocessing."""
    images, pixels = sample_images(args.data, args.scale_count(240)), torch.randn(args.scale_count(8), 3, 224, 224)
    # The time does not depend on the weights, so the 1.5 GB checkpoint is not downloaded.
    tower = transformers.SiglipVisionModel(transformers.SiglipVisionConfig()).eval()

    def encode_images(batch_size: int, pixels: torch.Tensor) -> list:
        return [tower(batch) for batch in pixels.split(batch_size)]

    baseline = select_fastest([partial(encode_images, batch_size) for batch_size in (1, 8)], pixels)
    command = [EXECUTABLE, "caption", *map(str, images), "--format", "jsonl"]
    subprocess.check_output(command[:3])  # converts the tower if it is not cached
    functions = [partial(subprocess.check_output, command), partial(baseline, pixels)]
    durations, (stdout, _) = time_interleaved(functions, args.repeats)
    print_comparison_row(
        f"`anytell caption`, {len(images)} images, whole command",
        "SigLIP 2's image tower alone, eager fp32",
        durations,
        (len(images), len(pixels)),
        format_cider([[json.loads(line)["text"] for line in stdout.splitlines()]], images),
    )


def benchmark_search(args: Namespace) -> None:
    """Time a search by embedding in a directory of empty files, whose random embeddings are all cached."""
    model, file_count, generator = anytell.load(), args.scale_count(100_000), np.random.default_rng(0)
    (query,) = model.embed(images=list(sample_images(args.data, 1)))
    with tempfile.TemporaryDirectory() as directory, patch.dict(os.environ, ANYTELL_CACHE=f"{directory}/.cache"):
        paths = [Path(directory, f"{index}.jpg") for index in range(file_count)]
        embeddings = l2_normalize(generator.standard_normal((file_count, len(query)), np.float32))
        for path in paths:
            path.touch()
        with ResultCache("vectors", model.fingerprint, None, DEFAULT_FRAME_COUNT) as cache:
            cache.put(zip(map(get_file_version, paths), map(np.ndarray.tobytes, embeddings), strict=True))
        ((durations,), (matches,)) = time_interleaved([partial(model.search, query, directory)], args.repeats)
    is_exact = matches[0].file == str(paths[(embeddings @ query).argmax()])
    print(
        f"| Search of {file_count:,} stored embeddings | {statistics.median(durations):.1f} s | | | "
        f"| Best match {'equals' if is_exact else 'differs from'} NumPy's |"
    )


def benchmark_embedding(args: Namespace) -> None:
    from sentence_transformers import SentenceTransformer

    texts, _ = sample_sentences(args.data, TEST_SETS["Multi30k"], args.scale_count(500))
    model = anytell.load("small")
    encode = partial(SentenceTransformer(TEXT_TOWER.name, device="cpu").encode, normalize_embeddings=True)
    baseline = select_fastest([partial(encode, batch_size=batch_size) for batch_size in (16, 32, 64)], texts[:192])
    model.embed(texts[:2])
    durations, (embeddings, baseline_embeddings) = time_interleaved(
        [partial(model.embed, texts), partial(baseline, texts)], args.repeats
    )
    quality = f"Cosine {(embeddings * baseline_embeddings).sum(1).mean():.4f}"
    print_comparison_row("Embed sentences", "sentence-transformers", durations, (len(texts),) * 2, quality)


def benchmark_model_pairs(args: Namespace) -> None:
    for model_paths in args.compare:
        models = [anytell.load(path) for path in model_paths]
        model_name, baseline_name = (Path(path).name for path in model_paths)
        sample = sample_sentences(args.data, TEST_SETS[args.on], args.scale_count(500))
        for beams in (1, 4):
            translators = [partial(translate_texts, model, beams=beams) for model in models]
            compare_translators(args, f"{model_name}, {args.on}, beam {beams}", baseline_name, translators, sample)
        translators = [partial(translate_unbatched, translate) for translate in translators]
        sample = sample_sentences(args.data, TEST_SETS[args.on], args.scale_count(50))
        compare_translators(args, f"{model_name}, one sentence at a time, beam 4", baseline_name, translators, sample)


DEFAULT_BENCHMARKS = {
    "start": benchmark_startup,
    "t5": benchmark_t5,
    "mozilla": benchmark_mozilla,
    "caption": benchmark_captioning,
    "search": benchmark_search,
    "gpu": benchmark_gpu,
    "compare": benchmark_model_pairs,
}
BENCHMARKS = DEFAULT_BENCHMARKS | {
    "deep-shallow": benchmark_deep_shallow,
    "embedding": benchmark_embedding,
    "eager": benchmark_eager,
    "training": benchmark_training,
    "ceiling": benchmark_utilization,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(DEFAULT_BENCHMARKS))
    parser.add_argument("--compare", nargs=2, action="append", default=[], metavar="MODEL", help="two en-de models")
    parser.add_argument("--on", choices=TEST_SETS, default="Multi30k", help="test set for --compare")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--scale", type=float, default=1, help="multiplier for each sample size")
    args = parser.parse_args()
    args.scale_count = lambda count: max(round(count * args.scale), 1)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # installed packages have bytecode, so subprocesses must too
    torch.set_num_threads(count_available_cores())  # whatever OMP_NUM_THREADS says
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    print(TABLE_HEADER)
    for name, run_benchmark in BENCHMARKS.items():
        if name not in args.only:
            continue
        try:
            run_benchmark(args)
        except (ModuleNotFoundError, FileNotFoundError) as error:
            print(f"| {name} | | | | Not measured: {error} | |")


if __name__ == "__main__":
    main()

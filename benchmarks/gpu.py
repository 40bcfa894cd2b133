"""Compare `--device cuda` with eager PyTorch on the same GPU. Invoked by `speed.py`."""

from argparse import Namespace
from functools import partial

import torch
from eager_t5 import load_t5, translate_with_t5
from samples import T5_MODEL, TEST_SETS, compare_translators, sample_sentences, translate_texts, translate_unbatched
from timing import select_fastest

import anytell

BASELINE_NAME = "transformers, on the same GPU"


def benchmark_gpu(args: Namespace) -> None:
    """Time t5-small with four beams. transformers gets its fastest precision and batch size."""
    if not torch.cuda.is_available():
        print("| t5-small, on a GPU | | | | Not measured: no CUDA GPU | |")
        return
    translate = partial(translate_texts, anytell.load(T5_MODEL, device="cuda"))
    baseline_models = [load_t5("cuda", dtype) for dtype in (torch.float32, torch.bfloat16)]
    for test_set, path in TEST_SETS.items():
        sample = sample_sentences(args.data, path, args.scale_count(1000))
        translate(sample[0])  # captures the CUDA graphs
        candidates = [
            partial(translate_with_t5, *model, batch_size=size) for model in baseline_models for size in (256, 1024)
        ]
        translators = [translate, select_fastest(candidates, sample[0])]
        compare_translators(args, f"t5-small, GPU, {test_set}, beam 4", BASELINE_NAME, translators, sample)
    sample = sample_sentences(args.data, TEST_SETS["Multi30k"], args.scale_count(16))
    translate_unbatched(translate, sample[0])
    candidates = [partial(translate_unbatched, partial(translate_with_t5, *model)) for model in baseline_models]
    translators = [partial(translate_unbatched, translate), select_fastest(candidates, sample[0][:4])]
    compare_translators(args, "t5-small, GPU, one sentence at a time, beam 4", BASELINE_NAME, translators, sample)

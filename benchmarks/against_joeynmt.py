"""Compare training throughput with JoeyNMT. Invoked by `speed.py`.

Both use the same architecture, sentence pairs, vocabularies, batch size and optimizer.
"""

import json
import tempfile
from argparse import Namespace
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from samples import sample_sentences
from timing import print_comparison_row, time_interleaved

from anytell.runtime.execution.batching import split_into_batches
from anytell.runtime.vocabulary.tokenization import read_tokenizer
from anytell.training.recipes import RECIPES
from anytell.training.run import run_recipe
from anytell.training.trainer import LOG_INTERVAL_STEPS

LAYER_COUNT = 3
HIDDEN_SIZE = 256
HEAD_COUNT = 4
INTERMEDIATE_SIZE = 1024
BATCH_TOKENS = 3072
UNK_ID, PAD_ID, BOS_ID, EOS_ID = range(4)  # JoeyNMT's special token ids


def measure_anytell_throughput(args: Namespace, run_directory: Path) -> list[float]:
    """Train a model and return the target tokens per second of each log interval after compilation."""
    train_path, validation_path = (next(args.data.glob(f"multi30k/{split}.tsv*")) for split in ("train", "val"))
    options = {
        "data": str(train_path),
        "val": str(validation_path),
        "source": "en",
        "to": "de",
        "marked": 0,
        "lexicon": False,
        "device": "cpu",
        "encoder_layers": LAYER_COUNT,
        "decoder_layers": LAYER_COUNT,
        "width": HIDDEN_SIZE,
        "heads": HEAD_COUNT,
        "hidden": INTERMEDIATE_SIZE,
        "optimizer": "adamw",
        "learning_rate": 1e-3,
        "batch_tokens": BATCH_TOKENS,
        "validations": 1,
        "steps": LOG_INTERVAL_STEPS * (args.repeats + 1),
        "compile": "yes" if args.scale >= 1 else "no",
    }
    metrics_path = run_recipe(RECIPES["deep-shallow-small"].parse(options), run_directory) / "metrics.jsonl"
    records = map(json.loads, metrics_path.read_text().splitlines())
    return [rate for record in records if (rate := record.get("tokens_per_second"))][1:]


def build_joeynmt_training_loop(args: Namespace, run_directory: Path) -> Callable[[], int]:
    """Return a function that runs several JoeyNMT training steps and returns their target token count.

    It uses JoeyNMT's model, batch and loss without its trainer, on precomputed length-sorted batches, which is
    JoeyNMT's best case. It runs in fp32, because JoeyNMT does not support half precision on a CPU.
    """
    from joeynmt.batch import Batch
    from joeynmt.model import build_model
    from joeynmt.vocabulary import Vocabulary

    special_symbols: dict[str, Any] = {"lang_tags": [], "sep_token": None}
    for token_id, name in enumerate(("unk", "pad", "bos", "eos")):
        special_symbols |= {f"{name}_token": name, f"{name}_id": token_id}
    sources, targets = sample_sentences(args.data, "multi30k/train", 30_000)
    source_tokenizer, target_tokenizer = (
        read_tokenizer(run_directory / f"vocabulary.{name}.json") for name in ("source", "de")
    )
    vocabularies = [
        Vocabulary(list(map(str, range(4, tokenizer.get_vocab_size()))), SimpleNamespace(**special_symbols))
        for tokenizer in (source_tokenizer, target_tokenizer)
    ]
    source_ids = [[*encoding.ids, EOS_ID] for encoding in source_tokenizer.encode_batch(sources, False, False)]
    target_ids = [[BOS_ID, *encoding.ids, EOS_ID] for encoding in target_tokenizer.encode_batch(targets, False, False)]
    stack_config = {
        "type": "transformer",
        "num_layers": LAYER_COUNT,
        "num_heads": HEAD_COUNT,
        "hidden_size": HIDDEN_SIZE,
        "ff_size": INTERMEDIATE_SIZE,
        "dropout": 0.0,
        "layer_norm": "pre",
        "embeddings": {"embedding_dim": HIDDEN_SIZE, "scale": True},
    }
    model = build_model({"encoder": stack_config, "decoder": stack_config, "tied_softmax": True}, *vocabularies).train()
    model.loss_function = ("crossentropy", 0.1)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    target_lengths = np.array([len(ids) - 1 for ids in target_ids])
    order = np.lexsort(([len(ids) for ids in source_ids], target_lengths))
    batches = split_into_batches(order, target_lengths, BATCH_TOKENS)
    shuffled_batches = cycle(batches[index] for index in np.random.default_rng(0).permutation(len(batches)))

    def run_step(indices: np.ndarray) -> int:
        source, target = (
            torch.nn.utils.rnn.pad_sequence([torch.tensor(sequences[index]) for index in indices], True, PAD_ID)
            for sequences in (source_ids, target_ids)
        )
        source_lengths = (source != PAD_ID).sum(1)
        batch = Batch(source, source_lengths, None, target, None, torch.tensor(indices), source.device, PAD_ID, EOS_ID)
        (model(return_type="loss", **vars(batch))[0] / batch.ntokens).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return batch.ntokens

    run_step(next(shuffled_batches))
    return lambda: sum(map(run_step, islice(shuffled_batches, args.scale_count(4))))


@torch.enable_grad()
def benchmark_training(args: Namespace) -> None:
    """Compare training throughput. Timings are not interleaved, because anytell is measured over a complete run."""
    import joeynmt.model  # noqa: F401  (fail before training if JoeyNMT is not installed)

    with tempfile.TemporaryDirectory() as run_directory:
        anytell_seconds_per_token = [1 / rate for rate in measure_anytell_throughput(args, Path(run_directory))]
        run_joeynmt_steps = build_joeynmt_training_loop(args, Path(run_directory))
    joeynmt_seconds_per_token = []
    for _ in anytell_seconds_per_token:
        durations, token_counts = time_interleaved([run_joeynmt_steps], 1)
        joeynmt_seconds_per_token.append(durations[0][0] / token_counts[0])
    workload = f"Training {LAYER_COUNT}-{LAYER_COUNT}, hidden size {HIDDEN_SIZE}, target tokens"
    print_comparison_row(workload, "JoeyNMT", (anytell_seconds_per_token, joeynmt_seconds_per_token), (1, 1))

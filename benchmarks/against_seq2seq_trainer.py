"""Fine-tune t5-small on a catalog with anytell and with transformers' Seq2SeqTrainer, and score both on its test split.

    python benchmarks/against_seq2seq_trainer.py /usr/share/locale/de/LC_MESSAGES/postgres-15.mo OUTPUT_DIRECTORY

OUTPUT_DIRECTORY receives the split, as train.csv and test.csv, and anytell's model. With --steps, both trainers run
only that many steps, to compare their speed.
"""

import argparse
import csv
import random
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers
from eager_t5 import format_prompt, load_t5, translate_with_t5
from samples import T5_MODEL, TranslateFunction, format_bleu, translate_texts

import anytell
from anytell.inputs.corpora import read_pairs
from anytell.training.optimizers import has_native_bf16
from anytell.training.trainer import Trainer

TRAIN_PAIR_COUNT, TEST_PAIR_COUNT = 5006, 400

type Pairs = list[tuple[str, str]]


def write_pairs(path: Path, pairs: Pairs) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([("en", "de"), *pairs])


def train_with_anytell(_pairs: Pairs, directory: Path, steps: int | None) -> tuple[float, TranslateFunction]:
    """Return the target tokens per second of all steps but the first, and the trained translator."""
    totals, train_step = Counter[str](), Trainer._train_step

    def time_train_step(trainer: Trainer, *arguments: Any) -> list[tuple[str, float]]:
        start_time = time.perf_counter()
        metrics = train_step(trainer, *arguments)
        if trainer.progress.step > 1:
            totals.update(seconds=time.perf_counter() - start_time, tokens=dict(metrics)["tokens"])
        return metrics

    options: dict[str, Any] = {"data": directory / "train.csv", "init": T5_MODEL, "device": "cpu"}
    if steps:
        options |= {"steps": steps, "validations": 1, "anchor": 0}
    with patch.object(Trainer, "_train_step", time_train_step):
        model_directory = anytell.train("translate", output_directory=directory / f"model-{steps or 'full'}", **options)
    return totals["tokens"] / totals["seconds"], partial(translate_texts, anytell.load(model_directory))


def train_with_transformers(pairs: Pairs, _directory: Path, steps: int | None) -> tuple[float, TranslateFunction]:
    """Return the values of `train_with_anytell` for one epoch with batches of 32 and a learning rate of 1e-3."""
    tokenizer, model = load_t5()
    dataset = [
        tokenizer(format_prompt(source, "de"), text_target=target, max_length=128, truncation=True)
        for source, target in pairs
    ]
    start_times, token_counts = list[float](), list[int]()

    class TimedTrainer(transformers.Seq2SeqTrainer):
        def training_step(self, model: Any, inputs: dict[str, Any], *arguments: Any) -> Any:
            start_times.append(time.perf_counter())
            token_counts.append(int((inputs["labels"] >= 0).sum()))
            return super().training_step(model, inputs, *arguments)

    with tempfile.TemporaryDirectory() as trainer_directory:
        arguments = transformers.Seq2SeqTrainingArguments(
            trainer_directory,
            num_train_epochs=1,
            max_steps=steps or -1,
            per_device_train_batch_size=32,
            learning_rate=1e-3,
            bf16=has_native_bf16(torch.device("cpu")),
            use_cpu=True,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        collator = transformers.DataCollatorForSeq2Seq(tokenizer)
        TimedTrainer(model, arguments, train_dataset=dataset, data_collator=collator).train()
    rate = sum(token_counts[1:]) / (time.perf_counter() - start_times[1])
    return rate, partial(translate_with_t5, tokenizer, model)


TRAINERS = {"anytell": train_with_anytell, "Seq2SeqTrainer": train_with_transformers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("catalog", type=Path, help="English-German pairs, such as a PO or MO file")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--steps", type=int, help="optimizer steps of a speed comparison")
    parser.add_argument("--only", nargs="+", choices=TRAINERS, default=list(TRAINERS))
    args = parser.parse_args()
    pairs = list(dict(read_pairs(args.catalog, ("en", "de"))[0].pairs).items())
    random.Random(0).shuffle(pairs)
    test_pairs, train_pairs = pairs[:TEST_PAIR_COUNT], pairs[TEST_PAIR_COUNT:][:TRAIN_PAIR_COUNT]
    args.output_directory.mkdir(parents=True, exist_ok=True)
    write_pairs(args.output_directory / "train.csv", train_pairs)
    write_pairs(args.output_directory / "test.csv", test_pairs)
    sources, references = map(list, zip(*test_pairs, strict=True))
    for name in args.only:
        rate, translate = TRAINERS[name](train_pairs, args.output_directory, args.steps)
        quality = "" if args.steps else f"; {format_bleu([translate(sources)], references)}"
        print(f"{name}: {rate:.0f} target tokens per second{quality}", flush=True)


if __name__ == "__main__":
    main()

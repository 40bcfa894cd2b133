"""Compare a trained classifier on the int8 backend with the same network in eager fp32 PyTorch.

    python benchmarks/classifier.py MODEL TEST [--rows 3000] [--repeats 1]

MODEL is the directory of an `anytell train nli` run, including its checkpoints. TEST is a table of labeled rows, from
which a seeded sample is drawn. Both backends sort by length and use all cores. Run this on an idle machine.
"""

import argparse
import random
from functools import partial
from pathlib import Path
from statistics import fmean

from timing import TABLE_HEADER, print_comparison_row, time_interleaved

import anytell
from anytell.inputs.corpora.classification import normalize_label, read_examples
from anytell.training.run_directory import BEST_CHECKPOINT


def format_agreement(labels: list[str], references: list[str]) -> str:
    """Return the percentage of `labels` that equal their reference."""
    return f"{100 * fmean(label == reference for label, reference in zip(labels, references, strict=True)):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    if not (args.model / BEST_CHECKPOINT).exists():
        parser.error(f"the fp32 checkpoint {args.model / BEST_CHECKPOINT} does not exist")
    examples = read_examples(args.test)
    examples = random.Random(0).sample(examples, min(args.rows, len(examples)))
    texts = [example.texts for example in examples]
    models = [anytell.load(args.model, device=device, threads=args.threads) for device in ("cpu", "torch")]
    for model in models:
        model.classify(texts=texts[:4])
    durations, outputs = time_interleaved([partial(model.classify, texts=texts) for model in models], args.repeats)
    int8_labels, fp32_labels = (
        [normalize_label(prediction.label) for prediction in predictions] for predictions in outputs
    )
    references = [normalize_label(example.label) for example in examples]
    quality = (
        f"Accuracy {format_agreement(int8_labels, references)}, {format_agreement(fp32_labels, references)}; "
        f"{format_agreement(int8_labels, fp32_labels)}% agreement"
    )
    print(TABLE_HEADER)
    workload = f"Classify {len(texts)} rows"
    print_comparison_row(workload, "The same model, eager fp32", durations, (len(texts),) * 2, quality)


if __name__ == "__main__":
    main()

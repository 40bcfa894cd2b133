"""Measures the misalignment check: false reports on clean corpora, and detections after shifting or shuffling them.

python benchmarks/inputs/pair_checks.py parallel/*.tsv.xz
"""

import argparse
import random
from collections import Counter
from pathlib import Path

from anytell.inputs.corpora import read_pairs
from anytell.training.data.pair_checks import find_misalignment

CORRUPTIONS = {
    "clean": lambda targets: targets,
    "shifted by 1": lambda targets: [*targets[1:], ""],
    "shifted by 25": lambda targets: targets[-25:] + targets[:-25],
    "middle line missing": lambda targets: [*targets[: len(targets) // 2], *targets[len(targets) // 2 + 1 :], ""],
    "shuffled": lambda targets: random.Random(0).sample(targets, len(targets)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="correctly aligned corpus")
    parser.add_argument("--pairs", type=int, default=1200, help="pairs of each corrupted corpus")
    args = parser.parse_args()
    report_counts = Counter[str]()
    for path in args.files:
        all_pairs = read_pairs(path)[0].pairs
        for name, corrupt_targets in CORRUPTIONS.items():
            sources, targets = map(list, zip(*(all_pairs if name == "clean" else all_pairs[: args.pairs]), strict=True))
            misalignment = find_misalignment(list(zip(sources, corrupt_targets(targets), strict=True)))
            report_counts[name] += bool(misalignment)
            if bool(misalignment) == (name == "clean"):
                print(f"{path.name}, {name}: {misalignment or 'not reported'}", flush=True)
    for name in CORRUPTIONS:
        print(f"{name}: {report_counts[name]} of {len(args.files)} reported")


if __name__ == "__main__":
    main()

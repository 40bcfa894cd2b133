"""Time `anytell translate` on 1 MB and 10 MB of text, from a file and from standard input.

The larger input should take at most ten times as long. --identity replaces the network with the identity function,
which measures only input, sentence splitting, span protection and output.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SUBJECTS = ["A young woman", "The old farmer", "Dr. Lee", "A brown dog", "Our neighbour", "A boy in a red hat"]
VERBS = ["walks past", "looks at", "waits near", "runs towards", "sits behind", "takes a picture of"]
OBJECTS = ["the bridge", "a small boat", "the market", "two horses", "a blue car", "the school", "a wooden fence"]
ENDINGS = ["in the rain", "at noon", "with a friend", "every Sunday", "after work", "on a cold morning", "again"]

IDENTITY_PROGRAM = """
import sys
from types import SimpleNamespace
from anytell.apps import arguments, cli
from anytell.runtime.results import Result
from anytell.runtime.translation.text_pipeline import translate_texts

def translate(texts, to, *, source, glossary, beams):
    return translate_texts(texts, lambda sentences: [Result(text, to, 1.0) for text in sentences], to=to, source=source)

arguments.load_model = lambda args: SimpleNamespace(translation_languages=("de",), translate=translate)
sys.exit(cli.main())
"""
MODEL_PROGRAM = "import sys; from anytell.apps import cli; sys.exit(cli.main())"


def write_random_text(path: Path, min_bytes: int) -> int:
    """Write at least `min_bytes` of paragraphs and return the line count.

    Sentences rarely repeat, so caching does not favor the larger file.
    """
    rng = random.Random(0)
    byte_count = line_count = 0
    with path.open("w", encoding="utf-8") as file:
        while byte_count < min_bytes:
            clauses = [" ".join(map(rng.choice, (SUBJECTS, VERBS, OBJECTS, ENDINGS))) for _ in range(4)]
            suffixes = [" ".join(map(rng.choice, (["and"], VERBS, OBJECTS, ["and"], OBJECTS))) for _ in clauses]
            sentences = (f"{clause} {suffix}." for clause, suffix in zip(clauses, suffixes, strict=True))
            byte_count += file.write(" ".join(sentences) + "\n")
            line_count += 1
    return line_count


def measure_program(program: str, path: Path, expected_line_count: int, *, as_file: bool) -> tuple[float, float]:
    """Run `program` on `path`, and return its duration in seconds and its peak memory in MB."""
    command = [sys.executable, "-c", program, "translate", "--to", "de", *(["--file", str(path)] if as_file else [])]
    with path.open("rb") as source, tempfile.TemporaryFile() as output:
        start_time = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdin=source, stdout=output).pid, 0)
        seconds = time.perf_counter() - start_time
        output.seek(0)
        line_count = sum(1 for _ in output)
    if status or line_count != expected_line_count:
        sys.exit(
            f"anytell translate printed {line_count} lines with wait status {status}, "
            f"expected {expected_line_count} lines and status 0"
        )
    return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--identity", action="store_true", help="replace the network with the identity function")
    parser.add_argument("--quick", action="store_true", help="use inputs of 10 kB and 100 kB")
    parser.add_argument("--only", choices=("file", "stdin"), help="input mode to measure (default: both)")
    args = parser.parse_args()
    base_size = 10_000 if args.quick else 1_000_000
    program = IDENTITY_PROGRAM if args.identity else MODEL_PROGRAM
    input_modes = [args.only] if args.only else ["file", "stdin"]
    print("| Input | MB | Seconds | kB/s | Peak MB | Time relative to the smaller input |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        paths = {size: Path(directory, f"{size}.txt") for size in (base_size, 10 * base_size)}
        line_counts = {size: write_random_text(path, size) for size, path in paths.items()}
        for input_mode in input_modes:
            measurements = {
                size: measure_program(program, path, line_counts[size], as_file=input_mode == "file")
                for size, path in paths.items()
            }
            for size, (seconds, peak_megabytes) in measurements.items():
                rate, ratio = size / 1e3 / seconds, seconds / measurements[base_size][0]
                print(
                    f"| {input_mode} | {size / 1e6:g} | {seconds:.2f} | {rate:.0f} "
                    f"| {peak_megabytes:.0f} | {ratio:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()

"""Measure the CPU time and peak memory of reading and writing a book and a sheet, and check an app's update.

python -m benchmarks.inputs.localization book --size 300 --sentences sentences.en
python -m benchmarks.inputs.localization sheet --size 50000 --sentences sentences.en
python -m benchmarks.inputs.localization app --strings interface.tsv --to de,fr,es,zh,ru
"""

import argparse
import html
import itertools
import resource
import tempfile
import time
from pathlib import Path

import anytell
from anytell.inputs.documents import translate_document
from anytell.inputs.files import read_text
from tests.support.catalogs import APP_CATALOGS
from tests.support.office import build_epub, save_to_bytes

SENTENCES_PER_PARAGRAPH, PARAGRAPHS_PER_PAGE, COLUMN_COUNT = 5, 5, 10
MODEL_SAMPLE_CHARACTERS = 20_000
APP_FILES = {"res/values/strings.xml": "a.xml", "en.lproj/Localizable.strings": "a.strings", "locales/en.yml": "a.yml"}


def build_document(kind: str, size: int, sentences: list[str]) -> tuple[str, bytes]:
    """Return a book of `size` pages or a sheet of `size` cells, in which each text is distinct."""
    texts = (f"{sentence} ({index})" for index, sentence in enumerate(itertools.cycle(sentences)))
    if kind == "sheet":
        from openpyxl import Workbook

        workbook = Workbook(write_only=True)
        sheet = workbook.create_sheet()
        for row in itertools.batched(itertools.islice(texts, size), COLUMN_COUNT, strict=False):
            sheet.append(row)
        return "sheet.xlsx", save_to_bytes(workbook)

    def build_paragraph() -> str:
        first, *others = map(html.escape, itertools.islice(texts, SENTENCES_PER_PARAGRAPH))
        return f"<p><em>{first}</em> {' '.join(others)}</p>\n"

    return "book.epub", build_epub(
        *("".join(build_paragraph() for _ in range(PARAGRAPHS_PER_PAGE)) for _ in range(size))
    )


def measure_document(args: argparse.Namespace, model: anytell.Model) -> None:
    """Time the format with a fake translator, and the model on a sample of the texts unless --full is set."""
    name, data = build_document(args.kind, args.size, read_text(args.sentences).splitlines())
    texts: list[str] = []

    def translate_quickly(batch: list[str]) -> list[str]:
        texts.extend(batch)
        return [f"{text} x" for text in batch]

    start_time = time.process_time()
    translate_document(data, name, translate_quickly, to="de")
    format_seconds = time.process_time() - start_time
    lengths = list(itertools.accumulate(map(len, texts)))
    sample = (
        texts
        if args.full
        else [text for text, end in zip(texts, lengths, strict=True) if end <= MODEL_SAMPLE_CHARACTERS]
    )
    model.translate(texts[-1], "de", source="en")
    start_time = time.process_time()
    model.translate(sample, "de", source="en")
    model_seconds = (time.process_time() - start_time) * lengths[-1] / sum(map(len, sample))
    print(
        f"{name}, size {args.size}: format {format_seconds:.2f} s, model {model_seconds:.1f} s "
        f"({'measured' if args.full else 'extrapolated'}), format fraction "
        f"{format_seconds / (format_seconds + model_seconds):.1%}, "
        f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB"
    )


def check_app_update(args: argparse.Namespace, model: anytell.Model) -> None:
    """Localize an app in three formats, change three source strings and one translation, and update it."""
    rows = read_text(args.strings).splitlines()[1 : args.size + 1]
    strings = {f"key{index}": row.split("\t")[0] for index, row in enumerate(rows)}
    with tempfile.TemporaryDirectory() as directory:

        def localize_app() -> dict[Path, list[str]]:
            for name, catalog_name in APP_FILES.items():
                (path := Path(directory, name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_text(APP_CATALOGS[catalog_name](strings), "utf-8")
            start_time = time.process_time()
            result = anytell.localize(model, directory, args.to, update=True)
            print(
                f"{len(result.translated)} files, {len(result.errors)} errors, {time.process_time() - start_time:.1f} s"
            )
            return {path: read_text(path).splitlines() for path in result.translated}

        before = localize_app()
        edited_path = next(path for path in before if path.suffix == ".yml")
        before[edited_path][-1] = f"    key{len(strings) - 1}: Edited"
        edited_path.write_text("\n".join(before[edited_path]) + "\n", "utf-8")
        strings |= {"key1": "A red dog.", "key2": "Close the window.", "key3": "The house is big."}
        after = localize_app()
        counts = {sum(old != new for old, new in zip(before[path], after[path], strict=True)) for path in before}
        print(f"changed lines per file: {counts}; edit preserved: {after[edited_path][-1].endswith('Edited')}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=("book", "sheet", "app"))
    parser.add_argument("--size", type=int, default=30, help="number of pages, cells or strings")
    parser.add_argument("--sentences", type=Path, help="English sentences, one per line")
    parser.add_argument("--strings", type=Path, help="TSV file with a header and English strings in its first column")
    parser.add_argument("--to", default="de,fr", help="target languages of the app")
    parser.add_argument("--model", default="small")
    parser.add_argument("--full", action="store_true", help="run the model on the whole document")
    arguments = parser.parse_args()
    run_benchmark = check_app_update if arguments.kind == "app" else measure_document
    run_benchmark(arguments, anytell.load(arguments.model, threads=1))

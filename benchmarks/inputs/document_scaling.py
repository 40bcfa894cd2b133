"""Measure the CPU time of reading and writing each document format at two sizes, without a model.

python benchmarks/inputs/document_scaling.py [--count 500]
"""

import argparse
import io
import json
import time
import zipfile

from anytell.inputs.documents import translate_document


def build_docx(count: int) -> bytes:
    paragraph = "<w:p><w:r><w:t>The dog {} is</w:t></w:r><w:r><w:rPr><w:b/></w:rPr><w:t> red.</w:t></w:r></w:p>"
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        body = "".join(map(paragraph.format, range(count)))
        archive.writestr("word/document.xml", f'<w:document xmlns:w="w"><w:body>{body}</w:body></w:document>')
    return output.getvalue()


def build_documents(count: int) -> dict[str, bytes]:
    """Return a document with `count` distinct sentences for each file name."""

    def repeat_template(template: str) -> str:
        return "".join(template.replace("@", str(index)) for index in range(count))

    units = repeat_template('<trans-unit id="@"><source>The <g id="1">red</g> dog @ runs.</source></trans-unit>')
    texts = {
        "a.md": repeat_template("!!! note\n\n    The *red* dog @ [runs](a.html).\n\n"),
        "a.html": repeat_template("<p>The <b>red</b> dog @ <a href=a>runs</a>.\n"),
        "a.srt": repeat_template("@\n00:00:01,000 --> 00:00:02,000\nThe <i>red</i> dog @ runs.\n\n"),
        "a.po": repeat_template('#, c-format\nmsgid "The dog @ of %s runs."\nmsgstr ""\n\n'),
        "a.xlf": f"<xliff><file><body>{units}</body></file></xliff>",
        "a.json": json.dumps(
            [f"Dog {index} has {{n, plural, one {{# leg}} other {{# legs}}}}" for index in range(count)]
        ),
    }
    return {name: text.encode() for name, text in texts.items()} | {"a.docx": build_docx(count)}


def measure_cpu_seconds(name: str, data: bytes) -> float:
    start = time.process_time()
    translate_document(data, name, lambda texts: [f"Der {text}" for text in texts], to="de")
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="sentence count of the smaller documents")
    count = parser.parse_args().count
    for name, data in build_documents(1).items():  # imports each format
        measure_cpu_seconds(name, data)
    larger_documents = build_documents(10 * count)
    for name, data in build_documents(count).items():
        seconds, larger_seconds = (measure_cpu_seconds(name, document) for document in (data, larger_documents[name]))
        microseconds, ratio = 1e6 * seconds / count, larger_seconds / seconds
        print(f"{name:7} {microseconds:5.0f} µs per sentence; {ratio:4.1f}× the time at 10× the size")


if __name__ == "__main__":
    main()

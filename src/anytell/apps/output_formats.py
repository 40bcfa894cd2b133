"""Output formatting: text and JSONL records, streaming caption formats, and the low-confidence report."""

import base64
import html
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from PIL import Image, ImageOps

from anytell.apps.terminal import escape_control_characters
from anytell.errors import InputError
from anytell.inputs.files import is_url
from anytell.inputs.media import ImageProcessorConfig, MediaSource, read_media
from anytell.inputs.tables import format_csv_row
from anytell.runtime.results import LOW_CONFIDENCE_THRESHOLD, Result

MAX_REPORTED_NAMES = 5
# Low-confidence results that reach both this fraction and this count indicate out-of-domain input.
OUT_OF_DOMAIN_FRACTION = 1 / 3
OUT_OF_DOMAIN_MIN_COUNT = 3
THUMBNAIL_SIZE = 192  # pixels

# C1 controls, Unicode line separators and lone surrogates, which json.dumps(ensure_ascii=False) does not escape.
_JSONL_UNSAFE_CHARACTER = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_HTML_HEADER = """<!doctype html>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Captions</title>
<style>
body { display: grid; grid-template-columns: repeat(auto-fill, 12rem); gap: 1.5rem; font: 0.9rem system-ui, sans-serif }
figure, p { margin: 0 0 0.4rem; overflow-wrap: anywhere }
small { color: #555 }
</style>
"""


@dataclass(frozen=True)
class CaptionRecord:
    file: str
    results: list[Result]  # one per target language
    row: int | None = None  # row index, if `file` is a .npy file of embeddings
    results_by_style: Mapping[str, list[Result]] = field(default_factory=dict)  # all generated styles, for XMP

    @property
    def name(self) -> str:
        return self.file if self.row is None else f"{self.file}[{self.row}]"


class LowConfidenceReport:
    """Summarizes the results below `LOW_CONFIDENCE_THRESHOLD`, for standard error so that piped output is unchanged."""

    def __init__(self, item_noun: str) -> None:
        self.item_noun = item_noun
        self.total_count = 0
        self.low_confidence_count = 0
        self.names: list[str] = []

    def add_result(self, name: str, result: Result) -> None:
        self.total_count += 1
        if result.confidence < LOW_CONFIDENCE_THRESHOLD:
            self.low_confidence_count += 1
            if len(self.names) < MAX_REPORTED_NAMES:
                self.names.append(f"{name} ({result.confidence:.0%})")

    def print_summary(self, print_line: Callable[[str], None], hint: str = "") -> None:
        """Print one line that lists the low-confidence results, then `hint` if the input appears out of domain."""
        count = self.low_confidence_count
        if count:
            summary = "low confidence"
            if self.total_count > 1:
                summary += f" in {count} of {self.total_count} {self.item_noun}s"
            summary += f": {', '.join(self.names)}"
            if count > len(self.names):
                summary += f", and {count - len(self.names)} more"
            print_line(summary)
        if hint and count >= max(OUT_OF_DOMAIN_MIN_COUNT, OUT_OF_DOMAIN_FRACTION * self.total_count):
            print_line(hint)


class ThumbnailConfig(ImageProcessorConfig):
    """Pads an image to a square instead of cropping it."""

    def resize_image(self, image: Image.Image) -> Image.Image:
        return ImageOps.pad(image, (self.size, self.size), color=0 if image.mode == "CMYK" else "white")


def format_text_line(*fields: object) -> str:
    """Return `fields` as one tab-separated line, with control characters escaped."""
    return "\t".join(escape_control_characters(str(field)) for field in fields) + "\n"


def format_size(byte_count: int) -> str:
    return f"{byte_count / 1e6:,.0f} MB"


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Return `rows` as lines of left-aligned columns, without a final line terminator."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
    return "\n".join(map(escape_control_characters, lines))


def format_json_line(record: Mapping[str, object]) -> str:
    """Return `record` as one JSONL line that is encodable as UTF-8 and contains no Unicode line separator."""
    line = json.dumps(record, ensure_ascii=False)
    return _JSONL_UNSAFE_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", line) + "\n"


def serialize_result(result: Result) -> dict[str, object]:
    """Return the JSONL fields of a caption or translation."""
    return {"text": result.text, "lang": result.lang, "confidence": round(result.confidence, 4), "model": result.model}


def format_text(records: Iterable[CaptionRecord], *, show_names: bool, show_languages: bool) -> Iterator[str]:
    for record in records:
        for result in record.results:
            fields = [record.name] if show_names else []
            if show_languages:
                fields.append(result.lang)
            if fields:
                yield format_text_line(*fields, result.text)
            else:  # without other fields, the lines of recognized text need no escaping
                yield "".join(map(format_text_line, result.text.split("\n")))


def format_jsonl(records: Iterable[CaptionRecord]) -> Iterator[str]:
    for record in records:
        location: dict[str, object] = {"file": record.file}
        if record.row is not None:
            location["row"] = record.row
        for result in record.results:
            yield format_json_line(location | serialize_result(result))


def format_csv(records: Iterable[CaptionRecord]) -> Iterator[str]:
    for index, record in enumerate(records):
        if index == 0:
            yield format_csv_row("file", "text", "lang", "confidence")
        for result in record.results:
            row = format_csv_row(record.name, result.text, result.lang, str(round(result.confidence, 4)))
            yield escape_control_characters(row, keep_whitespace=True)


def format_coco(records: Iterable[CaptionRecord]) -> Iterator[str]:
    """Yield a JSON array in the COCO results format, or nothing if `records` is empty."""
    is_empty = True
    for record in records:
        image_id = parse_image_id(record.file) if record.row is None else record.row
        element = format_json_line({"image_id": image_id, "caption": record.results[0].text}).rstrip()
        yield f"[\n{element}" if is_empty else f",\n{element}"
        is_empty = False
    if not is_empty:
        yield "\n]\n"


def format_imagefolder(records: Iterable[CaptionRecord], dataset_directory: Path) -> Iterator[str]:
    """Yield the lines of a Hugging Face imagefolder `metadata.jsonl`, with paths relative to `dataset_directory`."""
    for record in records:
        file_name = Path(os.path.relpath(record.file, dataset_directory)).as_posix()
        yield format_json_line({"file_name": file_name, "text": record.results[0].text})


def format_html(records: Iterable[CaptionRecord]) -> Iterator[str]:
    """Yield a self-contained HTML page. Thumbnails are inlined because browsers cannot display HEIC or most videos."""
    for index, record in enumerate(records):
        if index == 0:
            yield _HTML_HEADER
        paragraphs = "".join(
            f'<p lang="{html.escape(result.lang)}">{html.escape(result.text)}</p>' for result in record.results
        )
        caption = f"<figcaption>{paragraphs}<small>{html.escape(record.file)}</small></figcaption>"
        yield f"<figure>{_render_thumbnail(record)}{caption}</figure>\n"


def format_vtt(cues: Iterable[tuple[float, float, str]]) -> Iterator[str]:
    """Yield a WebVTT file from (start, end, text) cues, merging contiguous cues that have the same text."""
    yield "WEBVTT\n"
    for (text, _), group in groupby(_add_merge_keys(cues), key=lambda cue: cue[2]):
        times = [time for start, end, _ in group for time in (start, end)]
        timing = f"{_format_timestamp(times[0])} --> {_format_timestamp(times[-1])}"
        yield f"\n{timing}\n{html.escape(' '.join(text.split()), quote=False)}\n"


def parse_image_id(file: str) -> int | str:
    """Return the numeric ID in a COCO or Flickr30k file name, or else the file name without its suffix."""
    stem = Path(re.split("[?#]", file)[0] if is_url(file) else file).stem
    match = re.fullmatch(r"(?:COCO_[a-z]+\d{4}_)?([0-9]+)", stem)
    return int(match[1]) if match else stem


def _add_merge_keys(cues: Iterable[tuple[float, float, str]]) -> Iterator[tuple[float, float, tuple[str, int]]]:
    """Pair each cue's text with an index that increments at each time gap, so no merge spans an omitted scene."""
    segment_index, previous_end = 0, None
    for start, end, text in cues:
        if start != previous_end:
            segment_index += 1
        previous_end = end
        yield start, end, (text, segment_index)


def encode_thumbnail(source: MediaSource, size: int) -> str:
    """Return a square JPEG thumbnail of an image, or of a video's middle frame, as a `data:` URL."""
    buffer = io.BytesIO()
    Image.fromarray(read_media(source, ThumbnailConfig(size), frame_count=1)[0]).save(buffer, "JPEG", quality=70)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _render_thumbnail(record: CaptionRecord) -> str:
    """Return an <img> element with an inline JPEG thumbnail of `record.file`."""
    try:
        data_url = encode_thumbnail(record.file, THUMBNAIL_SIZE)
    except InputError:  # the file became unreadable after captioning; keep the caption without a thumbnail
        return ""
    alt_text = html.escape(record.results[0].text)
    return f'<img src="{data_url}" width="{THUMBNAIL_SIZE}" height="{THUMBNAIL_SIZE}" alt="{alt_text}">'


def _format_timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"

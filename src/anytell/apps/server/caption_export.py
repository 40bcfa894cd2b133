"""Export of the captions that a user has reviewed on the page, as CSV or as a ZIP archive of sidecar files."""

import asyncio
import io
import zipfile
from pathlib import PurePosixPath

from starlette.requests import Request
from starlette.responses import Response

from anytell.apps.server import schemas
from anytell.errors import InputError
from anytell.inputs.tables import format_csv_row


async def handle_export_captions(fields: schemas.ExportFields, _: Request) -> Response:
    """Format captions as CSV, or as a ZIP archive with one text file per image."""
    build_file = _build_csv if fields.format == "csv" else _build_sidecar_archive
    return Response(await asyncio.to_thread(build_file, fields.captions), media_type="application/octet-stream")


def _build_csv(captions: list[schemas.ExportedCaption]) -> bytes:
    """Return the columns of `anytell caption --format csv`, with a BOM so that Excel reads UTF-8."""
    rows = [
        format_csv_row(item.file, item.text, item.lang, "" if item.confidence is None else f"{item.confidence:.4g}")
        for item in captions
    ]
    return "".join([format_csv_row("file", "text", "lang", "confidence"), *rows]).encode("utf-8-sig")


def _build_sidecar_archive(captions: list[schemas.ExportedCaption]) -> bytes:
    """Return an archive that mirrors the image paths. With several languages, each has its own top-level directory."""
    has_several_languages = len({item.lang for item in captions}) > 1
    image_by_sidecar: dict[str, str] = {}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for item in captions:
            image_path = f"{item.lang}/{item.file}" if has_several_languages else item.file
            parts = [part for part in image_path.replace("\\", "/").replace(":", "_").split("/") if part.strip(". ")]
            sidecar = str(PurePosixPath(*parts or ["image"]).with_suffix(".txt"))
            if other_image := image_by_sidecar.get(sidecar.casefold()):
                raise InputError(f"{other_image} and {item.file} would share {sidecar}; remove one, or download CSV")
            image_by_sidecar[sidecar.casefold()] = item.file
            archive.writestr(sidecar, item.text)
    return buffer.getvalue()

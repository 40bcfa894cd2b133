"""Request handlers for LibreTranslate's API: text, HTML and document translation, and language detection."""

import asyncio
import re
from pathlib import PureWindowsPath
from statistics import fmean
from typing import Any

from starlette.datastructures import UploadFile
from starlette.requests import Request

from anytell.apps.server import schemas
from anytell.apps.server.downloads import DownloadStore
from anytell.apps.server.language_codes import to_api_code
from anytell.apps.server.progress import ProgressTracker
from anytell.apps.server.scheduler import TranslationOptions, TranslationScheduler
from anytell.errors import InputError
from anytell.inputs.documents import SUFFIXES
from anytell.inputs.files import decode_text
from anytell.inputs.language_detection import detect_languages
from anytell.inputs.tables import TABLE_SUFFIXES, parse_table
from anytell.localization.segments import TranslatedDocument
from anytell.runtime.results import Result

MAX_REPORTED_SEGMENTS = 200


class TranslationHandlers:
    def __init__(self, scheduler: TranslationScheduler, progress: ProgressTracker) -> None:
        self.scheduler, self.progress = scheduler, progress
        self.downloads = DownloadStore()

    async def handle_detect(self, fields: schemas.DetectFields, _: Request) -> list[schemas.Detection]:
        """Rank the candidate languages of a text by probability. A list of texts gets one combined ranking."""
        return _rank_languages(fields.texts)

    async def handle_translate(self, fields: schemas.TranslateFields, _: Request) -> schemas.TranslateResponse:
        """Translate plain text or HTML, preserving layout, numbers, URLs and tags."""
        source_texts = fields.texts
        if fields.format == "html":
            options = self._resolve_options(fields)
            documents = await self._translate_html(source_texts, options)
            results = [
                Result(document.data.decode("utf-8-sig"), options.target, _compute_confidence(document))
                for document in documents
            ]
            source_texts = [segment.source for document in documents for segment in document.segments]
        else:
            alternative_count = fields.alternatives
            if beams := self.scheduler.settings.beams:  # each alternative requires one additional beam
                alternative_count = min(alternative_count, beams - 1)
            options = self._resolve_options(fields, max(alternative_count, 0))
            results = await self.scheduler.translate_texts(source_texts, options)
        response_values: dict[str, list[Any]] = {"translatedText": [result.text for result in results]}
        if options.source is None:
            response_values["detectedLanguage"] = _rank_languages(source_texts)[:1] * len(results)
        if fields.alternatives > 0:
            response_values["alternatives"] = [
                list(dict.fromkeys([result.text, *result.alternatives]))[1:] for result in results
            ]
        if fields.with_confidence:
            response_values["confidence"] = [result.confidence for result in results]
        is_single_text = isinstance(fields.q, str)
        return schemas.TranslateResponse(
            **{key: values[0] if is_single_text else values for key, values in response_values.items()}
        )

    async def _translate_html(self, texts: list[str], options: TranslationOptions) -> list[TranslatedDocument]:
        tasks = [  # the BOM overrides <meta charset>
            asyncio.create_task(self.scheduler.translate_document(text.encode("utf-8-sig"), "q.html", options))
            for text in texts
        ]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def handle_translate_file(
        self, fields: schemas.TranslateFileFields, request: Request
    ) -> schemas.TranslateFileResponse:
        """Translate a document, preserving its format. The URL in the response expires after ten minutes."""
        options, path = self._resolve_options(fields), _get_upload_path(fields.file)
        if path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{path.name}: file format not supported; expected one of {', '.join(sorted(SUFFIXES))}")
        if path.suffix.lower() in TABLE_SUFFIXES and not fields.columns:
            raise InputError("Invalid request: missing columns parameter, which is required for a CSV or TSV file")
        self.downloads.check_capacity()
        with self.progress.track_document(fields.progress_id) as record_fraction:
            document = await self.scheduler.translate_document(
                await fields.file.read(),
                path.name,
                options,
                columns=fields.columns,
                encoding=fields.encoding or None,
                on_progress=record_fraction,
            )
        url_segment = self.downloads.add_file(f"{path.stem}_{to_api_code(options.target)}{path.suffix}", document.data)
        response = schemas.TranslateFileResponse(translatedFileUrl=f"{request.base_url}download_file/{url_segment}")
        if fields.with_confidence:
            segments = document.low_confidence_segments
            response.confidence, response.passages = _compute_confidence(document), len(document.segments)
            response.doubtfulPassages = len(segments)
            response.lowConfidenceSegments = [
                schemas.Segment.model_validate(segment, from_attributes=True)
                for segment in segments[:MAX_REPORTED_SEGMENTS]
            ]
        return response

    async def handle_table_columns(self, fields: schemas.TableFields, _: Request) -> list[str]:
        """List the column names of a CSV or TSV file."""
        data, name = await fields.file.read(), _get_upload_path(fields.file).name
        return await asyncio.to_thread(_read_column_names, data, name, fields.encoding or None)

    def _resolve_options(self, fields: schemas.DirectionFields, alternatives: int = 0) -> TranslationOptions:
        source, target = self.scheduler.directions.resolve_fields(fields)
        return TranslationOptions(source, target, alternatives, tuple(fields.glossary.items()))


def _get_upload_path(file: UploadFile) -> PureWindowsPath:
    """Return the client's file name without control characters. PureWindowsPath accepts both kinds of separator."""
    return PureWindowsPath(re.sub(r"[\x00-\x1f\x7f]", "", file.filename or "")[-200:])


def _read_column_names(data: bytes, name: str, encoding: str | None) -> list[str]:
    """Return the nonempty cells of the header candidate that has the most of them."""
    table = parse_table(decode_text(data, name, encoding), name)
    candidates = (
        [cell.strip() for cell in table.rows[row_index] if cell.strip()]
        for row_index, _ in table.iter_header_candidates()
    )
    if not (column_names := max(candidates, key=len, default=[])):
        raise InputError(f"{name} has no header row")
    return column_names[: schemas.MAX_LABELS]


def _compute_confidence(document: TranslatedDocument) -> float:
    return fmean(segment.confidence for segment in document.segments) if document.segments else 1.0


def _rank_languages(texts: list[str]) -> list[schemas.Detection]:
    """Return the detected languages of `texts` in descending probability, or English with confidence 0.

    Runs on the event loop: the detector reads a bounded sample, which is faster than dispatching to a thread.
    """
    detections = [
        schemas.Detection(confidence=round(100 * probability, 1), language=to_api_code(code))
        for code, probability in detect_languages("\n".join(texts))
    ]
    detections = [detection for detection in detections if detection.confidence > 0]
    return detections or [schemas.Detection(confidence=0, language="en")]

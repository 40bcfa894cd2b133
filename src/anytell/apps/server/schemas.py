"""Pydantic models of the requests and responses, used for validation and for the OpenAPI description."""

import csv
import io
from typing import Annotated, Any, ClassVar, Literal, Self

import webencodings
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Json,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import from_json
from starlette.datastructures import UploadFile

MAX_TEXTS = 1000
MAX_FILES = 16
MAX_LABELS = 256
MAX_ALTERNATIVES = 10


def _ensure_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _split_comma_list(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _split_csv_row(value: Any) -> Any:
    """Split a string at commas, except inside double quotes."""
    if not isinstance(value, str):
        return value
    try:
        rows = list(csv.reader(io.StringIO(value, newline=""), skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(str(error)) from None
    return [cell.strip() for row in rows for cell in row if cell.strip()]


def _parse_json_string(value: Any) -> Any:
    return from_json(value) if isinstance(value, str) else value


def _resolve_encoding(label: str) -> str:
    """Return the Python codec name for a WHATWG encoding `label`.

    Other Python codecs are rejected, because some are slow or do not decode to text.
    """
    encoding = webencodings.lookup(label) if label.isascii() else None
    if not encoding or encoding.name in ("replacement", "x-user-defined"):
        raise ValueError(f"expected a WHATWG encoding label such as cp1252, got {label[:40]!r}")
    return encoding.codec_info.name


LanguageCode = Annotated[str, Field(min_length=1, max_length=35)]
Upload = Annotated[UploadFile, WithJsonSchema({"type": "string", "format": "binary"})]
Uploads = Annotated[
    list[Upload], Field(description=f"Up to {MAX_FILES} images or videos"), BeforeValidator(_ensure_list)
]
Texts = Annotated[
    str | list[str],
    Field(description=f"A text, or a list of up to {MAX_TEXTS} texts", examples=["A dog runs on the beach."]),
]
Encoding = Annotated[str, AfterValidator(_resolve_encoding), Field(description="Encoding of a non-Unicode text file")]
Confidence = Annotated[float, Field(description="Confidence in [0, 1]")]


class RequestFields(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    upload_limit_setting: ClassVar[str | None] = None  # the Settings field that limits a multipart body

    api_key: str = Field("", description="API key, if required. `Authorization: Bearer KEY` is also accepted.")

    @property
    def texts(self) -> list[str]:
        return _ensure_list(getattr(self, "q", []))

    @property
    def files(self) -> list[UploadFile]:
        return _ensure_list(getattr(self, "file", []))


class DetectFields(RequestFields):
    q: Texts


class DirectionFields(RequestFields):
    source: LanguageCode = Field(description="Source language code, or `auto`", examples=["en"])
    target: LanguageCode = Field(description="Target language code", examples=["de"])
    with_confidence: bool = Field(False, description="Include the confidence (an extension of LibreTranslate's API)")
    glossary: Annotated[dict[str, str], BeforeValidator(_parse_json_string)] = Field(
        default={}, description="Terms and their required translations; in a form, as a JSON string"
    )


class TranslateFields(DirectionFields):
    q: Texts
    format: Annotated[Literal["text", "html"], BeforeValidator(lambda value: str(value).lower())] = "text"
    alternatives: int = Field(0, description=f"Number of alternative translations, at most {MAX_ALTERNATIVES}")


class TranslateFileFields(DirectionFields):
    upload_limit_setting = "max_document_mb"
    file: Upload
    columns: Annotated[list[str], Field(max_length=MAX_LABELS), BeforeValidator(_split_csv_row)] = Field(
        default=[], description="Columns of a table to translate, by header or 1-based number; repeated, or a CSV row"
    )
    encoding: Encoding = ""
    progress_id: str = Field("", max_length=64, description="A random ID under which `/progress` reports this request")


class TableFields(RequestFields):
    upload_limit_setting = "max_document_mb"
    file: Upload
    encoding: Encoding = ""


class CaptionFields(RequestFields):
    upload_limit_setting = "max_upload_mb"
    file: Uploads
    target: Annotated[list[LanguageCode], BeforeValidator(_split_comma_list)] = Field(
        default=[],
        validation_alias=AliasChoices("target", "to"),
        description="Target language codes, repeated or comma-separated. The default is English.",
    )
    style: Literal["short", "long", "tags", "ocr"] | None = Field(None, description="The default is `short`")
    question: str | None = Field(None, description="A question to answer about each file, instead of a `style`")
    with_preview: bool = Field(False, description="Include a JPEG thumbnail in the first record of each file")


class ExportedCaption(BaseModel):
    file: str = Field(max_length=4096)
    text: str
    lang: LanguageCode
    confidence: float | None = None  # None for a caption that the user has edited


class ExportFields(RequestFields):
    upload_limit_setting = "max_document_mb"
    format: Literal["csv", "sidecars"]
    captions: Json[list[ExportedCaption]]


class EmbedFields(RequestFields):
    upload_limit_setting = "max_upload_mb"
    q: Texts = []
    file: Uploads = []

    @model_validator(mode="after")
    def _validate_input_type(self) -> Self:
        if bool(self.texts) == bool(self.files):
            raise ValueError(f"expected either q or file, got {'both' if self.texts else 'neither'}")
        return self


class ClassifyFields(EmbedFields):
    labels: Annotated[list[str], Field(min_length=2), BeforeValidator(_split_comma_list)] = Field(
        description=f"Up to {MAX_LABELS} candidate labels, as a list or a comma-separated string",
        examples=[["animals", "sport", "food"]],
    )


class ErrorResponse(BaseModel):
    error: str


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Language(BaseModel):
    code: str
    name: str


class SourceLanguage(Language):
    targets: list[str]


class Capabilities(BaseModel):
    model: str
    keyRequired: bool
    captionLanguages: list[Language]
    captionStyles: list[str]
    rightToLeftLanguages: list[str]
    documentSuffixes: list[str]
    binaryDocumentSuffixes: list[str]
    mediaSuffixes: list[str]
    doubtful: float = Field(description="Low-confidence threshold; results below it should be reviewed")
    maxChars: int
    maxUploadBytes: int
    maxDocumentBytes: int


class FrontendSettings(BaseModel):
    charLimit: int
    frontendTimeout: int = Field(description="Suggested delay between a keystroke and a request, in milliseconds")
    apiKeys: bool
    keyRequired: bool
    suggestions: bool = False
    filesTranslation: bool = True
    supportedFilesFormat: list[str]
    language: dict[str, Language] = Field(description="The default `source` and `target`")


class Progress(BaseModel):
    downloadedBytes: int = Field(description="Summed over the translators that are being downloaded")
    totalDownloadBytes: int
    documents: dict[str, float] = Field(description="Completed fraction by `progress_id`")


class Detection(BaseModel):
    confidence: float = Field(description="Probability in percent, in [0, 100]")
    language: str


class TranslateResponse(BaseModel):
    """If `q` is a list, each value is a list with one entry per text."""

    translatedText: str | list[str]
    detectedLanguage: Detection | list[Detection] | None = None
    alternatives: list[str] | list[list[str]] | None = None
    confidence: Confidence | list[Confidence] | None = None


class Segment(BaseModel):
    location: str
    source: str
    translation: str
    confidence: Confidence


class TranslateFileResponse(BaseModel):
    translatedFileUrl: str
    confidence: Confidence | None = None
    passages: int | None = None
    doubtfulPassages: int | None = None
    lowConfidenceSegments: list[Segment] | None = None


class Caption(BaseModel):
    file: str
    text: str
    lang: str
    confidence: Confidence
    preview: str | None = Field(default=None, description="A `data:` URL")


class FileError(ErrorResponse):
    file: str


class CaptionResponse(BaseModel):
    results: list[Caption | FileError] = Field(description="One record per file and language, or one per invalid file")


class EmbedResponse(BaseModel):
    embeddings: list[list[float]] = Field(description="One L2-normalized embedding per text or file")


class Prediction(BaseModel):
    file: str | None = None
    label: str
    confidence: Confidence


class ClassifyResponse(BaseModel):
    results: list[Prediction]

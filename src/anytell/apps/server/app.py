"""The FastAPI application and its routes."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from pydantic import TypeAdapter
from starlette.exceptions import HTTPException

from anytell import __version__
from anytell.apps.server import schemas
from anytell.apps.server.capabilities import CapabilityHandlers, get_public_model_name, rename_description
from anytell.apps.server.caption_export import handle_export_captions
from anytell.apps.server.directions import Directions
from anytell.apps.server.image_handlers import ImageHandlers
from anytell.apps.server.metrics import Metrics
from anytell.apps.server.middleware import SecurityMiddleware, build_error_response
from anytell.apps.server.progress import ProgressTracker
from anytell.apps.server.request_parsing import FORM, JSON, MULTIPART, RequestParser
from anytell.apps.server.scheduler import TranslationScheduler
from anytell.apps.server.settings import Settings
from anytell.apps.server.translation_handlers import TranslationHandlers
from anytell.errors import UsageError

if TYPE_CHECKING:
    from anytell.runtime.model import Model

PAGE_DIRECTORY = Path(__file__).with_name("page")
PAGE_PATHS = ("/", "/text", "/images", "/documents")
CLIENT_ERRORS: dict[int | str, dict[str, Any]] = {"4XX": {"model": schemas.ErrorResponse}}
ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": schemas.ErrorResponse, "description": description}
    for status, description in {
        400: "Missing or invalid field, unsupported language, unreadable file, or missing API key",
        403: "Invalid API key, or a Host or Origin header that is not allowed",
        408: "Timed out reading the request body",
        413: "A size or length limit is exceeded",
        429: "The queue is full; see `Retry-After`",
        503: "The model is unavailable for this task",
    }.items()
}


def create_app(model: Model, settings: Settings, progress: ProgressTracker) -> FastAPI:
    """Create the application. `progress` must receive the download progress of `model`."""
    app = FastAPIOffline(
        title="anytell",
        version=__version__,
        summary="Captioning, translation, embeddings and classification. Compatible with LibreTranslate clients.",
        redoc_url=None,
        favicon_url="page/icon.svg",
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"tracing": False, "metrics": False, "logs": False},  # would record query strings and error messages
        exception_handlers=dict.fromkeys(
            [HTTPException, RequestValidationError, UsageError], partial(_handle_exception, model)
        ),
    )
    request_parser = RequestParser(settings)
    metrics, directions = Metrics(lambda: request_parser.queue_length), Directions(model, progress)
    translation_handlers = TranslationHandlers(TranslationScheduler(model, settings, directions, metrics), progress)
    image_handlers = ImageHandlers(model, settings, directions, metrics)
    capability_handlers = CapabilityHandlers(model, settings, directions)
    for route_name, handler in (
        ("translate", translation_handlers.handle_translate),
        ("translate_file", translation_handlers.handle_translate_file),
        ("detect", translation_handlers.handle_detect),
        ("caption", image_handlers.handle_caption),
        ("embed", image_handlers.handle_embed),
        ("classify", image_handlers.handle_classify),
    ):
        _add_post_route(app, request_parser, route_name, handler)
    # Only the page uses these two.
    _add_post_route(app, request_parser, "table_columns", translation_handlers.handle_table_columns, is_public=False)
    _add_post_route(app, request_parser, "export_captions", handle_export_captions, is_public=False)
    app.get("/languages", name="languages")(directions.list_languages)
    app.get("/download_sizes", name="download_sizes", responses=CLIENT_ERRORS)(directions.get_download_sizes)
    app.get("/abilities", name="abilities")(capability_handlers.get_capabilities)
    app.get("/frontend/settings", name="frontend_settings")(capability_handlers.get_frontend_settings)

    @app.get("/download_file/{name}", response_class=Response, responses=CLIENT_ERRORS)
    async def download_file(name: str) -> Response:
        """Download a document that `/translate_file` has translated."""
        return translation_handlers.downloads.build_response(name)

    @app.get("/progress", name="progress", responses=CLIENT_ERRORS)
    async def get_progress(progress_id: Annotated[list[str], Query(default_factory=list)]) -> schemas.Progress:
        """Report the progress of translator downloads, and of the documents that were sent with a `progress_id`."""
        downloads, fractions = list(progress.downloads.values()), progress.document_fractions
        return schemas.Progress(
            downloadedBytes=sum(download.completed_bytes for download in downloads),
            totalDownloadBytes=sum(download.total_bytes for download in downloads),
            documents={key: fractions[key] for key in progress_id if key in fractions},
        )

    @app.get("/metrics", include_in_schema=False)
    async def get_metrics(request: Request) -> Response:
        request_parser.check_api_key(request)
        return metrics.build_response()

    @app.get("/spec", include_in_schema=False)
    async def get_libretranslate_description() -> dict[str, Any]:
        return rename_description(app.openapi())

    @app.post("/suggest", include_in_schema=False)
    async def reject_suggestion() -> None:
        raise HTTPException(403, "Suggestions are disabled on this server.")

    @app.get("/health", name="health")
    async def get_health() -> schemas.Health:
        """Liveness check. Succeeds even when the queue is full."""
        return schemas.Health()

    async def get_index_page() -> Response:
        return FileResponse(PAGE_DIRECTORY / "index.html")

    for path in PAGE_PATHS:
        app.get(path, include_in_schema=False)(get_index_page)
    app.mount("/page", StaticFiles(directory=PAGE_DIRECTORY))
    app.add_middleware(SecurityMiddleware, settings=settings, metrics=metrics)
    if settings.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization"],
            expose_headers=["Retry-After", "Content-Disposition"],
        )
    return app


async def _handle_exception(model: Model, _: Request, error: Exception) -> Response:
    if isinstance(error, UsageError):
        error = UsageError(str(error).replace(model.name, get_public_model_name(model)))
    elif isinstance(error, RequestValidationError):
        error = UsageError(f"Invalid request: {error.errors()[0]['msg']}")
    return build_error_response(error)


def _add_post_route(
    app: FastAPI,
    request_parser: RequestParser,
    name: str,
    handler: Callable[[Any, Request], Awaitable[Any]],
    *,
    is_public: bool = True,
) -> None:
    """Register `handler` as POST /`name`, with the request and response schemas from its annotations.

    `request_parser` parses the body, because FastAPI accepts only one content type per route.
    """
    type_hints = get_type_hints(handler)
    request_schema, response_schema = type_hints["fields"], type_hints["return"]
    response_adapter = None if response_schema is Response else TypeAdapter(response_schema)

    async def handle_request(request: Request) -> Response:
        async with request_parser.admit_request(request, request_schema) as fields:
            result = await handler(fields, request)
        if not response_adapter:
            return result
        return Response(response_adapter.dump_json(result, exclude_none=True), media_type=JSON)

    app.post(
        f"/{name}",
        name=name,
        description=inspect.getdoc(handler),
        include_in_schema=is_public,
        response_model=response_schema if response_adapter else None,
        responses=ERROR_RESPONSES,
        openapi_extra={"requestBody": {"required": True, "content": _describe_request_bodies(request_schema)}},
    )(handle_request)


def _describe_request_bodies(schema: type[schemas.RequestFields]) -> dict[str, Any]:
    """Return the OpenAPI request body for each content type. Only a multipart form has the `file` field."""
    full_schema = schema.model_json_schema()
    text_properties = {name: value for name, value in full_schema["properties"].items() if name != "file"}
    text_schema = full_schema | {"properties": text_properties}
    text_content_types = [JSON, FORM] if "q" in schema.model_fields else []
    bodies = {content_type: {"schema": text_schema} for content_type in text_content_types}
    return bodies | {MULTIPART: {"schema": full_schema}}

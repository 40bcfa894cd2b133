"""Request parsing, authentication, validation and admission control."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any
from urllib.parse import parse_qsl

from pydantic import ValidationError
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message

from anytell.apps.server.schemas import MAX_ALTERNATIVES, MAX_FILES, MAX_LABELS, MAX_TEXTS, RequestFields
from anytell.apps.server.settings import MB, Settings
from anytell.errors import InputError, LimitError

JSON, FORM, MULTIPART = "application/json", "application/x-www-form-urlencoded", "multipart/form-data"
MAX_FIELDS = 2 * MAX_TEXTS + MAX_LABELS
TEXT_BODY_TIMEOUT_SECONDS = 30
UPLOAD_BODY_TIMEOUT_SECONDS = 600
STALL_TIMEOUT_SECONDS = 30  # between two chunks of a body
MAX_BUFFERED_BODIES = 8  # limit on the total size of in-flight bodies, as a multiple of the maximum body size


def make_overload_error() -> HTTPException:
    return HTTPException(429, "The server is at capacity; retry after 1 second", {"Retry-After": "1"})


class RequestParser:
    """Parses requests, and enforces the API keys and the limits on request size, buffered bytes and queue length."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.key_digests = {_hash_api_key(key.strip()) for key in settings.api_keys}
        self.max_text_body_bytes = 12 * settings.max_chars + 65536  # an escaped character takes up to 12 bytes
        max_body_bytes = max(self.max_text_body_bytes, settings.max_upload_mb * MB, settings.max_document_mb * MB)
        self.available_bytes = MAX_BUFFERED_BODIES * max_body_bytes
        self.queue_length = 0

    @asynccontextmanager
    async def admit_request[F: RequestFields](self, request: Request, schema: type[F]) -> AsyncIterator[F]:
        """Yield the validated fields of `request`, holding its queue slots until the block exits.

        The block is cancelled if the client disconnects.
        Slots are reserved only after the body is read and authenticated, so stalled clients cannot fill the queue.
        """
        self._check_queue_capacity(1)
        async with AsyncExitStack() as exit_stack:
            values = await self._read_values(request, schema, exit_stack)
            self.check_api_key(request, values.get("api_key"))
            fields = _validate_fields(schema, values)
            self._check_size_limits(fields)
            slot_count = min(max(len(fields.files), 1), self.settings.max_queue)
            self._check_queue_capacity(slot_count)
            self.queue_length += slot_count
            try:
                async with _cancel_on_disconnect(request):
                    yield fields
            finally:
                self.queue_length -= slot_count

    async def _read_values(
        self, request: Request, schema: type[RequestFields], exit_stack: AsyncExitStack
    ) -> dict[str, Any]:
        """Return the merged values of the query string and the body. Empty values are dropped, as in LibreTranslate."""
        content_type = request.headers.get("content-type", FORM).partition(";")[0].strip().lower()
        max_bytes, timeout = self.max_text_body_bytes, TEXT_BODY_TIMEOUT_SECONDS
        if content_type == MULTIPART and schema.upload_limit_setting:
            max_bytes, timeout = getattr(self.settings, schema.upload_limit_setting) * MB, UPLOAD_BODY_TIMEOUT_SECONDS
        request = self._limit_body_size(request, max_bytes, exit_stack)
        try:
            async with asyncio.timeout(timeout):
                if content_type == MULTIPART:  # closing the form deletes its temporary files
                    form = request.form(max_files=MAX_FIELDS, max_fields=MAX_FIELDS, max_part_size=max_bytes)
                    body_values = _group_form_fields((await exit_stack.enter_async_context(form)).multi_items())
                else:
                    body_values = _parse_body(content_type, await request.body())
        except TimeoutError:
            raise HTTPException(408, "Timed out reading the request body") from None
        values = _parse_body(FORM, request.scope["query_string"]) | body_values
        return {name: value for name, value in values.items() if value not in (None, "", [])}

    def _limit_body_size(self, request: Request, max_bytes: int, exit_stack: AsyncExitStack) -> Request:
        """Wrap `request` so that its body counts against both `max_bytes` and the server-wide `available_bytes`."""
        received_bytes = 0

        def check_body_size(size: int) -> None:
            if size > max_bytes:
                raise LimitError(f"The request body exceeds this server's limit of {max_bytes / MB:.3g} MB")

        async def receive_message() -> Message:
            nonlocal received_bytes
            async with asyncio.timeout(STALL_TIMEOUT_SECONDS):
                message = await request.receive()
            chunk_size = len(message.get("body", b""))
            check_body_size(received_bytes + chunk_size)
            if chunk_size > self.available_bytes:
                raise make_overload_error()
            received_bytes += chunk_size
            self.available_bytes -= chunk_size
            return message

        @exit_stack.callback
        def release_bytes() -> None:
            self.available_bytes += received_bytes

        check_body_size(int(request.headers.get("content-length", 0)))
        return Request(request.scope, receive_message)

    def _check_queue_capacity(self, slot_count: int) -> None:
        if self.queue_length + slot_count > self.settings.max_queue:
            raise make_overload_error()

    def check_api_key(self, request: Request, api_key: object = None) -> None:
        """Authenticate with the `api_key` field, or else with the request's bearer token."""
        if not self.key_digests:
            return
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if not api_key and scheme.lower() == "bearer":
            api_key = token.strip()
        if not api_key:
            raise InputError("Please contact the server operator to get an API key")  # clients match this text
        if _hash_api_key(str(api_key).strip()) not in self.key_digests:
            raise HTTPException(403, "Invalid API key")

    def _check_size_limits(self, fields: RequestFields) -> None:
        labels, glossary = getattr(fields, "labels", []), getattr(fields, "glossary", {})
        for count, limit, unit in (
            (sum(map(len, fields.texts + labels)), self.settings.max_chars, "characters"),
            (sum(map(len, [*glossary, *glossary.values()])), self.settings.max_chars, "glossary characters"),
            (len(labels), MAX_LABELS, "labels"),
            (getattr(fields, "alternatives", 0), MAX_ALTERNATIVES, "alternatives"),
            (len(fields.texts), MAX_TEXTS, "texts"),
            (len(fields.files), MAX_FILES, "files"),
        ):
            if count > limit:
                raise LimitError(f"The request has {count:,} {unit}; this server's limit is {limit:,}")


@asynccontextmanager
async def _cancel_on_disconnect(request: Request) -> AsyncIterator[None]:
    """Cancel the block and raise ClientDisconnect when the connection closes. The body must have been read."""

    async def wait_for_disconnect() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        cancel_scope.reschedule(0)

    try:
        async with asyncio.timeout(None) as cancel_scope:
            watcher = asyncio.create_task(wait_for_disconnect())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if cancel_scope.expired():
            raise ClientDisconnect from None
        raise


def _hash_api_key(api_key: str) -> bytes:
    """Return the SHA-256 digest of `api_key`. Comparing digests instead of keys prevents timing attacks."""
    return hashlib.sha256(api_key.encode(errors="surrogateescape")).digest()


def _parse_body(content_type: str, body: bytes) -> dict[str, Any]:
    """Parse a JSON object or a URL-encoded form."""
    if not body:
        return {}
    if content_type not in (JSON, FORM):
        raise InputError(f"Invalid request: expected Content-Type {JSON}, {FORM} or {MULTIPART}, got {content_type!r}")
    try:
        text = body.decode("utf-8-sig")
        if content_type == FORM:  # Starlette's parser would decode the raw UTF-8 of `curl -d q=Grüße` as Latin-1
            pairs = parse_qsl(text, keep_blank_values=True, errors="strict", max_num_fields=MAX_FIELDS)
            return _group_form_fields(pairs)
        values = from_json(text)
    except UnicodeDecodeError:
        raise InputError("Invalid request: the body or query string is not valid UTF-8") from None
    except ValueError as error:
        raise InputError(f"Invalid request: malformed {'JSON' if content_type == JSON else 'form'}: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"Invalid request: the JSON body must be an object, got {type(values).__name__}")
    return values


def _group_form_fields(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Convert (name, value) pairs to a dict, in which a repeated name maps to a list of its values."""
    groups: dict[str, list[Any]] = {}
    for name, value in pairs:
        groups.setdefault(name, []).append(value)
    return {name: group if len(group) > 1 else group[0] for name, group in groups.items()}


def _validate_fields[F: RequestFields](schema: type[F], values: dict[str, Any]) -> F:
    """Validate `values` against `schema`. Of several errors, one about `q` is reported first."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        details = error.errors(include_url=False, include_input=False)
    first_error = min(details, key=lambda detail: detail["loc"][:1] != ("q",))
    field_name = first_error["loc"][0] if first_error["loc"] else None
    if first_error["type"] == "missing":
        message = f"missing {field_name} parameter"
    elif field_name == "file":
        message = "file must be uploaded in a multipart form; paths and URLs are not accepted"
    else:
        message = first_error["msg"].removeprefix("Value error, ")
        if field_name:
            message = f"{field_name}: {message}"
    raise InputError(f"Invalid request: {message}")

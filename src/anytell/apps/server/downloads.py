"""In-memory storage of translated documents, which clients download within a time to live (TTL)."""

import asyncio
import uuid
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import Response

from anytell.apps.server.request_parsing import make_overload_error
from anytell.apps.server.settings import MB

TTL_SECONDS = 600
MAX_FILES = 4096
MAX_BYTES = 256 * MB


class DownloadStore:
    def __init__(self) -> None:
        self._files: dict[str, tuple[str, bytes]] = {}  # token -> (file name, content)

    def check_capacity(self) -> None:
        if len(self._files) >= MAX_FILES or sum(len(data) for _, data in self._files.values()) >= MAX_BYTES:
            raise make_overload_error()

    def add_file(self, name: str, data: bytes) -> str:
        """Store a file for `TTL_SECONDS`, and return the last segment of its URL, which starts with a random token."""
        token = str(uuid.uuid4())
        self._files[token] = name, data
        asyncio.get_running_loop().call_later(TTL_SECONDS, self._files.pop, token)
        return f"{token}.{quote(name, safe='')}"

    def build_response(self, url_segment: str) -> Response:
        """Return the file as an octet-stream attachment, so that translated HTML never executes on this origin."""
        if not (entry := self._files.get(url_segment.partition(".")[0])):
            raise HTTPException(404, f"File not found; translated files expire after {TTL_SECONDS // 60} minutes")
        name, data = entry
        quoted_name = quote(name, safe="")
        disposition = f'filename="{name}"' if quoted_name == name else f"filename*=utf-8''{quoted_name}"
        return Response(data, 200, {"Content-Disposition": f"attachment; {disposition}"}, "application/octet-stream")

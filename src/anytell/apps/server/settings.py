"""Server configuration: bind address, access control and resource limits."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from anytell.errors import UsageError

MB = 1_000_000


def parse_ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Parse `host` as an IP address literal; return None for a host name."""
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 5000  # 0 selects a free port
    api_keys: Sequence[str] = field(default=(), repr=False)
    no_auth: bool = False  # allows a non-loopback `host` without `api_keys`
    origins: Sequence[str] = ()  # origins that may send cross-origin requests; "*" allows all
    hosts: Sequence[str] = ()  # additional accepted Host header names
    downloads: bool | None = None  # whether a request may start a model download; None allows it on loopback only
    beams: int | None = None  # None uses the model's default
    max_chars: int = 50_000  # total over the texts of one request
    max_document_chars: int = 1_000_000  # translatable characters per document
    max_upload_mb: int = 100  # body size of a request with images or videos
    max_document_mb: int = 20
    max_translator_mb: int = 1000  # memory of the open pretrained translators
    max_queue: int = 128  # running and queued requests; each uploaded file counts as one

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65535:
            raise UsageError(f"--port must be between 0 and 65535, got {self.port}")
        for name, value in vars(self).items():
            if name.startswith(("max_", "beams")) and value is not None and value < 1:
                raise UsageError(f"--{name.replace('_', '-')} must be positive, got {value}")
        for origin in self.origins:
            if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/*\s]+/?", origin, re.IGNORECASE):
                raise UsageError(f"--allow-origin expects SCHEME://HOST, such as https://example.org, got {origin!r}")
        for host in self.hosts:
            if not re.fullmatch(r"[\w.-]+", host):
                raise UsageError(f"--allow-host expects a host name without scheme or port, got {host!r}")
        if not all(key.strip() for key in self.api_keys):
            raise UsageError("--api-key or ANYTELL_API_KEYS contains an empty key; expected non-empty keys")
        if not (self.is_local or self.api_keys or self.no_auth):
            raise UsageError(
                f"--host {self.host!r} is not a loopback address; pass --api-key, set ANYTELL_API_KEYS, "
                "or pass --no-auth to disable authentication"
            )

    @property
    def is_local(self) -> bool:
        """Whether `host` is a loopback address."""
        ip_address = parse_ip_address(self.host)
        return ip_address.is_loopback if ip_address else self.host.lower() == "localhost"

    @property
    def allows_downloads(self) -> bool:
        return self.is_local if self.downloads is None else self.downloads

    @property
    def allowed_origins(self) -> list[str]:
        """`origins` normalized like an Origin header: lowercase, without a trailing slash or a default port."""
        origins = (origin.lower().rstrip("/") for origin in self.origins)
        return [origin.removesuffix(":443" if origin.startswith("https:") else ":80") for origin in origins]

"""Access to the files of a Hugging Face repository, or of a local directory with the same layout."""

import errno
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from anytell.errors import ModelError, UnreachableSourceError, reraise_signal_handler_error
from anytell.runtime.model_directory.sources import is_source_enabled

_OFFLINE_REMEDY = "a directory from `anytell models --download DIR` works offline, with --model DIR"


@dataclass(frozen=True)
class Repository:
    name: str  # a hub ID or a directory path
    revision: str | None = None
    subfolder: str = ""
    tensor_prefix: str = ""  # selects one half of a dual encoder, such as "vision_model"

    def fetch_files(self, *patterns: str, prefer_cache: bool = False) -> Path:
        """Return a local directory with the files that match `patterns`, downloading them to the hub cache.

        With `prefer_cache`, a cached snapshot is returned without a network request.
        """
        if Path(self.name).is_dir():
            return Path(self.name, self.subfolder)
        from huggingface_hub import snapshot_download

        allow_patterns = [f"{self.subfolder}/{pattern}".lstrip("/") for pattern in patterns]
        download_snapshot = partial(snapshot_download, self.name, revision=self.revision, allow_patterns=allow_patterns)
        is_hub_enabled = is_source_enabled("hub")
        if prefer_cache or not is_hub_enabled:
            with suppress(OSError):
                return Path(download_snapshot(local_files_only=True), self.subfolder)
        if not is_hub_enabled:
            raise UnreachableSourceError(
                f"{self.name} is not cached, and ANYTELL_MODEL_SOURCES excludes hub; {_OFFLINE_REMEDY}"
            )
        try:
            return Path(download_snapshot(), self.subfolder)
        except Exception as error:  # huggingface_hub propagates the exceptions of its HTTP library
            reraise_signal_handler_error(error)
            raise convert_hub_error(self.name, error) from error


def convert_hub_error(repository_name: str, error: BaseException) -> ModelError:
    """Return a ModelError that names the cause of `error`, which huggingface_hub raised for `repository_name`."""
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError):  # wraps the failure of the request
        error = error.__cause__ or error
    prefix = f"cannot fetch {repository_name} from the Hugging Face hub"
    detail = f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}"
    match error:
        case errors.GatedRepoError():
            return ModelError(f"{prefix}: it is gated; accept its terms on its page, and set HF_TOKEN")
        case errors.RevisionNotFoundError():
            return ModelError(f"{prefix}: the requested revision does not exist")
        case errors.RepositoryNotFoundError():
            return ModelError(f"{prefix}: the repository does not exist, or is private and requires HF_TOKEN")
        case errors.HfHubHTTPError():
            status = error.response.status_code
            error_class = UnreachableSourceError if status == 429 or status >= 500 else ModelError
            return error_class(f"{prefix}: the server answered HTTP {status} {error.response.reason_phrase}".strip())
        case errors.OfflineModeIsEnabled():
            return UnreachableSourceError(f"{prefix}: HF_HUB_OFFLINE is set; {_OFFLINE_REMEDY}")
        case errors.HFValidationError():
            return ModelError(f"{prefix}: {detail}")
        case OverflowError():
            return ModelError(f"{prefix}: HF_HUB_ETAG_TIMEOUT or HF_HUB_DOWNLOAD_TIMEOUT is too large ({detail})")
        case OSError(errno=code) if error.filename or code in (errno.ENOSPC, errno.EDQUOT):
            return ModelError(f"{prefix}: {error}; set HF_HOME to a writable directory with free space")
    if "proxy" in detail.lower():
        return UnreachableSourceError(f"{prefix} through the proxy in HTTPS_PROXY or ALL_PROXY ({detail})")
    return UnreachableSourceError(f"{prefix} ({detail}); check the network connection; {_OFFLINE_REMEDY}")

"""The cache of Mozilla's translators. On first use, a model is downloaded, converted and smoke-tested."""

from collections.abc import Callable, Mapping
from pathlib import Path

from anytell.convert.templates import get_exporter_version
from anytell.errors import ModelError
from anytell.runtime.caching.cache import get_cache_directory, get_or_build_directory

FAILURE_FILE = "disabled.txt"  # the only file in the directory of a model that failed its smoke test
SERBO_CROATIAN_LANGUAGES = ["bs", "hr", "sr"]  # the source languages of the model hbs-en


def get_mozilla_directory(sha256: str) -> Path:
    """Return the cache directory of the model whose weight file has the hash `sha256`. It may not exist."""
    return get_cache_directory() / "translators" / f"mozilla-{sha256[:16]}-{get_exporter_version()[:8]}"


def fetch_mozilla_model(
    paths: Mapping[str, str],
    sha256: str,
    size: int,
    source: str,
    target: str,
    *,
    progress: Callable[[int, int], None] | None = None,
) -> Path:
    """Return the model directory of a translator from `source` to `target`. A cached one needs no network.

    `paths` maps the file keys of Mozilla's registry to paths on its server. `sha256` and `size` describe the
    decompressed weight file. `progress` receives the downloaded and the total bytes. Raise UnreachableSourceError if
    the server does not respond, and ModelError if the model is missing, corrupt or disabled.
    """
    source_languages = SERBO_CROATIAN_LANGUAGES if "/hbs-en/" in paths["model"] else [source]
    name = f"mozilla-{source}-{target}"

    def build_directory(output_directory: Path) -> None:
        # Imported lazily, because a cached model needs none of them.
        from anytell.convert.mozilla.conversion import convert_mozilla_model
        from anytell.convert.mozilla.download import download_files
        from anytell.convert.mozilla.smoke_test import run_smoke_test

        files = download_files(paths, sha256, size, progress)
        convert_mozilla_model(files, name, source_languages, target, output_directory)
        if failure := run_smoke_test(output_directory, source_languages[0], target):
            for path in list(output_directory.iterdir()):
                path.unlink()
            (output_directory / FAILURE_FILE).write_text(failure, "utf-8")

    directory = get_or_build_directory(get_mozilla_directory(sha256), build_directory)
    if (directory / FAILURE_FILE).exists():
        raise ModelError(
            f"{name} is disabled because it failed its smoke test ({(directory / FAILURE_FILE).read_text('utf-8')}); "
            f"to test it again, run `anytell models --remove {source}-{target}`"
        )
    return directory

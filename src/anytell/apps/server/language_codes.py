"""Conversion between the model's language codes and those of the HTTP API."""

from collections.abc import Sequence

from anytell.apps.server.schemas import Language
from anytell.errors import UsageError
from anytell.inputs.languages import get_language_name, resolve_language


def to_api_code(code: str) -> str:
    """Return the code that LibreTranslate clients expect for the model's `code`."""
    return "zh-Hans" if code == "zh" else code


def describe_language(code: str) -> Language:
    return Language(code=to_api_code(code), name=get_language_name(code))


def resolve_api_code(code: str, supported: Sequence[str]) -> str:
    """Return the entry of `supported` that matches `code`. The error message starts like LibreTranslate's."""
    try:
        return resolve_language(code, supported)
    except UsageError:
        valid_codes = ", ".join(map(to_api_code, supported)) or "none"
        raise UsageError(f"{code} is not supported; valid codes: {valid_codes}") from None

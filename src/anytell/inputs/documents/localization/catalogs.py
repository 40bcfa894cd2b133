"""Logic shared by the bilingual catalog formats, PO and XLIFF."""

from anytell.errors import InputError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.languages import normalize_language


def needs_language_update(declared_language: str, context: DocumentContext, *, has_translations: bool) -> bool:
    """Return whether the catalog's `declared_language` must be set to the target language.

    Raises InputError if the catalog already has translations into a different language.
    """
    if normalize_language(declared_language.partition("@")[0]) == normalize_language(context.target_language):
        return False
    if declared_language and has_translations:
        raise InputError(
            f"{context.file_name} already has translations into {declared_language}, but the target language is "
            f"{context.target_language}; translate into {declared_language}, or use the untranslated template"
        )
    return True

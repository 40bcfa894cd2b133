"""Translation of PDF files with a text layer: each paragraph is replaced within its bounding box."""

from importlib.util import find_spec

from anytell.errors import UsageError
from anytell.inputs.documents.context import DocumentContext


def rewrite_document(data: bytes, context: DocumentContext) -> bytes:
    if missing_modules := [name for name in ("pdfminer", "pypdf", "uharfbuzz") if not find_spec(name)]:
        raise UsageError(
            f"cannot translate {context.file_name}: PDF requires the module {missing_modules[0]} from the pdf extra; "
            "run pip install '.[pdf]' in anytell's source directory"
        )
    from anytell.inputs.documents.pdf.rewriter import rewrite_pdf

    return rewrite_pdf(data, context)

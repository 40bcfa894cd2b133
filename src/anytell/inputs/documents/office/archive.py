"""In-place editing of ZIP-based documents, with limits on their size."""

import io
import posixpath
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable
from copy import copy, replace

from anytell.errors import InputError, LimitError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.xml_tree import Element, check_element_count, count_elements, edit_xml

MAX_PART_COUNT = 10_000
MAX_COMPRESSION_RATIO = 200  # applies to the uncompressed size in excess of 4 MiB
MAX_UNCOMPRESSED_BYTES = 512 << 20
MAX_PARSED_BYTES = 100 << 20  # total size of the parts that are read for parsing
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


class Archive:
    """The parts of a ZIP archive. `serialize` preserves their order, compression method and timestamps."""

    def __init__(self, data: bytes, context: DocumentContext, format_name: str, parent: Archive | None = None) -> None:
        """An archive that is a part of `parent` shares its limits."""
        self.context = replace(context, encoding=None)  # each part declares its own encoding
        self._data = data
        self._format_name = format_name
        self._modified_parts: dict[str, bytes] = {}
        self._parsed_names: set[str] = set()
        self._totals: Counter[str] = parent._totals if parent else Counter()
        try:
            self._zip_file = zipfile.ZipFile(io.BytesIO(data))
        except _ZIP_ERRORS as error:
            raise self.build_format_error(f"it is corrupt, encrypted or not a ZIP archive ({error})") from None
        self._validate_parts()
        self._parts = {part.filename: part for part in self._zip_file.infolist()}
        self.part_names = self._parts.keys()

    def build_format_error(self, reason: str) -> InputError:
        article = "an" if self._format_name.startswith(("E", "O", "X")) else "a"
        return InputError(f"{self.context.file_name} is not {article} {self._format_name} file: {reason}")

    def read_part(self, name: str) -> bytes:
        """Return the current content of a part. Its size counts once toward the limits of the archive."""
        if name in self._modified_parts:
            return self._modified_parts[name]
        if name not in self._parts:
            raise self.build_format_error(f"the archive has no {name} part")
        if name in self._parsed_names:
            return self._decompress_part(self._parts[name])
        self._totals["parsed_bytes"] += self._parts[name].file_size
        if self._totals["parsed_bytes"] > MAX_PARSED_BYTES:
            raise LimitError(
                f"{self.context.file_name} contains at least {self._totals['parsed_bytes']:,} bytes of XML, expected "
                f"at most {MAX_PARSED_BYTES >> 20} MiB; split the document"
            )
        content = self._decompress_part(self._parts[name])
        self._parsed_names.add(name)
        self._totals["elements"] += count_elements(content)
        check_element_count(self._totals["elements"], self.context)
        return content

    def write_part(self, name: str, content: bytes) -> None:
        """Replace the content of an existing part."""
        if content != self.read_part(name):
            self._modified_parts[name] = content

    def edit_xml(self, name: str, edit_root: Callable[[Element], None]) -> None:
        """Parse a part, call `edit_root` on its root element, and store the result."""
        self.write_part(name, edit_xml(self.read_part(name), self.context, edit_root))

    def read_xml(self, name: str) -> Element:
        """Return the root element of a part. Changes to it are not stored."""
        roots: list[Element] = []
        edit_xml(self.read_part(name), self.context, roots.append)
        return roots[0]

    def read_relationships(self, name: str) -> dict[str, str]:
        """Return the part that each relationship of the Office Open XML part `name` targets, by relationship id."""
        directory, file_name = posixpath.split(name)
        if (relationships_name := f"{directory}/_rels/{file_name}.rels") not in self._parts:
            return {}
        relationships = (element.attributes for element in self.read_xml(relationships_name).iter_elements())
        return {
            attributes.get("Id", ""): posixpath.normpath(posixpath.join(f"/{directory}", attributes.get("Target", "")))[
                1:
            ]
            for attributes in relationships
            if attributes.get("TargetMode") != "External"
        }

    @property
    def is_modified(self) -> bool:
        return bool(self._modified_parts)

    def serialize(self) -> bytes:
        """Return the archive, or the input bytes if no part has changed."""
        if not self.is_modified:
            return self._data
        output = io.BytesIO()
        with zipfile.ZipFile(output, "w") as output_archive:
            for name, part in self._parts.items():
                is_modified = name in self._modified_parts
                content = self._modified_parts[name] if is_modified else self._decompress_part(part)
                output_archive.writestr(copy(part), content)
        return output.getvalue()

    def _decompress_part(self, part: zipfile.ZipInfo) -> bytes:
        try:
            with self._zip_file.open(part) as file:
                return file.read(part.file_size)  # limits decompression to the declared size
        except _ZIP_ERRORS as error:
            raise self.build_format_error(f"part {part.filename!r} is corrupt or encrypted ({error})") from None

    def _validate_parts(self) -> None:
        parts, file_name = self._zip_file.infolist(), self.context.file_name
        if len(parts) > MAX_PART_COUNT:
            raise LimitError(f"{file_name} has {len(parts):,} parts, expected at most {MAX_PART_COUNT:,}")
        self._totals["uncompressed_bytes"] += sum(part.file_size for part in parts)
        self._totals.setdefault("file_bytes", len(self._data))
        uncompressed_bytes, file_bytes = self._totals["uncompressed_bytes"], self._totals["file_bytes"]
        if uncompressed_bytes > min(MAX_UNCOMPRESSED_BYTES, (4 << 20) + MAX_COMPRESSION_RATIO * file_bytes):
            raise LimitError(
                f"{file_name} decompresses to {uncompressed_bytes:,} bytes, expected at most {MAX_COMPRESSION_RATIO} "
                f"times the file size plus 4 MiB, and at most {MAX_UNCOMPRESSED_BYTES >> 20} MiB"
            )
        for part in parts:
            if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise self.build_format_error(
                    f"part {part.filename!r} uses ZIP compression method {part.compress_type}, "
                    f"expected {zipfile.ZIP_STORED} (stored) or {zipfile.ZIP_DEFLATED} (deflate)"
                )

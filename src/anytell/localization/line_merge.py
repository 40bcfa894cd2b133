"""Three-way merge by line of a regenerated translation and one that a person has edited."""

from bisect import bisect_left
from difflib import SequenceMatcher
from typing import NamedTuple

from anytell.localization.state import compute_text_digest

_LINE_DIGEST_LENGTH = 6


class _Hunk(NamedTuple):
    start: int  # the range of base lines that `lines` replaces
    end: int
    lines: list[bytes]


def compute_line_digests(data: bytes) -> list[str]:
    return [compute_text_digest(line)[:_LINE_DIGEST_LENGTH] for line in data.splitlines()]


def merge_lines(base_digests: list[str], edited: bytes, generated: bytes) -> tuple[bytes, list[int]]:
    """Apply to `edited` the changes from the base to `generated`, except those that overlap an edit.

    Returns the merged text and the numbers of its lines at which a change was not applied.
    """
    edited_lines = edited.splitlines(keepends=True)
    newline = b"\r\n" if b"\r\n" in edited else b"\n"
    edits = _find_hunks(base_digests, edited)
    edit_ends = [edit.end for edit in edits]
    offsets = [0]  # lines that the first n edits have added
    for edit in edits:
        offsets.append(offsets[-1] + len(edit.lines) - (edit.end - edit.start))
    output_lines: list[bytes] = []
    conflicts, position = [], 0
    for change in _find_hunks(base_digests, generated):
        index = bisect_left(edit_ends, change.start)
        if index < len(edits) and edits[index].end == change.start and edits[index][:2] != change[:2]:
            index += 1  # this edit ends where the change starts
        if index < len(edits) and (edits[index].start < change.end or edits[index][:2] == change[:2]):
            if edits[index] != change:
                conflicts.append(len(output_lines) + max(edits[index].start + offsets[index] - position, 0) + 1)
            continue
        output_lines += edited_lines[position : change.start + offsets[index]]
        if output_lines and not output_lines[-1].endswith((b"\n", b"\r")):
            output_lines[-1] += newline
        output_lines += [line + newline for line in change.lines]
        position = change.end + offsets[index]
    return b"".join(output_lines + edited_lines[position:]), list(dict.fromkeys(conflicts))


def _find_hunks(base_digests: list[str], data: bytes) -> list[_Hunk]:
    lines, digests = data.splitlines(), compute_line_digests(data)
    hunks = []
    for tag, start, end, new_start, new_end in SequenceMatcher(None, base_digests, digests).get_opcodes():
        if tag == "equal":
            continue
        # In a long text, SequenceMatcher does not match frequent lines, such as blank ones, between changed lines.
        if end - start == new_end - new_start and any(
            map(str.__eq__, base_digests[start:end], digests[new_start:new_end], strict=True)
        ):
            hunks += [
                _Hunk(index, index + 1, [lines[new_index]])
                for new_index, index in enumerate(range(start, end), new_start)
                if base_digests[index] != digests[new_index]
            ]
        else:
            hunks.append(_Hunk(start, end, lines[new_start:new_end]))
    return hunks

"""Merge by key of new translations into an existing string catalog, whose other text is preserved."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from anytell.inputs.documents.context import Location
from anytell.localization.state import Action, Revision, choose_action, compute_text_digest

type KeyPath = tuple[str, ...]


@dataclass
class Member:
    """A span of a catalog's text: an entry if `children` is None, and a container of members otherwise."""

    key: str
    start: int
    end: int
    value: str = ""  # the content of an entry, without comments
    location: Location = ()  # the prefix of the locations of the entry's lookups
    is_untranslated: bool = False
    is_tracked: bool = True  # if false, the member is not a translation, and follows the source
    children: list[Member] | None = None
    body_start: int = 0  # the offset after a container's opening syntax


@dataclass
class Outline:
    text: str
    root: Member
    separator: str = ""  # between the members of a container
    reindents: bool = False  # whether an inserted member takes the indentation of its siblings
    is_line_based: bool = False  # whether each member must start on a new line

    def iter_entries(self, member: Member | None = None, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Member]]:
        """Yield the key path and the member of each tracked entry in `member`, by default the root."""
        member = member or self.root
        if member.children is None and member.is_tracked:
            yield path, member
        for child in member.children or ():
            yield from self.iter_entries(child, (*path, child.key))


def format_key_path(path: KeyPath) -> str:
    """Return the JSON Pointer (RFC 6901) of `path`, without its leading slash."""
    return "/".join(key.replace("~", "~0").replace("/", "~1") for key in path)


@dataclass
class CatalogUpdate:
    """The changes that bring a catalog up to date with its source."""

    revisions: dict[str, str] = field(default_factory=dict)
    translated: dict[KeyPath, Member] = field(default_factory=dict)
    kept: dict[KeyPath, Member] = field(default_factory=dict)
    changed: list[KeyPath] = field(default_factory=list)  # unedited entries whose source has changed
    outdated: list[KeyPath] = field(default_factory=list)  # edited entries whose source has changed
    deleted: set[KeyPath] = field(default_factory=set)  # unedited entries whose source has been removed
    orphaned: list[KeyPath] = field(default_factory=list)  # edited entries whose source has been removed


def plan_update(template: Outline, existing: Outline | None, revisions: dict[str, str]) -> CatalogUpdate:
    """Decide for each entry whether to translate it. `template` is the identity translation of the source."""
    update = CatalogUpdate()
    existing_entries = dict(existing.iter_entries()) if existing else {}
    for path, member in template.iter_entries():
        key, source_digest = format_key_path(path), compute_text_digest(member.value)
        current, revision = existing_entries.pop(path, None), Revision.parse(revisions.get(key))
        if current is None or current.is_untranslated or not (current.value or revision):
            action = Action.TRANSLATE
        else:
            action, revision = choose_action(revision, source_digest, compute_text_digest(current.value))
            if action is Action.TRANSLATE and revision.source != "-":
                update.changed.append(path)
        if action is Action.TRANSLATE or revision is None:
            update.translated[path], revision = member, Revision(source_digest)
        else:
            update.kept[path] = member
        if action is Action.REPORT_OUTDATED:
            update.outdated.append(path)
        update.revisions[key] = revision.serialize()
    for path, current in existing_entries.items():
        revision = Revision.parse(revisions.get(format_key_path(path)))
        if revision and revision.translation == compute_text_digest(current.value):
            update.deleted.add(path)
        else:
            update.orphaned.append(path)
    return update


def merge_catalogs(existing: Outline, generated: Outline, update: CatalogUpdate) -> str:
    """Return the text of `existing`, with the entries of `update.translated` taken from `generated`."""

    def merge_members(current: Member, new: Member | None, path: KeyPath) -> str | None:
        """Return the merged text, or None to delete the member."""
        text = existing.text[current.start : current.end]
        if current.children and (new is None or new.children is not None):
            return merge_containers(current, new, path)
        if new is None:
            return None if path in update.deleted else text
        # A member may have changed from a string to a mapping, or the reverse.
        is_protected = path in update.kept or any(key in orphaned for key, _ in existing.iter_entries(current, path))
        if is_protected or (current.children == new.children and not new.is_tracked and current.value == new.value):
            return text
        return _reindent(generated, new, _get_indent(existing, current))

    def merge_containers(current: Member, new: Member | None, path: KeyPath) -> str | None:
        assert current.children
        current_keys = {child.key for child in current.children}
        new_children = {child.key: child for child in new.children or ()} if new else {}
        indent = _get_indent(existing, current.children[0])
        insertions: dict[str | None, list[str]] = {}  # by the key of the preceding sibling
        previous_key = None
        for gap, child in _iter_children_with_gaps(generated, new):
            if child.key in current_keys:
                previous_key = child.key
            else:
                insertions.setdefault(previous_key, []).append(_reindent(generated, child, indent, gap))
        pieces = insertions.pop(None, [])
        for gap, child in _iter_children_with_gaps(existing, current):
            if (text := merge_members(child, new_children.get(child.key), (*path, child.key))) is not None:
                pieces.append(gap + text)
            pieces += insertions.pop(child.key, [])
        if not pieces and new is None:
            return None
        opening, closing = slice(current.start, current.body_start), slice(current.children[-1].end, current.end)
        if existing.is_line_based:  # the first member of a file has no line break before it
            first_index = 0 if current.body_start else 1
            pieces[first_index:] = [
                piece if piece.lstrip(" \t").startswith(("\r", "\n")) else newline + piece
                for piece in pieces[first_index:]
            ]
        return existing.text[opening] + existing.separator.join(pieces) + existing.text[closing]

    orphaned, newline = set(update.orphaned), "\r\n" if "\r\n" in existing.text else "\n"
    if not existing.root.children and existing.is_line_based:  # a file with only comments
        return existing.text + (newline if existing.text.strip() else "") + generated.text
    root_text = merge_members(existing.root, generated.root, ()) or ""
    return existing.text[: existing.root.start] + root_text + existing.text[existing.root.end :]


def _iter_children_with_gaps(outline: Outline, container: Member | None) -> Iterator[tuple[str, Member]]:
    """Yield each child with the whitespace and comments that precede it."""
    position = container.body_start if container else 0
    for child in (container and container.children) or ():
        yield outline.text[position : child.start].replace(outline.separator, "", 1), child
        position = child.end


def _get_indent(outline: Outline, member: Member) -> str | None:
    """Return the indentation of `member`, or None if it need not be matched or `member` does not start a line."""
    if not outline.reindents:
        return None
    match = re.search(r"(?:^|\n)([ \t]*)\Z", outline.text[max(member.start - 200, 0) : member.start])
    return match[1] if match else None


def _reindent(outline: Outline, member: Member, indent: str | None, gap: str = "") -> str:
    """Return `gap` and the text of `member`, with the member's indentation replaced by `indent`."""
    text, source_indent = outline.text[member.start : member.end], _get_indent(outline, member)
    if indent is None or source_indent is None or indent == source_indent:
        return gap + text
    return re.sub(rf"\n{source_indent}(?![\r\n])", "\n" + indent, gap + text)

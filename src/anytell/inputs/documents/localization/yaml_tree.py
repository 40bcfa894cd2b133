"""A YAML tree with source offsets, and edits of its scalars. Aliases are not expanded and no object is constructed."""

import json
import re
from dataclasses import dataclass, field

import yaml

from anytell.errors import InputError, LimitError
from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.edits import Edit

MAX_EXPANDED_NODES = 10_000_000  # a consumer of the file expands its aliases
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NODE_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")  # an anchor and a tag
# Plain scalars that PyYAML reads as strings, but Ruby's Psych or another YAML 1.1 parser does not.
_AMBIGUOUS_SCALAR = re.compile(r"(?i:y|n|yes|no|true|false|on|off|null)|[-+.\d][\d,._:eE+-]*|:.*")
_NONPRINTABLE = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
RESOLVER = yaml.resolver.Resolver()


@dataclass(slots=True)
class YamlNode:
    event: yaml.NodeEvent
    start: int  # includes the anchor and the tag
    end: int  # excludes trailing whitespace
    children: list[YamlNode] = field(default_factory=list)  # in a mapping, keys alternate with values
    expanded_size: int = 1

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.event, yaml.MappingStartEvent)

    @property
    def is_flow(self) -> bool:
        return bool(getattr(self.event, "flow_style", False))

    @property
    def value(self) -> str:
        """The text of a scalar; empty for other nodes."""
        return getattr(self.event, "value", "")

    @property
    def pairs(self) -> list[tuple[YamlNode, YamlNode]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True)) if self.is_mapping else []


def parse_yaml(text: str, context: DocumentContext) -> list[YamlNode]:
    """Return the root node of each document in `text`."""
    documents: list[YamlNode] = []
    stack: list[YamlNode] = []
    sizes_by_anchor: dict[str | None, int] = {}
    try:
        for event in yaml.parse(text, _LOADER):
            if not isinstance(event, yaml.NodeEvent | yaml.CollectionEndEvent):
                continue
            start, end = event.start_mark.index, event.end_mark.index  # type: ignore[union-attr]
            if isinstance(event, yaml.CollectionEndEvent):
                node = stack.pop()
                node.end = end if node.is_flow else node.children[-1].end
            else:
                node = YamlNode(event, start, start + len(text[start:end].rstrip(" \t\r\n")))
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append(node)
                context.check_depth(len(stack))
                continue
            if isinstance(event, yaml.AliasEvent):
                if event.anchor not in sizes_by_anchor:
                    raise InputError(f"{context.file_name}: alias *{event.anchor} is undefined or recursive")
                node.expanded_size = sizes_by_anchor[event.anchor]
            else:
                node.expanded_size += sum(child.expanded_size for child in node.children)
                sizes_by_anchor[node.event.anchor] = node.expanded_size
            if node.expanded_size > MAX_EXPANDED_NODES:
                raise LimitError(
                    f"{context.file_name} has {node.expanded_size:,} nodes after alias expansion, "
                    f"expected at most {MAX_EXPANDED_NODES:,}"
                )
            (stack[-1].children if stack else documents).append(node)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        position = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        reason = getattr(error, "problem", None) or " ".join(str(error).split())
        raise InputError(f"{context.file_name}{position}: invalid YAML ({reason})") from None
    return documents


def replace_scalar(text: str, node: YamlNode, value: str, *, in_flow: bool) -> Edit:
    """Return the edit that sets the scalar `node` to `value`, in its present style if that can represent it."""
    properties = _NODE_PROPERTIES.match(text, node.start, node.end)
    start = properties.end() if properties else node.start
    source, style = text[start : node.end], getattr(node.event, "style", None)
    quoted = _NONPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value, ensure_ascii=False))
    if style in ("|", ">"):
        header, newline, indent = re.split(r"(\r?\n|\r)(?:[ \t]*\r?\n)*( *)", source, maxsplit=1)[:3]
        body = re.sub(r"(?<=\S)\n(?=\n*\S)", "\n\n", value) if style == ">" else value
        lines = (line and indent + line for line in body.rstrip("\n").split("\n"))
        literal = newline.join([header, *lines])
        trailing_newlines = value[len(value.rstrip("\n")) :]
        if _load_scalar(f"[{literal}]" if in_flow else f"- {literal}{trailing_newlines}") != value:
            literal = quoted + header.lstrip("|>+-0123456789")
    elif style == '"' or "\n" in value or (in_flow and not style and re.search("[?:]", value)):
        literal = quoted
    else:
        literal = "'" + value.replace("'", "''") + "'" if style == "'" else value
        if _AMBIGUOUS_SCALAR.fullmatch(literal) or _load_scalar(f"[{literal}]" if in_flow else f"- {literal}") != value:
            literal = quoted
    return start, node.end, literal


def _load_scalar(sequence: str) -> str | None:
    """Return the only item of the YAML `sequence`, or None if that is not an untagged string."""
    try:
        events = list(yaml.parse(sequence, _LOADER))
    except yaml.YAMLError:
        return None
    if len(events) != 7 or not isinstance(scalar := events[3], yaml.ScalarEvent):
        return None
    tag = RESOLVER.resolve(yaml.ScalarNode, scalar.value, scalar.implicit)
    return scalar.value if tag == RESOLVER.DEFAULT_SCALAR_TAG else None

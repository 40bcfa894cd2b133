"""Tests of reading order and paragraph grouping."""

from hypothesis import given, settings
from hypothesis import strategies as st

from anytell.runtime.ocr.layout import TextLine, compute_prominence, format_rows, group_paragraphs, sort_lines


def build_line(text, left, top, width, height=20):
    return TextLine(left, top, left + width, top + height, height, text=text)


def test_prose_is_read_by_column_below_its_title():
    columns = [
        build_line(f"{name}{row}", left, 80 + 22 * row, 300)
        for row in range(3)
        for name, left in (("a", 0), ("b", 340))
    ]
    lines = [*columns, build_line("title", 100, 0, 450, 40)]
    assert format_rows(lines).split("\n") == ["title", "a0", "a1", "a2", "b0", "b1", "b2"]
    paragraphs = group_paragraphs(lines)
    assert [len(paragraph) for paragraph in paragraphs] == [1, 3, 3]
    assert max(paragraphs, key=compute_prominence)[0].text == "title"


def test_table_is_read_by_row():
    items = [build_line(name, 0, 22 * row, 250) for row, name in enumerate(("tea", "bun", "jam"))]
    prices = [build_line(str(row), 400, 22 * row + 2, 40) for row in range(3)]
    assert format_rows(prices + items) == "tea 0\nbun 1\njam 2"
    assert format_rows([]) == ""


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(*[st.integers(0, 200)] * 2, st.integers(5, 300), st.integers(5, 40)), max_size=12))
def test_each_line_is_ordered_and_grouped_exactly_once(boxes):
    lines = [build_line(str(index), *box) for index, box in enumerate(boxes)]
    for output_lines in (sort_lines(lines), [line for paragraph in group_paragraphs(lines) for line in paragraph]):
        assert sorted(int(line.text) for line in output_lines) == list(range(len(lines)))

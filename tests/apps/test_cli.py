"""Tests of the CLI's log handler and argument errors."""

import io
import logging
import sys

import pytest

from anytell.apps.cli import configure_logging, main


def test_configure_logging_prints_info_once_to_current_stderr(monkeypatch):
    configure_logging()
    configure_logging()
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    logger = logging.getLogger("anytell.example")
    logger.debug("hidden")
    logger.info("converted %d towers", 2)
    assert stream.getvalue() == "anytell: converted 2 towers\n"


@pytest.mark.parametrize(
    ("argv", "suggestion"), [(["captoin"], "caption"), (["caption", "a.jpg", "--format", "jsnol"], "jsonl")]
)
def test_main_suggests_closest_choice(argv, suggestion, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
    assert f"maybe you meant '{suggestion}'" in capsys.readouterr().err

import sys

import pytest

from phyloq.workflows import progress
from phyloq.workflows.logs import logging_to_stderr


@pytest.mark.parametrize("total", [None, 10])
@pytest.mark.parametrize(("terminal", "quiet"), [(True, False), (False, False), (True, True)])
def test_a_bar_needs_a_terminal_and_a_batch_log_gets_lines(monkeypatch, capsys, terminal, quiet, total):
    monkeypatch.setattr(progress, "SECONDS_BEFORE_BAR", -1)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", -1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with logging_to_stderr(quiet), progress.Progress("Search", total, quiet) as steps:
        steps.update(3, "best -1")
    shown = capsys.readouterr().err
    assert ("best -1" in shown) != quiet
    assert ("\r" in shown) == (terminal and not quiet)
    assert ("\n" in shown) == (not terminal)

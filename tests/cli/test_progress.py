"""Progress when stderr is no terminal."""

import queue

from lrx.cli import progress
from lrx.core.progress import stage


def test_a_short_run_logs_nothing(capsys):
    with progress.showing_progress(), stage("Fitting", 4) as advance:
        advance(4)
    assert capsys.readouterr() == ("", "")


def test_a_long_run_logs_its_stages_and_the_time_left(monkeypatch):
    lines = queue.Queue()
    monkeypatch.setattr("lrx.cli.terminal.say", lines.put)
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0.01)
    monkeypatch.setattr(progress, "NEXT_LINE_SECONDS", 0.01)
    monkeypatch.setattr("rich.progress.Task.elapsed", 30.0)
    with progress.showing_progress(), stage("Searching"), stage("Fitting", 4) as advance:
        advance(1)
        logged = (lines.get(timeout=10) for _ in range(100))
        assert "Searching: running for 0:00:30. Fitting: 25% done after 0:00:30, about 0:01:30 left." in logged

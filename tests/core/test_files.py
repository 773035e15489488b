import errno
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lrx import LrxError
from lrx.core.files import atomic, writable


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), LrxError)],
)
def test_a_failed_write_leaves_the_previous_output_and_nothing_else(tmp_path, failure, raised):
    target = tmp_path / "out"
    target.write_text("before")
    with pytest.raises(raised), atomic(target) as staged:
        staged.write_text("half")
        raise failure
    assert [file.read_text() for file in tmp_path.iterdir()] == ["before"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_kill_leaves_the_previous_output():
    Path("out").write_text("before")
    code = """if True:
        import os, pathlib, lrx.core.files
        with lrx.core.files.atomic(pathlib.Path("out")) as staged:
            staged.write_text("half")
            os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert Path("out").read_text() == "before"


def test_an_input_is_recognised_under_another_name():
    Path("in").write_text("x")
    Path("link").symlink_to("in")
    with pytest.raises(LrxError, match="is an input"):
        writable("link", ["./in"])

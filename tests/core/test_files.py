import errno
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from lrx import LrxError
from lrx.core.files import all_or_none, atomic, writable


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), LrxError)],
)
def test_a_failed_write_leaves_the_previous_output_and_nothing_else(tmp_path, failure, raised):
    output = tmp_path / "out"
    output.write_text("before")
    with pytest.raises(raised), atomic(output) as staged:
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


def write(name, text):
    with atomic(Path(name)) as staged:
        staged.write_text(text)


def contents():
    return {file.name: file.read_text() for file in Path().iterdir() if file.is_file()}


def test_files_appear_only_when_the_outermost_block_ends():
    Path("a").write_text("old")
    with all_or_none():
        with all_or_none():
            write("a", "new")
        write("b", "new")
        assert Path("a").read_text() == "old" and not Path("b").exists()
    assert contents() == {"a": "new", "b": "new"}


def test_a_failure_gives_up_the_writes_of_its_own_block():
    with all_or_none():
        write("a", "kept")
        with pytest.raises(KeyError), all_or_none():
            write("b", "given up")
            raise KeyError
    assert contents() == {"a": "kept"}


def test_a_failed_rename_takes_back_those_before_it():
    Path("a").write_text("old")
    with pytest.raises(LrxError, match=r"c: could not be written .* Nothing was changed"), all_or_none():
        for name in "abc":
            write(name, "new")
        Path("c").mkdir()
    assert contents() == {"a": "old"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
@pytest.mark.parametrize("mode", [0o600, 0o440, 0o664], ids=oct)
def test_a_replaced_file_keeps_its_mode_and_is_private_until_then(mode):
    Path("out").write_text("old")
    Path("out").chmod(mode)
    with atomic(Path("out")) as staged:
        staged.write_text("new")
        assert staged.stat().st_mode & 0o077 == 0
    assert stat.S_IMODE(Path("out").stat().st_mode) == mode


def test_a_new_file_gets_the_usual_mode():
    write("ours", "x")
    Path("plain").write_text("x")
    assert Path("ours").stat().st_mode == Path("plain").stat().st_mode


def test_a_link_is_written_through():
    Path("store").mkdir()
    Path("link").symlink_to("store/real")
    for text in ("first", "second"):
        write("link", text)
        assert Path("link").is_symlink() and Path("store/real").read_text() == text

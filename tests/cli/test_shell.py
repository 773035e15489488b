"""How a command meets pipes, encodings, signals and a lack of memory."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import lrx
from lrx.cli.main import app
from tests.graphs import normal, saved

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes and signals")
REWRITE = ["rewrite", "--rank", "4", "-o", "small-名.onnx"]


@pytest.fixture(autouse=True)
def _model(_own_folder):
    saved("model.onnx", "g (float[N, 64] x) => (float[N, 64] y) { y = MatMul(x, w) }", w=normal(64, 4) @ normal(4, 64))


@posix
def test_a_job_whose_readers_have_left_writes_its_file_and_succeeds():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "lrx", *REWRITE], stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == 0 and Path(REWRITE[-1]).exists()


def test_characters_that_the_terminal_lacks_are_spelled_out():
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, "-m", "lrx", *REWRITE], capture_output=True, env=env, check=True)
    assert rb"small-\u540d.onnx" in done.stdout and b"->" in done.stdout


@posix
def test_a_job_outlives_a_hangup():
    code = """if True:
        import os, signal, lrx.cli.main
        sync = os.fsync
        os.fsync = lambda file: (signal.raise_signal(signal.SIGHUP), sync(file))
        lrx.cli.main.main()"""
    subprocess.run([sys.executable, "-c", code, *REWRITE], capture_output=True, check=True)
    assert sorted(file.name for file in Path().iterdir()) == ["model.onnx", REWRITE[-1]]


def test_a_report_that_cannot_be_written_takes_the_model_with_it(monkeypatch):
    def fail(*_):
        raise lrx.LrxError("no room")

    monkeypatch.setattr("lrx.cli.report.write_report", fail)
    result = CliRunner().invoke(app, [*REWRITE, "--report", "report.html"])
    assert (result.exit_code, result.stdout) == (2, "")
    assert [file.name for file in Path().iterdir()] == ["model.onnx"]


@pytest.mark.parametrize("failure", [MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")])
def test_running_out_of_memory_says_so(monkeypatch, failure):
    def fail(_):
        raise failure

    monkeypatch.setattr("lrx.api.loading.load", fail)
    result = CliRunner().invoke(app, ["inspect"])
    assert result.exit_code == 2 and "error: Out of memory" in result.stderr


@pytest.mark.parametrize(("own", "expected"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_unless_the_user_chose(own, expected):
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"} | own
    code = "import os, sys, lrx; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split() == [expected, "False"]

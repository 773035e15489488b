"""The manual's commands. `console` and `python` blocks run in the demo's folder; all other commands must parse."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import typer.main
from scipy.special import softmax
from typer.testing import CliRunner

import lrx
from lrx.cli.main import app
from samples import digits as demo
from tests.networks import under_draw

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    demo.prepare(folder)
    return folder


def run_line(line):
    result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, demo_folder):
    shutil.copytree(demo_folder, ".", dirs_exist_ok=True)
    text, names = page.read_text(encoding="utf-8"), {}
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python" and "import " in block:
            exec(block, names)
        for line in re.findall(r"^(?:\$ )?(lrx .*)", block, re.MULTILINE):
            if language == "console":
                run_line(line)
            else:
                _, command, *words = shlex.split(line)
                typer.main.get_command(app).commands[command].make_context(command, words)
    for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / target).exists(), target


def test_the_demo(demo_folder):
    shutil.copytree(demo_folder, ".", dirs_exist_ok=True)
    for line in demo.COMMANDS:
        run_line(line)
    assert lrx.check("small.onnx", "test.npz").top1 > 97


def test_the_deployment_samples(digits, monkeypatch):
    def script(name, *words):
        monkeypatch.setattr(sys, "argv", [name, *map(str, words), "out.npz"])
        runpy.run_path(str(ROOT / "samples" / name))
        return np.load("out.npz")["probs"]

    found = script("deploy_bundle.py", lrx.bundle(digits.model, stats=digits.stats).output, digits.test)
    np.testing.assert_allclose(found, lrx.sample(digits.model, digits.x, stats=digits.stats).arrays["probs"], atol=1e-4)
    found = script("deploy_statistics.py", lrx.rewrite(digits.model, mcbn=True).output, digits.stats, digits.test)
    logits = [under_draw(digits.net, np.load(digits.stats), draw, digits.x[:20]) for draw in range(32)]
    np.testing.assert_allclose(found[:20], softmax(logits, axis=2).mean(axis=0), atol=1e-4)

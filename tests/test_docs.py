"""The manual's examples and links.

`console` and `python` blocks run in the demo's folder, and output that is shown must be what the command prints. All
other commands must parse.
"""

import difflib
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
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?")  # digits within a name are part of the word


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    demo.prepare(folder)
    return folder


def run_line(line):
    """What the command prints on stdout. Notes and progress, on stderr, depend on the machine."""
    result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"
    return result.stdout


def words_and_numbers(output):
    """Spacing and the rules of tables are left out, since they follow the width of the terminal."""
    words = NUMBER.sub("#", output).replace("─", " ").split()
    return words, NUMBER.findall(output)


def is_close(shown, real):
    """The demo's network trains a little differently on each machine."""
    expected = float(shown.replace(",", ""))
    found = float(real.replace(",", ""))
    if re.fullmatch(r"[\d,]+", shown):  # a count or a size
        return found == pytest.approx(expected, rel=0.01)
    if re.fullmatch(r"-?\d+\.\d\d?", shown):  # a percentage, or points of one
        return found == pytest.approx(expected, abs=1.5)
    return max(expected, found) < 1e-4 or expected / 4 <= found <= expected * 4  # an error or a loss


def differences(shown, real):
    shown_words, shown_numbers = words_and_numbers(shown)
    real_words, real_numbers = words_and_numbers(real)
    if shown_words != real_words:
        return [word for word in difflib.ndiff(shown_words, real_words) if word[0] in "+-"]
    return [pair for pair in zip(shown_numbers, real_numbers, strict=True) if not is_close(*pair)]


@pytest.mark.parametrize(
    ("real", "same"),
    [
        ("Wrote  rank32.onnx: 95,020 weights,\n───\ntop-1 98.50, KL 0.0003.", True),
        ("Saved rank32.onnx: 95,018 weights, top-1 98.83, KL 0.000229.", False),
        ("Wrote rank16.onnx: 95,018 weights, top-1 98.83, KL 0.000229.", False),
        ("Wrote rank32.onnx: 90,018 weights, top-1 98.83, KL 0.000229.", False),
        ("Wrote rank32.onnx: 95,018 weights, top-1 95.00, KL 0.000229.", False),
        ("Wrote rank32.onnx: 95,018 weights, top-1 98.83, KL 0.00229.", False),
        ("Wrote rank32.onnx: 95,018 weights, top-1 98.83.", False),
    ],
)
def test_outputs_are_compared_by_words_and_numbers(real, same):
    shown = "Wrote rank32.onnx: 95,018 weights, top-1 98.83, KL 0.000229."
    assert bool(differences(shown, real)) != same


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page(page, demo_folder, monkeypatch):
    monkeypatch.setattr("lrx.runtime.devices.cuda_problem", lambda gpu: "the manual shows the CPU's output")
    shutil.copytree(demo_folder, ".", dirs_exist_ok=True)
    names = {}
    for language, block in CODE_BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "console":
            for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
                real = run_line(line)
                assert not (shown.strip() and differences(shown, real)), f"{line} prints:\n{real}"
        elif language == "python" and "import " in block:
            exec(block, names)
        else:
            for line in re.findall(r"^(?:\$ )?(lrx .*)", block, re.MULTILINE):
                _, command, *words = shlex.split(line)
                typer.main.get_command(app).commands[command].make_context(command, words)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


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

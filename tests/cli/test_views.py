"""What results print: their scores, their summary of skipped layers, and their hints."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from lrx.cli.blocks import table
from lrx.cli.views import metrics
from lrx.cli.views.skipped import skipped_layers
from lrx.evaluate.scores import Closeness


def test_a_new_score_gets_a_column(monkeypatch):
    @dataclass(frozen=True)
    class Wider(Closeness):
        mean_cosine: float | None = None

    monkeypatch.setattr(metrics, "Closeness", Wider)
    shown = table([metrics.closeness(Wider(agreement=99.0, mean_cosine=0.987654))])
    assert shown.headers == ("agreement %", "mean cosine")
    assert shown.rows == (("99.00", "0.9877"),)


def test_reasons_that_differ_only_in_their_numbers_share_a_line():
    reasons = {f"conv{n}": f"it has {n * 100:,} groups" for n in range(1, 43)}
    reasons |= {"a": "it is tied", "b": "it is tied", "fc": "it is quantised", "fine": None}
    *lines, detail = skipped_layers("cannot be compressed", reasons)
    assert lines == [
        "42 layers cannot be compressed (conv1, conv2, conv3 and 39 more). For conv1, for example: it has 100 groups.",
        "2 layers cannot be compressed (a and b). For each: it is tied.",
        "Layer fc cannot be compressed: it is quantised.",
    ]
    assert dict(detail.rows) == {name: reason for name, reason in reasons.items() if reason}


def test_the_json_and_the_report_keep_the_reason_of_every_layer(cli):
    line = "rewrite model.onnx --rank 100 --layers '*'"
    printed = cli(f"{line} --report out.html").stdout
    reasons = [layer["skipped"] for layer in json.loads(cli(f"{line} --json").stdout)["layers"] if layer["skipped"]]
    assert len(reasons) == 4
    assert printed.count("full rank") == 1
    assert Path("out.html").read_text(encoding="utf-8").count("<td>rank 100 is above") == 4


@pytest.mark.parametrize(
    ("lines", "hint"),
    [
        (["inspect"], "rewrite model.onnx --params 0.5 --calib DATA"),
        (["rewrite --rank 8 -o a.onnx", "inspect a.onnx"], "check a.onnx --against ORIGINAL.onnx --data DATA"),
        (["rewrite --mcbn -o a.onnx", "inspect a.onnx"], "record a.onnx --data TRAINING_DATA"),
        (["bundle --stats stats.npz --passes 2 -o a.onnx", "inspect a.onnx"], "bench a.onnx"),
        (["rewrite --rank 32 -o a.onnx"], "check a.onnx --against model.onnx --data DATA"),
        (
            ["rewrite --rank 32 -o a.onnx --data test.npz --device cpu"],
            "bench a.onnx --against model.onnx --device cpu",
        ),
        (
            ["rewrite --rank 8 -o a.onnx", "check a.onnx --against model.onnx"],
            "check a.onnx --against model.onnx --data DATA",
        ),
        (
            ["rewrite --rank 8 -o a.onnx", "check a.onnx --against model.onnx --data test.npz"],
            "bench a.onnx --against model.onnx",
        ),
        (["check model.onnx --against model.onnx --data test.npz"], None),
        (["bench --against model.onnx --seconds 0 --batch-size 1"], None),
        (
            ["sweep --ranks 8 --data test.npz --layers 'conv*' --layers fc1"],
            "rewrite model.onnx --rank K --layers 'conv*' --layers fc1",
        ),
    ],
)
def test_a_hint_gives_a_step_that_is_still_to_do(cli, lines, hint):
    results = [cli(line) for line in lines]
    assert [result.exit_code for result in results] == [0] * len(lines)
    hints = [line.removeprefix("Next: lrx ") for line in results[-1].stdout.splitlines() if line.startswith("Next")]
    assert hints == ([hint] if hint else [])


@pytest.mark.parametrize(("option", "advised"), [("", True), ("-o out.npz", False), ("--csv out.csv", False)])
def test_saving_is_advised_only_if_nothing_was_saved(cli, option, advised):
    printed = cli(f"sample --stats stats.npz --data test.npz --passes 2 {option}").stdout
    assert "Ran 597 inputs" in printed
    assert ("add -o" in printed) == advised


def test_the_hinted_bundle_gives_what_was_sampled(cli):
    options = "--method fast --passes 8 --seed 2 --reject-rate 0.1 --holdout test.npz"
    printed = cli(f"sample --stats stats.npz --data test.npz {options}").stdout
    assert printed.splitlines()[-1] == f"Next: lrx bundle model.onnx --stats stats.npz {options}"

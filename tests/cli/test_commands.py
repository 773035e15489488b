import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.graphs import normal, saved

LINES = [
    "inspect",
    "rewrite --rank 8 --mcbn",
    "check --data test.npz --against model.onnx",
    "sweep --ranks 8,4 --data test.npz",
    "sample --stats stats.npz --data test.npz --passes 4 --ood odd.npz --reject-rate 0.1",
    "record --data train.npz --draws 4",
    "bundle --stats stats.npz",
    "bench --seconds 0 --batch-size 1",
]
PRINTED = {
    "inspect": r"fc1 +Gemm +128×1024 +131,072 +131,072 +114",
    "rewrite": r"fc1 +8 +131,072 → 9,216",
    "check": r"model.onnx +9\d.\d\d .* 100.00 +0 +0 +0",
    "sweep": r"\n +4 +5,160 ",
    "sample": r"rejects \d+.\d% of --data and \d+.\d% of --ood",
    "record": r"4 BatchNorm layers for 4 batches of 32 inputs",
    "bundle": r"returns probs, entropy, mutual_information and novelty",
    "bench": r"model.onnx +1 +\d",
}


@pytest.mark.parametrize("line", LINES)
def test_json_is_all_of_stdout_and_tables_are_the_default(cli, line):
    tables = cli(line.replace(" ", " model.onnx ", 1))
    assert tables.exit_code == 0 and "{" not in tables.stdout and "None" not in tables.stdout
    assert re.search(PRINTED[line.split()[0]], tables.stdout)
    assert json.loads(cli(f"{line} model.onnx --json").stdout)["model"] == "model.onnx"


def test_the_contracts_json_keys(cli):
    found = json.loads(cli("check --data test.npz --against model.onnx --device cpu --json").stdout)
    assert (found["device"], found["agreement"], found["kl"]) == ("cpu", 100, 0)
    assert 90 < found["top1"] == found["reference"]["top1"] <= found["top5"] and found["nll"] > 0


def test_the_default_model_and_the_exit_status(cli):
    assert "Using model.onnx" in cli("rewrite --rank 2").stderr
    assert cli("rewrite --rank 3").exit_code == 0
    assert "model.onnx, model.rank2.onnx, model.rank3.onnx" in cli("check --data test.npz").stderr
    assert cli("check model.rank2.onnx --against model.onnx --data test.npz --max-drop 1").exit_code == 1
    assert cli("check model.rank2.onnx --against model.onnx --data test.npz --max-drop 99").exit_code == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("inspect absent.onnx", "no such file"),
        ("inspect cut.onnx", "truncated"),
        ("inspect test.npz", "not an ONNX model"),
        ("export absent.pt", "no such file"),
        ("export model.onnx --arch-args [1]", "JSON object"),
        ("rewrite --rank 0", "--rank 0: expected 1 or more"),
        ("rewrite", "Say what to rewrite"),
        ("rewrite --rank 4 --ratio 0.5", "Give one"),
        ("rewrite --params 50 --calib train.npz", "between 0 and 1"),
        ("rewrite --rank 5000", "--macs"),
        ("rewrite --rank 4 --layers nothing", "matches no layer"),
        ("rewrite --rank 4 -o model.onnx", "is an input"),
        ("rewrite --rank 4 -o absent/out.onnx", "does not exist"),
        ("rewrite --load-ranks test.npz", "not a ranks file"),
        ("rewrite linear.onnx --mcbn", "no BatchNormalization"),
        ("check model.onnx --data wide.npy --against model.onnx", "shape"),
        ("check model.onnx --data test.npz --max-drop 1", "--against"),
        ("check model.onnx --data test.npz --device tpu", "expected auto"),
        ("check model.onnx --data test.npz --device cuda:99", "cuda:99"),
        ("check model.onnx --data test.npz --batch-size 0", "--batch-size 0"),
        ("check model.onnx --data test.npz --mean x --std 1", "expected numbers"),
        ("check model.onnx --data test.npz --report test.npz", ".html"),
        ("sweep model.onnx --data test.npz --ranks 4,0", "1 or more"),
        ("record model.onnx --data train.npz -o train.npz", "is an input"),
        ("sample linear.onnx --stats stats.npz --data test.npz", "another model"),
        ("sample model.onnx --stats test.npz --data test.npz", "not a statistics file"),
        ("sample model.onnx --stats stats.npz --data test.npz -o stats.npz", "is an input"),
        ("sample model.onnx --stats stats.npz --data test.npz --passes 65", "only 64 draws"),
        ("sample model.onnx --stats stats.npz --data test.npz --method best", "expected one of"),
    ],
)
def test_a_mistake_gives_one_message_and_status_2_and_changes_nothing(cli, line, cause):
    Path("cut.onnx").write_bytes(Path("model.onnx").read_bytes()[:5000])
    saved("linear.onnx", "g (float[N, 8] x) => (float[N, 8] y) { y = MatMul(x, w) }", w=normal(8, 8))
    np.save("wide.npy", normal(4, 1, 8, 9))
    before = {file: file.read_bytes() for file in Path().iterdir()}
    result = cli(line)
    assert (result.exit_code, result.stdout, result.stderr.count("error:")) == (2, "", 1)
    assert cause in result.stderr.splitlines()[-1]
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_odd_paths_work_and_print_as_typed(cli):
    name = "my [bold]modèle (1) $(x).onnx"
    shutil.copy("model.onnx", name)
    printed = cli(f"rewrite {shlex.quote(name)} --rank 4").stdout.splitlines()
    assert printed[-2] == "Wrote my [bold]modèle (1) $(x).rank4.onnx."
    assert shlex.split(printed[-1])[5] == name


@pytest.mark.parametrize(
    ("line", "absent"),
    [("--help", {"torch", "onnx", "numpy"}), *((line, {"torch", "matplotlib"}) for line in LINES[1:3])],
)
def test_a_command_loads_only_what_it_needs(cli, line, absent):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "lrx", *line.split()], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert not absent & {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}

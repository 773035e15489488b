"""What `rewrite` and `inspect` show of precisions and of the search."""

import json
import re
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def few(cli, no_clock):
    np.savez("few.npz", x=np.load("train.npz")["x"][:150])
    return cli


def test_precision_alone_shows_each_layer_and_the_bytes(few):
    printed = few("rewrite --precision int8 --calib few.npz --layers 'conv*' -o a.onnx").stdout
    assert re.findall(r"^(\w+) +(int8|fp32) ", printed, re.MULTILINE) == [
        *((f"conv{n}", "int8") for n in (1, 2, 3)),
        *((f"fc{n}", "fp32") for n in (1, 2)),
    ]
    assert "2 layers stayed above int8 (fc1 and fc2). For each: --layers does not name it." in printed
    assert re.findall(r"^(weights|MACs|bytes) ", printed, re.MULTILINE) == ["bytes"]
    assert "The speed-up is" in printed and "not measured" not in printed
    assert printed.splitlines()[-1] == "Next: lrx check a.onnx --against model.onnx --data DATA"
    listed = few("inspect a.onnx").stdout
    assert re.search(r"conv2 +Conv +64×32×3×3 +int8 +18,432 +294,912", listed) and "Next: lrx check" in listed


def test_an_unmeasured_result_says_so(few):
    printed = few("rewrite --precision fp16").stdout
    assert "were not measured" in printed and "only --calib DATA can show" in printed


def test_float16_is_to_be_timed_on_a_gpu(few):
    printed = few("rewrite --precision fp16 --calib few.npz --data test.npz --device cpu -o a.onnx").stdout
    assert printed.splitlines()[-1] == "Next: lrx bench a.onnx --against model.onnx --device cuda"


def test_the_json_and_the_report_show_the_same_frontier(few):
    line = "rewrite --max-drop 5 --optimize speed --precision int8 --calib few.npz --layers fc1 --report a.html --json"
    result = json.loads(few(line).stdout)
    page = Path("a.html").read_text(encoding="utf-8")
    assert len(result["frontier"]) > 1 and "The models that the search tried" in page
    for each in result["frontier"]:
        assert f">{each['bytes']:,}<" in page and f">{each['speedup']['value']:.2f}<" in page
    assert page.count(">chosen<") == 1
    assert f"did not see, the drop is {result['confirmed_drop']['value']:.2f} expected points" in page
    assert f"The speed-up is {result['speedup']['value']:.2f}× ({result['speedup']['low']:.2f} to" in page

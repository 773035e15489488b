"""Tables with categorical columns, against scikit-learn's encoders."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, scale
from torch import nn
from typer.testing import CliRunner

import lrx
from lrx.cli.main import app
from lrx.core.errors import LrxError
from tests.graphs import run

RNG = np.random.default_rng(0)
AGE = RNG.normal(40, 9, (200, 1)).round(2)
SIZE = RNG.choice(["low", "Average", "high"], (200, 1))
PRICE = RNG.normal(900, 50, (200, 1)).round(2)
CODES = OrdinalEncoder().fit_transform(SIZE)
ONE_HOT = OneHotEncoder(sparse_output=False).fit_transform(SIZE)
OWN_ORDER = OrdinalEncoder(categories=[["low", "Average", "high"]]).fit_transform(SIZE)


def trained_on(*features, sizes=SIZE):
    """A linear model of these features, and a table whose target it predicts exactly."""
    x = torch.from_numpy(np.hstack(features)).float()
    net = nn.Linear(x.shape[1], 1).requires_grad_(False)
    net.weight[0] = torch.tensor([3.0, -2, 1, 5, -4])[: x.shape[1]]
    cells = np.hstack([AGE, sizes, PRICE, net(x).numpy()])
    np.savetxt("train.csv", cells, "%s", ",", header="age,size,price,y", comments="")
    return net


def exported(net, **options):
    path = lrx.export(net, standardize="train.csv", target="y", task="regression", **options).output
    assert lrx.check(path, "train.csv").rmse < 1e-4
    return json.loads({entry.key: entry.value for entry in onnx.load(path).metadata_props}["lrx.preprocessing"])


@pytest.mark.parametrize(
    ("features", "columns"),
    [
        ((scale(AGE), scale(PRICE), ONE_HOT), "age price size=Average size=high size=low"),
        ((scale(ONE_HOT[:, 1:]), scale(AGE), scale(PRICE)), "size=high size=low age price"),
        ((scale(AGE), CODES, scale(PRICE)), "age size price"),
    ],
)
def test_the_encoding_is_found_and_goes_into_the_graph(features, columns):
    net = trained_on(*features)
    assert exported(net)["columns"] == columns.split()
    raw = lrx.rewrite("model.onnx", raw_input=True).output
    assert lrx.check(raw, "train.csv").rmse < 1e-4
    order = dict.fromkeys(name.partition("=")[0] for name in columns.split())
    rows = np.hstack([{"age": AGE, "size": CODES, "price": PRICE}[name] for name in order]).astype(np.float32)
    np.testing.assert_allclose(run(raw, input=rows)[0], net(torch.from_numpy(np.hstack(features)).float()), atol=1e-4)
    for unknown in (3, -1, 0.5, np.nan):
        rows[7, list(order).index("size")] = unknown
        with pytest.raises(Exception, match="unknown_category"):
            run(raw, input=rows)


def test_categories_in_an_order_of_their_own_must_be_listed():
    net = trained_on(scale(AGE), scale(OWN_ORDER), scale(PRICE))
    with pytest.raises(LrxError, match="--categories size="):
        exported(net)
    torch.save(net, "model.pt")
    line = "export model.pt --standardize train.csv --target y --categories size=low,Average,high"
    assert CliRunner().invoke(app, line.split(), catch_exceptions=False).exit_code == 0
    assert lrx.check("model.onnx", "train.csv").rmse < 1e-4


def test_columns_name_the_indicators_of_a_column_of_numbers():
    net = trained_on(ONE_HOT[:, [2, 0]], scale(PRICE), sizes=CODES * 5 + 5)
    stored = exported(net, columns=["size=15", "size=5", "price"])
    assert stored["categories"] == {"size": ["5", "10", "15"]}


def test_cells_match_their_category_in_any_case_and_others_are_named():
    net = nn.Linear(2, 1)
    named = {"columns": ["size=low", "size=high"], "categories": {"size": ["low", "high", "Total"]}}
    lrx.export(net, normalize="none", target="y", task="regression", **named)
    y = net(torch.tensor([[0.0, 1], [0, 0]])).ravel().tolist()
    Path("test.csv").write_text(f"size;y\nHIGH;{y[0]}\nTotal;{y[1]}\n")
    result = lrx.check("model.onnx", "test.csv")
    assert (result.inputs, result.rmse) == (2, pytest.approx(0, abs=1e-6))
    Path("test.csv").write_text("size;y\nlow;1\nhuge;2\n")
    with pytest.raises(LrxError, match="line 3, column 'size' has 'huge', which is none of"):
        lrx.check("model.onnx", "test.csv")


def test_a_width_that_no_usual_encoding_gives_is_refused():
    trained_on(AGE, CODES, PRICE)
    with pytest.raises(LrxError, match="takes 9 features, but the usual ways to encode size give 3, 4, 5"):
        exported(nn.Linear(9, 1))

from dataclasses import asdict

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.data.labels.encoder import Labels
from lrx.data.readers.training_tables import standardization
from tests.data.opening import THREE_CLASSES, everything, opened

VALUE = Labels(Task.REGRESSION, 1)


@pytest.fixture
def read(tmp_path):
    def read(text, labels=VALUE, **named):
        (tmp_path / "t.csv").write_bytes(text.encode())
        x, y = everything(opened(tmp_path / "t.csv", (2,), labels, **{"normalize": "none", "target": "y"} | named))
        return x.tolist(), None if y is None else y.ravel().tolist()

    return read


def test_standardization_matches_scikit_learn(tmp_path, monkeypatch):
    monkeypatch.setattr("lrx.data.tabular.numeric_tables.BLOCK_CELLS", 28)
    table = np.random.default_rng(0).normal([1e9, 0.1, -3, 50], [2, 0, 0.01, 9], (200, 4))
    np.savetxt(tmp_path / "t.csv", table, delimiter=",", header="a,b,c,y")
    stored = standardization(tmp_path / "t.csv", "Y")
    scaler = StandardScaler().fit(table)
    assert (stored.columns, stored.target) == (("a", "b", "c"), "y")
    np.testing.assert_allclose([*stored.mean, stored.target_mean], scaler.mean_)
    np.testing.assert_allclose([*stored.std, stored.target_std], scaler.scale_)
    x, y = everything(opened(tmp_path / "t.csv", (3,), VALUE, **asdict(stored)), 64)
    np.testing.assert_allclose(x, scaler.transform(table)[:, :3], atol=1e-5)
    np.testing.assert_array_equal(y, table[:, 3:])


@pytest.mark.parametrize(
    "text",
    [
        "a,b,y\n1.5,2000,3.25\n-4,5,6\n",
        "\ufeffResults 2024;;\r\n\r\nA;B;Y;\r\n1,5;2.000;3,25;\r\n;;\r\n−4;5;6;\r\n",
        'y,note,b,a\n3.25,"x, z","2,000",1.5\n6,,5,-4\n',
        "a\tb\ty\n1.5\t2e3\t3.25\n-4\t5\t6",
        "# a b y\n  1.5   2000 3.25\n# pause\n-4 5 6\n",
        "part a b y\nS1 1,5 2000 3,25\nS2 -4,0 5 6,0\n",
        "a b y\n1,5 2000 3,25\n-4,0 5 6,0\n",
        '"a" ,"b" ,"y" ,note\n1.5,2000,3.25,"two\nlines"\n"-4" ,5,6,\n',
        "Report,2024,5\na,b,y\n1.5,2000,3.25\n-4,5,6\n",
        "a b y\n# y is strength\n1.5 2000 3.25\n-4 5 6\n",
        "a,b,y,photo\n1.5,2000,3.25,1.png\n-4,5,6,2.png\n",
        ",a,b,y\n0, 1.5, 2000, 3.25\n1, -4, 5, 6\n",
    ],
)
def test_every_spelling_of_a_table_reads_alike(read, text):
    assert read(text, columns=("a", "b")) == ([[1.5, 2000], [-4, 5]], [3.25, 6])


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("a,b\n# checked\n1,2\n3,6", ("a", "b")),
        ("a,b\n# dry, wet\n1,2\n3,6", ("a", "b")),
        ("Trial 7\n# a,b\n1,2\n3,6", ("a", "b")),
        ("Results of the trial\n# a b\n1 2\n3 6", ("a", "b")),
        ("Rows,2\na,b\n1,2\n3,6", ("a", "b")),
        ("Trial\n,0,1\n0,1,2\n1,3,6", ("0", "1")),
        ("Trial\n1,2\n3,6", ("1", "2")),
    ],
)
def test_the_header_is_found_without_a_target(tmp_path, text, columns):
    (tmp_path / "t.csv").write_text(text)
    stored = standardization(tmp_path / "t.csv", None)
    assert (stored.columns, stored.mean) == (columns, (2, 4))


def test_a_header_that_may_be_data_is_pointed_out(read, caplog):
    caplog.set_level("INFO", "lrx")
    assert read("x1,2\n3,4", target=None) == ([[3, 4]], None)
    assert "the row x1, 2 is taken as the header" in caplog.text


def test_a_comment_that_names_an_image_does_not_make_a_label_list(read):
    assert read("# read off plot.png\na,b,y\n1,2,3") == ([[1, 2]], [3])


def test_a_table_with_very_long_lines(tmp_path):
    table = np.random.default_rng(0).normal(size=(2, 8000))
    np.savetxt(tmp_path / "t.csv", table, delimiter=",")
    x, _ = everything(opened(tmp_path / "t.csv", (8000,), normalize="none"))
    np.testing.assert_array_equal(x, table.astype(np.float32))


def test_which_columns_are_features(read):
    assert read("1,2,3\n4,5,6", target="1") == ([[2, 3], [5, 6]], [1, 4])
    assert read(",a,y,b\n0,1,unchecked,3", None) == ([[1, 3]], None)
    assert read("# a,b,c\n0,1,2\n3,4,5", target="a") == ([[1, 2], [4, 5]], [0, 3])
    assert read("Measured values of y\n# a b y\n1 2 3") == ([[1, 2]], [3])
    assert read("a,b,y\n1,2,y\n3,4,n", THREE_CLASSES, classes=("n", "y", "maybe")) == ([[1, 2], [3, 4]], [1, 0])
    assert read("b,a\n1,2", columns=("a", "b")) == ([[2, 1]], None)
    assert read("2023,2024,y\n1,2,Emu", THREE_CLASSES, classes=("cat", "emu", "dog")) == ([[1, 2]], [1])


@pytest.mark.parametrize(
    ("text", "named", "message"),
    [
        ("a,b,y\n1,2,3", {"normalize": None}, "--standardize"),
        ("a,b,y\n1,2,3", {"target": None}, "3 feature columns.*--target"),
        ("a,b,z\n1,2,3", {}, "no column 'y'"),
        ("a,c,y\n1,2,3", {"columns": ("a", "b")}, r"lacks the model's column\(s\) b"),
        ("a,a,y\n1,2,3", {}, "2 columns named 'a'"),
        ("a,b,y\nNA,NA,3\n1,2,3\n1,2,3", {}, "line 2, column 'a' has 'NA'"),
        ("?,2\n1,2\n1,2", {"target": None}, "line 1, column '1'"),
        ("1,\n1,2\n1,2", {"target": None}, "line 1, column '2' is empty"),
        ("a,b\n1,\n1,2\n1,2", {"target": None}, "line 2, column 'b' is empty"),
        ("a,b\n<5,2\n1,2\n1,2", {"target": None}, "line 2, column 'a' has '<5'"),
        ("1,,\n1,2,3\n1,2,3", {"target": "3"}, "line 1, column '2' is empty"),
        ("a,b,y\n1,2,3\n1,,3", {}, "line 3, column 'b' is empty"),
        ("a,b,y\n1,2,3\n1,inf,3", {}, "not a finite number"),
        ("a,b,y\n1,2,3\n1,2,5,3", {}, "line 3 has 4 cells"),
        ("a;b;y\n1,234;2;3", {}, "decimals or thousands"),
        ("a;b;y\n1,5;2.5;3", {}, "decimal mark"),
        ('a,b,y,n\n1,2,3,"5 in\n4,5,6,x\n7,8,9,"6 in\n', {"columns": ("a", "b")}, "line 2 cannot be split.*quotes"),
        ("a,b,y\n", {}, "neither rows of numbers"),
    ],
)
def test_mistakes_in_a_table_are_named(read, text, named, message):
    with pytest.raises(LrxError, match=message):
        read(text, **named)


@pytest.mark.parametrize("odd", ["7,8,9", '"7",8,9', "\n7,8,9", "# a note\n7,8,9", " 7 , 8 ,9,", ",,\n7,8,9"])
def test_an_odd_line_far_down_a_table_changes_nothing(tmp_path, monkeypatch, odd):
    monkeypatch.setattr("lrx.data.tabular.numeric_tables.BLOCK_CELLS", 1)
    rows = np.random.default_rng(0).integers(100, size=(301, 3))
    rows[250] = 7, 8, 9
    lines = ["a,b,y", *(",".join(map(str, row)) for row in rows), "Total,1,1"]
    lines[251] = odd
    (tmp_path / "t.csv").write_text("\n".join(lines))
    x, y = everything(opened(tmp_path / "t.csv", (2,), Labels(Task.REGRESSION, 1), normalize="none", target="y"), 512)
    np.testing.assert_array_equal(np.hstack([x, y]), rows)

"""Tables and lists as spreadsheets, pandas and R save them."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from lrx.core.errors import LrxError
from lrx.core.preprocessing import Preprocessing
from lrx.core.tasks import Task
from lrx.data.labels.class_lists import read_classes, with_classes
from lrx.data.labels.encoder import Labels
from lrx.data.readers.training_tables import standardization
from tests.data.opening import THREE_CLASSES, dots, everything, opened, read_dots

VALUE = Labels(Task.REGRESSION, 1)
NUMBERS = np.random.default_rng(0).uniform(1, 9, (12, 3)).round(3)
FRAME = pd.DataFrame(NUMBERS, columns=["Größe", "€ paid", "y"])
SHUFFLED = np.random.default_rng(1).permutation(12) * 3
NAMES = [f"é{i}.png" for i in range(12)]


def like_r(frame, path, separator):
    frame.set_axis([f"row {i}" for i in range(len(frame))]).to_csv(path, sep=separator, index_label=False, quoting=2)


WRITERS = {
    "cp1252.csv": lambda frame, path: frame.to_csv(path, index=False, encoding="cp1252"),
    "utf-16.txt": lambda frame, path: frame.to_csv(path, index=False, encoding="utf-16", sep="\t"),
    "utf-16-le.txt": lambda frame, path: frame.to_csv(path, index=False, encoding="utf-16-le"),
    "indexed.xlsx": lambda frame, path: frame.to_excel(path),
    "lowered.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=2),
    "plain.parquet": lambda frame, path: frame.to_parquet(path),
    "shuffled.parquet": lambda frame, path: frame.set_axis(SHUFFLED).to_parquet(path),
    "reset.csv": lambda frame, path: frame.set_axis(SHUFFLED).reset_index().to_csv(path),
    "twice.csv": lambda frame, path: frame.reset_index(names="Unnamed: 0").to_csv(path),
    "r.csv": lambda frame, path: like_r(frame, path, ","),
    "r.tsv": lambda frame, path: like_r(frame, path, "\t"),
    "r.txt": lambda frame, path: like_r(frame, path, " "),
}


def read_table(path, width=2, labels=VALUE, **named):
    return everything(opened(path, (width,), labels, **{"normalize": "none", "target": "y"} | named))


@pytest.mark.parametrize("name", WRITERS)
def test_a_table_keeps_its_names_and_values(tmp_path, name):
    WRITERS[name](FRAME, tmp_path / name)
    stored = standardization(tmp_path / name, "y")
    assert stored.columns == ("Größe", "€ paid")
    np.testing.assert_allclose(stored.mean, NUMBERS[:, :2].mean(axis=0))
    np.testing.assert_allclose(np.hstack(read_table(tmp_path / name)), NUMBERS, rtol=1e-6)


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("name", WRITERS)
def test_a_label_list_keeps_its_files_and_labels(tmp_path, name, labelled):
    dots(tmp_path, *NAMES)
    labels = [2, 0, 1] * 4 if labelled else None
    WRITERS[name](pd.DataFrame({"file": NAMES} | ({"kind": labels} if labelled else {})), tmp_path / name)
    assert read_dots(tmp_path / name) == (list(range(12)), labels)


@pytest.mark.parametrize("index", [range(12), range(1, 13), SHUFFLED])
@pytest.mark.parametrize("separator", [",", " "])
def test_row_numbers_without_a_header_are_no_labels(tmp_path, index, separator):
    dots(tmp_path, *NAMES)
    frame = pd.DataFrame({"file": NAMES}, index=index)
    frame.to_csv(tmp_path / "l.csv", header=False, sep=separator)
    assert read_dots(tmp_path / "l.csv", Labels(Task.CLASSIFICATION, 40))[1] is None
    assert read_dots(tmp_path / "l.csv", Labels(Task.CLASSIFICATION, 40), target="1")[1] == list(index)
    frame.assign(label=[2, 0, 1] * 4).to_csv(tmp_path / "l.csv", header=False, sep=separator)
    assert read_dots(tmp_path / "l.csv")[1] == [2, 0, 1] * 4


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("filler", [65535, 200_000])
def test_an_accent_far_into_a_file(tmp_path, encoding, filler):
    names = ("a" * (filler - 1), "é", "€" * 70_000)
    (tmp_path / "c.txt").write_bytes("\n".join(names).encode(encoding))
    assert read_classes(tmp_path / "c.txt").names == names


def test_the_sheet_with_the_data_is_read(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Measured in 2024", 7])
    sheet = workbook.create_sheet("train")
    for row in (["a", "b", "y"], [1.234, True, 3], [], [4, False, 6]):
        sheet.append(row)
    workbook.save(tmp_path / "t.xlsx")
    np.testing.assert_allclose(np.hstack(read_table(tmp_path / "t.xlsx")), [[1.234, 1, 3], [4, 0, 6]])
    sheet["A4"] = "four"
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(LrxError, match="line 4, column 'a' has 'four'"):
        read_table(tmp_path / "t.xlsx")
    workbook.copy_worksheet(sheet).title = "test"
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(LrxError, match="'train', 'test' all hold data"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("a,b,y\n1,2,3")
    with pytest.raises(LrxError, match=f"{name}: is cut short, damaged"):
        read_table(tmp_path / name)


@pytest.mark.parametrize("name", ["cp1252.csv", "indexed.xlsx", "plain.parquet"])
def test_true_and_false_are_one_and_zero(tmp_path, name):
    truths = NUMBERS > 5
    WRITERS[name](pd.DataFrame(truths, columns=["a", "b", "y"]), tmp_path / name)
    x, y = read_table(tmp_path / name, labels=Labels(Task.BINARY, 1))
    np.testing.assert_array_equal(np.column_stack([x, y]), truths)


def with_foot(path, *foot):
    rows = {f"S{i}": row for i, row in enumerate(NUMBERS)} | dict(foot)
    pd.DataFrame(rows.values(), index=list(rows), columns=["a", "b", "y"]).round(3).to_csv(path)
    return path


@pytest.mark.parametrize(
    "words", [["Total"], ["GRAND TOTAL:"], ["Summe"], ["Average"], ["count", "mean", "std", "max"]]
)
def test_totals_are_left_out(tmp_path, words):
    path = with_foot(tmp_path / "t.csv", *((word, NUMBERS.sum(axis=0)) for word in words))
    np.testing.assert_allclose(np.hstack(read_table(path)), NUMBERS, rtol=1e-6)
    np.testing.assert_allclose(standardization(path, "y").mean, NUMBERS[:, :2].mean(axis=0))


@pytest.mark.parametrize(
    "foot",
    [
        [("", NUMBERS.sum(axis=0))],
        [("Yhteensä", [NUMBERS[:, 0].mean(), NUMBERS[:, 1].sum(), 1])],
        [("Subtotal", NUMBERS.sum(axis=0)), ("S13", NUMBERS[0])],
    ],
)
def test_other_totals_are_refused_by_line(tmp_path, foot):
    with pytest.raises(LrxError, match=r"line 14 .*totals"):
        read_table(with_foot(tmp_path / "t.csv", *foot))


def test_names_and_grades_are_no_totals(tmp_path):
    (tmp_path / "t.csv").write_text("who,a,b,y\nAverage,1,2,3\nGood,4,5,6\nAverage,7,8,9\nMax,1,1,2")
    assert read_table(tmp_path / "t.csv", columns=("a", "b"))[1].ravel().tolist() == [3, 6, 9, 2]


@pytest.mark.parametrize("header", [(2021, 2022, 2023), (900.5, 700.1, 420.7), (1, 2, 3), (0, 1)])
@pytest.mark.parametrize("name", ["cp1252.csv", "indexed.xlsx", "plain.parquet"])
def test_a_header_of_numbers_is_no_input(tmp_path, name, header):
    names = tuple(map(str, header))
    numbers = NUMBERS[:, : len(names)]
    WRITERS[name](pd.DataFrame(numbers, columns=names), tmp_path / name)
    assert standardization(tmp_path / name, None).columns == names
    x, y = read_table(tmp_path / name, len(names) - 1, columns=names[:-1], target=names[-1])
    np.testing.assert_allclose(np.hstack([x, y]), numbers, rtol=1e-6)


def test_a_first_row_in_rising_order_is_an_input(tmp_path):
    numbers = np.sort(NUMBERS, axis=1)
    np.savetxt(tmp_path / "t.csv", numbers, delimiter=",")
    np.testing.assert_allclose(np.hstack(read_table(tmp_path / "t.csv", target="3")), numbers, rtol=1e-6)


@pytest.mark.parametrize("name", sorted(WRITERS.keys() - {"reset.csv"}))
def test_a_class_list_from_a_data_frame(tmp_path, name):
    WRITERS[name](pd.DataFrame({"class_name": NAMES}), tmp_path / name)
    assert read_classes(tmp_path / name).names == tuple(NAMES)


def test_labels_count_as_the_class_list_does(tmp_path):
    dots(tmp_path, "a.png", "b.png")
    (tmp_path / "c.txt").write_text("1 cat\n2 dog\n3 bird")
    stored = with_classes(Preprocessing(), tmp_path / "c.txt").to_json()
    loaded = Preprocessing.from_json(stored)
    assert loaded.overridden_by(Preprocessing(classes=("a", "b", "c"))).first_label is None
    named = {"classes": loaded.classes, "first_label": loaded.first_label}

    def labels(first, second, **named):
        (tmp_path / "l.csv").write_text(f"a.png,{first}\nb.png,{second}")
        return read_dots(tmp_path / "l.csv", **named)[1]

    assert labels(2, 1, **named) == [1, 0]
    assert labels(3, "dog", **named) == [2, 1]
    assert labels(2, 0, **named) == [2, 0]
    with pytest.raises(LrxError, match="line 2: the label 4 is out of range"):
        labels(1, 4, **named)
    with pytest.raises(LrxError, match="count from 1"):
        labels(1, 3)
    (tmp_path / "t.csv").write_text("a,b,y\n5,5,1\n6,6,2")
    assert read_table(tmp_path / "t.csv", labels=THREE_CLASSES, **named)[1].tolist() == [0, 1]
    with pytest.raises(LrxError, match="counts from 1"):
        opened((np.ones((2, 1)), [1, 2]), (1,), THREE_CLASSES, **named)

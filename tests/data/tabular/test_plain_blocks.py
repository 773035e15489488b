"""Arrow must give what reading row by row gives: the same numbers, or the same refusal."""

import numpy as np
import pytest

from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.data.labels.encoder import Labels
from lrx.data.tabular import plain_blocks
from lrx.data.tabular.numeric_tables import open_table
from tests.data.opening import everything, opened

CATEGORIES = {"c": ("red", "Mean", "7")}
ODD_CELLS = ["", " ", "NA", "inf", "1e999", "1_0", "0x10", "+3", " 4 ", "−5", "1.5", "1,5", "1 000", "True", "07", "\0"]
ODD_CELLS += [
    '"2"',
    ' "red" ',
    '\t"red"',
    '"5 in',
    '5" x',
    '"a,b;c"',
    '"a\nb"',
    '""',
    "RED",
    "# x",
    "#3",
    "Total",
    "Max",
]
ODD_CELLS += ["\ufeff1", "1\n", "1\r", "1\n\n", "1;2,3"]


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(plain_blocks, "FEWEST_BYTES", 0)
    monkeypatch.setattr(plain_blocks, "BLOCK_CHARACTERS", 40)
    monkeypatch.setattr(plain_blocks, "_COLUMN_CHARACTERS", 1)


def outcome(path, labels):
    try:
        data = opened(path, (2,), labels, normalize="none", target="y", columns=("a", "c"), categories=CATEGORIES)
        return [values.tolist() for values in everything(data)]
    except LrxError as error:
        return str(error)


@pytest.mark.parametrize("odd", ODD_CELLS, ids=ascii)
def test_an_odd_cell_reads_as_it_does_row_by_row(tmp_path, monkeypatch, odd):
    rng = np.random.default_rng(list(odd.encode()))
    for column in range(4):
        separator, mark = [",.", ";,", "\t."][rng.integers(3)]
        order = rng.permutation(4)
        rows = [[f"{row}{mark}25", CATEGORIES["c"][row % 3], str(row % 2), f"n{row}"] for row in range(12)]
        rows[rng.integers(6, 12)][column] = odd
        lines = [separator.join(row[place] for place in order) for row in [["a", "c", "y", "note"], *rows]]
        (tmp_path / "t.csv").write_text("\n".join(lines), "utf-8", newline=rng.choice(["\n", "\r\n"]))
        labels = [Labels(Task.REGRESSION, 1), Labels(Task.CLASSIFICATION, 8)][rng.integers(2)]
        with monkeypatch.context() as patch:
            patch.setattr(plain_blocks, "FEWEST_BYTES", 1 << 30)
            expected = outcome(tmp_path / "t.csv", labels)
        assert outcome(tmp_path / "t.csv", labels) == expected


def test_quoted_words_and_decimal_commas_are_plain_up_to_the_totals(tmp_path):
    lines = ["Results", '"c";"a"', *(f'"red";{row},5' for row in range(30)), "Total;450"]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    table = open_table(tmp_path / "t.csv", ["a", "c"], CATEGORIES)
    totals = []
    blocks = list(table.blocks(totals=totals))
    assert not any(block.columns[1].is_text for block in blocks[:-1])
    assert np.concatenate([block.lines for block in blocks]).tolist() == list(range(3, 33))
    assert np.vstack([table.numbers(block, [0, 1]) for block in blocks]).tolist() == [[0, n + 0.5] for n in range(30)]
    assert (len(blocks) > 3, totals) == (True, [33])

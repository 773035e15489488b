"""The pages that --report writes."""

import shlex
import shutil
from html.parser import HTMLParser
from itertools import combinations
from pathlib import Path

import matplotlib
import numpy as np
import onnx
import pytest
from PIL import Image

import lrx
from lrx.cli.charts import charts_of
from lrx.cli.charts.figures import STYLE
from tests.graphs import normal, saved


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("line", "pictures"),
    [
        ("inspect", 2),
        ("rewrite --rank 8 --mcbn", 2),
        ("check --data test.npz --against model.onnx", 1),
        ("sweep --ranks 8,4 --data test.npz", 1),
        ("sample --stats stats.npz --data test.npz --passes 4 --ood odd.npz --reject-rate 0.1", 6),
        ("sample --stats stats.npz --data test.npz --method plain --coverage 0.9", 6),
    ],
)
def test_a_report_is_one_page_that_needs_nothing_else_and_says_what_made_it(cli, line, pictures):
    assert cli(f"{line} --report out.html").exit_code == 0
    page = Page("out.html")
    links = [attrs.get("src") or attrs.get("href") for _, attrs in page.tags if {"src", "href"} & attrs.keys()]
    assert len(links) == pictures and all(link.startswith("data:image/png") for link in links)
    assert f"lrx {line} --report out.html" in page.text
    assert ("test.npz (--data)" in page.text) == ("--data" in line)
    assert str(Path.cwd()) not in page.text


def test_a_layers_name_stays_text(cli):
    source = onnx.load("model.onnx")
    name = "<script>alert(1)</script>[red]$\\nonsense{$"
    source.graph.node[0].name = name + "\x1b[2J"
    onnx.save(source, "model.onnx")
    printed = cli("inspect --report out.html").stdout
    assert name + "\\x1b[2J" in printed and "\x1b" not in printed
    page = Page("out.html")
    assert name in page.text and "script" not in [tag for tag, _ in page.tags]


def test_the_command_line_and_long_class_names_stay_whole_and_stay_text(cli):
    data = "a &amp; b's.npz"
    shutil.copy("test.npz", data)
    name = "<i>great white shark, Carcharodon carcharias, 鮫 of kind "
    Path("classes.txt").write_text("\n".join(name + kind for kind in "abcdefghij"), encoding="utf-8")
    line = f"sample --stats stats.npz --data {shlex.quote(data)} --passes 2 --classes classes.txt --report out.html"
    assert cli(line).exit_code == 0
    page = Page("out.html")
    assert f"lrx {line}" in page.text
    assert page.text.count(f"predicted: {name}") == 24
    assert "i" not in [tag for tag, _ in page.tags]


def test_pictures_that_a_list_names_by_absolute_paths_are_captioned_without_them(cli):
    files = [Path(f"digit{number}.png").resolve() for number in range(4)]
    for shade, file in enumerate(files):
        Image.new("L", (8, 8), 20 * shade).save(file)
    Path("list.txt").write_text("".join(f"{file} 1\n" for file in files))
    assert cli("sample --stats stats.npz --data list.txt --normalize unit --passes 2 --report out.html").exit_code == 0
    text = Page("out.html").text
    assert "digit3.png" in text and str(Path.cwd()) not in text


def test_long_layer_names_neither_overlap_nor_leave_the_picture(digits):
    model = onnx.load(digits.model)
    for node in model.graph.node:
        node.name = "W" * 200 + node.name
    onnx.save(model, "long.onnx")
    with matplotlib.rc_context(STYLE):
        costs, spectra = charts_of("inspect", lrx.inspect("long.onnx", spectra=True))
        for figure in (costs.figure, spectra.figure):
            figure.draw_without_rendering()
    for labels in (costs.figure.axes[0].get_yticklabels(), [axes.title for axes in spectra.figure.axes]):
        assert [label.get_text()[-3:] for label in labels] == ["nv1", "nv2", "nv3", "fc1", "fc2"]
        boxes = [label.get_window_extent() for label in labels]
        assert all(box.x0 >= 0 and box.x1 <= costs.figure.bbox.x1 for box in boxes)
        assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_the_chart_of_a_segmentation_shows_its_miou():
    saved("masks.onnx", "g (float[N, 3, 4, 4] x) => (float[N, 3, 4, 4] y) { y = Conv(x, w) }", w=normal(3, 3, 1, 1))
    np.savez("masks.npz", x=normal(6, 3, 4, 4), y=np.arange(96).reshape(6, 4, 4) % 3)
    result = lrx.check("masks.onnx", "masks.npz", task="segmentation")
    chart, classes = charts_of("check", result)
    heights = {axes.get_title(): axes.patches[0].get_height() for axes in chart.figure.axes}
    assert heights["mIoU %"] == result.miou
    np.testing.assert_allclose(np.mean([bar.get_width() for bar in classes.figure.axes[0].patches]), result.miou)

from typing import get_type_hints

import pytest

import lrx
from lrx.core.preprocessing import Preprocessing
from lrx.data.options import DataKeywords, DataOptions


def test_the_api_keywords_are_the_fields_of_the_record():
    assert get_type_hints(DataKeywords) == get_type_hints(DataOptions)


def test_an_unknown_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="'normalise'"):
        lrx.check("model.onnx", "val.npz", normalise="unit")


def test_options_replace_only_what_they_name(tmp_path):
    (tmp_path / "c.txt").write_text("1 cat\n2 dog")
    stored = Preprocessing(normalize="imagenet", resize=232, classes=("a", "b"))
    assert DataOptions().preprocessing(stored) == stored
    changed = DataOptions(mean=[0.5], std=[0.25], classes=tmp_path / "c.txt").preprocessing(stored)
    assert changed == Preprocessing(mean=(0.5,), std=(0.25,), resize=232, classes=("cat", "dog"), first_label=1)

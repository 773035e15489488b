import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import lrx
from lrx.core.files import all_or_none
from lrx.graph import files
from lrx.graph.model import Model
from tests.graphs import model, normal, proto, run, truncated

LINEAR = "g (float[N, 64] x) => (float[N, 64] y) { y = MatMul(x, w) }"


def with_side_file(path="model.onnx"):
    onnx.save(proto(LINEAR, w=normal(64, 64)), path, save_as_external_data=True, location="weights.bin")


@pytest.mark.parametrize("rows", [0, 1, 15, 16, 64, 9000], ids="{} rows".format)
def test_a_saved_model_is_what_protobuf_would_have_written(rows):
    def source():
        return proto(LINEAR, w=normal(64, 64), other=normal(rows, 64), **{"é": np.int64(3)})

    files.save(Model.from_proto(source()), "out.onnx")
    assert onnx.load("out.onnx") == source()
    assert Path("out.onnx").stat().st_size == source().ByteSize()


def test_a_large_model_is_written_twice_with_the_same_result(monkeypatch):
    monkeypatch.setattr(files, "SINGLE_FILE_LIMIT", 1000)
    with_side_file()
    contents = []
    for rank in (20, 30, 30):
        lrx.rewrite("model.onnx", "out.onnx", rank=rank)
        contents.append({file.name: file.read_bytes() for file in Path().glob("out.onnx*")})
    assert contents[1] == contents[2] and len(contents[2]) == 2
    x = normal(2, 64)
    np.testing.assert_allclose(run("out.onnx", x=x)[0], x @ truncated(normal(64, 64), 30), atol=1e-4)


def test_a_failure_leaves_the_previous_model_and_its_side_file(monkeypatch):
    monkeypatch.setattr(files, "SINGLE_FILE_LIMIT", 1000)
    files.save(model(LINEAR, w=normal(64, 64)), "out.onnx")
    before = {file.name: file.read_bytes() for file in Path().iterdir()}

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        files.save(model(LINEAR, w=normal(64, 64, seed=1)), "out.onnx", interrupt)
    assert {file.name: file.read_bytes() for file in Path().iterdir()} == before


def test_a_small_result_is_one_file():
    with_side_file()
    output = lrx.rewrite(rank=8).output
    Path("weights.bin").unlink()
    assert run(output, x=normal(1, 64))[0].shape == (1, 64)


def test_a_side_file_is_an_input_too():
    with_side_file()
    with pytest.raises(lrx.LrxError, match="is an input"):
        lrx.rewrite("model.onnx", "weights.bin", rank=8)


def test_a_missing_or_short_side_file_is_named():
    with_side_file()
    Path("weights.bin").write_bytes(b"short")
    with pytest.raises(lrx.LrxError, match=r"weights\.bin: is truncated"):
        files.load("model.onnx")
    Path("weights.bin").unlink()
    with pytest.raises(lrx.LrxError, match=r"weights\.bin, which is missing"):
        files.load("model.onnx")


def test_a_model_cannot_pull_in_a_file_from_outside_its_folder():
    with_side_file()
    source = onnx.load("model.onnx", load_external_data=False)
    source.graph.initializer[0].external_data[0].value = "../weights.bin"
    Path("inner").mkdir()
    Path("inner/model.onnx").write_bytes(source.SerializeToString())
    with pytest.raises(lrx.LrxError, match="outside its own folder"):
        files.load("inner/model.onnx")


@pytest.mark.parametrize("keep", [Path.rename, shutil.copy], ids=["renamed", "copied"])
def test_a_side_file_stays_while_a_model_under_another_name_uses_it(monkeypatch, keep):
    monkeypatch.setattr(files, "SINGLE_FILE_LIMIT", 1000)
    files.save(model(LINEAR, w=normal(64, 64)), "out.onnx")
    keep(Path("out.onnx"), "best.bak")
    for seed in (1, 2):
        files.save(model(LINEAR, w=normal(64, 64, seed=seed)), "out.onnx")
    assert len(list(Path().glob("*.data"))) == 2
    np.testing.assert_array_equal(run(files.load("best.bak"), x=np.eye(64, dtype=np.float32))[0], normal(64, 64))


def test_a_later_failure_of_the_command_takes_back_a_large_model(monkeypatch):
    monkeypatch.setattr(files, "SINGLE_FILE_LIMIT", 1000)
    files.save(model(LINEAR, w=normal(64, 64)), "out.onnx")
    before = {file.name: file.read_bytes() for file in Path().iterdir()}
    with pytest.raises(KeyError), all_or_none():
        files.save(model(LINEAR, w=normal(64, 64, seed=1)), "out.onnx")
        raise KeyError
    assert {file.name: file.read_bytes() for file in Path().iterdir()} == before

from pathlib import Path

import numpy as np
import onnx
import pytest

from lrx import LrxError
from lrx.core.provenance import ARRAY_KEY, METADATA_KEY, origin_of, require_same_origin, stored_origin
from tests.graphs import normal, proto


def origin(**arguments):
    return origin_of("rewrite", Path("out.onnx"), **arguments)


def write(name, stored):
    if name.endswith(".npz"):
        np.savez(name, x=normal(9), **({ARRAY_KEY: stored} if stored else {}))
    else:
        model = proto("g (float[N, 64] x) => (float[N, 64] y) { y = MatMul(x, w) }", w=normal(64, 64))
        onnx.helper.set_model_props(
            model, {"long": "x" * 5000, "short": "x"} | ({METADATA_KEY: stored} if stored else {})
        )
        onnx.save(model, name)
    return Path(name)


def test_the_same_job_has_one_origin_however_it_is_spelled_and_wherever_its_folder_is(monkeypatch):
    origins = set()
    for folder in (Path("a").resolve(), Path("b").resolve()):
        folder.mkdir()
        monkeypatch.chdir(folder)
        Path("net.onnx").write_text(folder.name)
        origins.add(origin(model="./net.onnx", mean=[1, 0.5], calib=normal(2)))
        origins.add(origin(calib=normal(3), mean=(1.0, 0.5), model=folder / "net.onnx", force=False, layers=()))
    assert len(origins) == 1


def test_another_source_or_option_gives_another_origin():
    for folder in "ab":
        Path(folder).mkdir()
        Path(folder, "net.onnx").touch()
    jobs = [{}, {"model": "a/net.onnx"}, {"model": "b/net.onnx"}, {"seed": 0}, {"seed": 1}, {"force": True}]
    jobs += [{"layers": ["fc"]}, {"arch_args": {"bias": False}}, {"calib": normal(2)}, {"model": "timm:resnet18"}]
    assert len({origin(**job) for job in jobs}) == len(jobs)


@pytest.mark.parametrize("name", ["out.onnx", "out.stats.npz"])
def test_a_default_name_replaces_only_a_file_of_its_own_origin(name):
    require_same_origin(Path(name), origin(rank=4))
    require_same_origin(write(name, origin(rank=4)), origin(rank=4))
    with pytest.raises(LrxError, match=f"{name}: .* other options.* -o {name}"):
        require_same_origin(Path(name), origin(rank=5))
    with pytest.raises(LrxError, match="another tool"):
        require_same_origin(write(name, None), origin(rank=4))


@pytest.mark.parametrize("name", ["out.onnx", "out.npz"])
def test_a_file_of_another_kind_has_no_origin(name):
    rng = np.random.default_rng(0)
    for contents in (b"notes", bytes(100), b"\x08" + b"\xff" * 20, *(rng.bytes(200) for _ in range(200))):
        Path(name).write_bytes(contents)
        assert stored_origin(Path(name)) is None

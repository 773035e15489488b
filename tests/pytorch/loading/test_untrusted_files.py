"""No code from a model file runs without --trust."""

import argparse
import functools
import io
import json
import pickle
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from lrx.api.export import export
from lrx.core.errors import LrxError
from lrx.pytorch.loading import file_formats
from tests.pytorch.nets import assert_matches, convnet


class Call:
    def __init__(self, function, *arguments):
        self.reduced = (function, arguments)

    def __reduce__(self):
        return self.reduced


def writer():
    return Call(open, "written", "w")


def swap_pickles(path, members):
    """Replace the archive's members whose names end in one of `members` with the file-writing pickle."""
    with zipfile.ZipFile(path) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    assert any(name.endswith(members) for name in contents)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, pickle.dumps(writer(), 2) if name.endswith(members) else content)


def as_torchscript(path):
    torch.jit.save(torch.jit.script(nn.Linear(2, 2)), path)
    swap_pickles(path, ("data.pkl",))


def as_exported(path):
    torch.export.save(torch.export.export(nn.Linear(2, 2), (torch.randn(2, 2),)), "archive.pt2")
    Path("archive.pt2").rename(path)
    swap_pickles(path, (".pt",))


def as_tar(path):
    content = pickle.dumps(writer(), 2)
    with tarfile.open(path, "w") as archive:
        member = tarfile.TarInfo("storages")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))


def as_folder(path, config):
    path.mkdir()
    (path / "config.json").write_text(json.dumps(config))
    torch.save({"weight": writer()}, path / "pytorch_model.bin")


CONTAINERS = {
    "zip": lambda path: torch.save({"state_dict": {"weight": torch.ones(2)}, "extra": writer()}, path),
    "old": lambda path: torch.save(writer(), path, _use_new_zipfile_serialization=False),
    "protocol 4": lambda path: torch.save(writer(), path, pickle_protocol=4),
    "bare": lambda path: path.write_bytes(pickle.dumps(writer(), 2)),
    "tar": as_tar,
    "torchscript": as_torchscript,
    "torch.export": as_exported,
    "transformers": lambda path: as_folder(path, {"architectures": ["BertModel"]}),
    "timm": lambda path: as_folder(path, {"architecture": "resnet18"}),
}


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_a_pickle_that_writes_a_file_is_refused_unrun(container, name):
    CONTAINERS[container](Path(name))
    with pytest.raises(LrxError, match="--trust"):
        export(name)
    assert [path.name for path in Path().iterdir()] == [name]


def test_the_refusal_names_what_trust_would_admit_and_trust_admits_it():
    torch.save({"model": convnet(), "extra": Call(np.save, "written.npy", [1])}, "model.pt")
    with pytest.raises(LrxError, match=r"numpy\.save.*--trust"):
        export("model.pt")
    assert not Path("written.npy").exists()
    export("model.pt", trust=True)
    assert Path("written.npy").exists()


def test_getattr_is_never_allowed():
    torch.save(Call(getattr, nn.Linear(2, 2), "forward"), "model.pt")
    with pytest.raises(LrxError, match=r"getattr.*--trust"):
        export("model.pt")


def test_a_partial_is_never_called():
    model = nn.Sequential(nn.Linear(2, 2))
    model.forward = functools.partial(torch.relu)
    torch.save(model, "model.pt")
    with pytest.raises(LrxError, match="--trust"):
        export("model.pt")


class Configured(nn.Module):
    def __init__(self, use):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.use = use
        self.args = argparse.Namespace(residual=True)
        self.mean = np.ones(3, np.float32)
        self.kept = slice(2)

    def forward(self, x):
        match self.use:
            case "setting":
                return self.fc(x) + x * getattr(self.args, "residual", False)
            case "array":
                return self.fc(x - torch.from_numpy(self.mean))
            case "slice":
                return self.fc(x)[:, self.kept]
        return torch.fft.fft(self.fc(x)).real  # which takes both exporters past the stand-ins


@pytest.mark.parametrize("use", ["setting", "array", "slice", "nothing"])
def test_a_forward_needs_trust_exactly_if_it_uses_a_stand_in(use):
    model = Configured(use)
    arch = f"{__name__}:Configured"
    torch.save(model, "model.pt")
    if use != "nothing":
        with pytest.raises(LrxError, match="only loaded with --trust"):
            export("model.pt", arch=arch)
    assert_matches(export("model.pt", arch=arch, trust=use != "nothing").output, model, 4, 3)


def test_a_layer_name_that_could_be_code_is_refused():
    torch.save(nn.ModuleDict({'a")+("': nn.Linear(2, 2)}), "model.pt")
    with pytest.raises(LrxError, match="taken for code"):
        export("model.pt")


@pytest.mark.parametrize("options", [{"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}])
def test_whole_modules_that_defeat_the_safe_unpickler_load_with_trust(options):
    model = convnet()
    torch.save(model, "model.pt", **options)
    with pytest.raises(LrxError, match="--trust"):
        export("model.pt")
    assert_matches(export("model.pt", trust=True).output, model, 4, 3, 32, 32)


def test_an_archive_that_expands_too_far_is_refused(monkeypatch):
    monkeypatch.setattr(file_formats, "ALWAYS_ALLOWED_BYTES", 2**20)
    with zipfile.ZipFile("model.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model/data.pkl", bytes(2**22))
    with pytest.raises(LrxError, match="would expand to 4 MiB"):
        export("model.pt", trust=True)

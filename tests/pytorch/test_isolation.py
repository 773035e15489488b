"""An export shares its process with the caller."""

import gc
import logging
import os
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn

from lrx.api.export import export
from tests.pytorch.nets import Lambda, assert_matches, convnet


def process_state():
    streams = (sys.stdout, sys.stderr, os.fstat(1).st_ino, os.fstat(2).st_ino)
    logs = (logging.root.manager.disable, logging.getLogRecordFactory())
    pytorch = (torch.get_rng_state().tolist(), torch.backends.mha.get_fastpath_enabled())
    return streams, logs, pytorch, list(warnings.filters), gc.isenabled(), list(sys.path)


def test_exports_from_several_threads_leave_the_process_as_it_was():
    models = [convnet() for _ in range(4)]
    before = process_state()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(export, models, [f"{index}.onnx" for index in range(4)]))
    assert process_state() == before
    for model, result in zip(models, results, strict=True):
        assert_matches(result.output, model, 2, 3, 32, 32)


def test_other_threads_are_heard_during_an_export(capfd, caplog):
    def speak(word):
        sys.stdout.write(word + "\n")
        warnings.warn(word, stacklevel=1)
        logging.getLogger("caller").warning(word)

    def forward(net, x):
        speak("inside")
        thread = threading.Thread(target=speak, args=["outside"])
        thread.start()
        thread.join()
        return net.fc(x)

    with pytest.warns(UserWarning, match="outside") as caught:
        export(Lambda(forward, fc=nn.Linear(3, 2)))
    assert {str(warning.message) for warning in caught} == {"outside"}
    assert set(caplog.messages) == {"outside"}
    assert set(capfd.readouterr().out.split()) == {"outside"}


def test_each_export_imports_its_own_neighbours():
    linear = nn.Linear(3, 2)
    torch.save(nn.Sequential(linear).state_dict(), "model.pt")
    for name in ("Tanh", "Sigmoid"):
        Path(name, "own_layers").mkdir(parents=True)
        Path(name, "own_layers", "last.py").write_text(f"from torch.nn import {name} as Last")
        Path(name, "net.py").write_text(
            "from torch import nn\nfrom own_layers.last import Last\nnet = nn.Sequential(nn.Linear(3, 2), Last())"
        )
        output = export("model.pt", f"{name}.onnx", arch=f"{name}/net.py:net").output
        assert_matches(output, nn.Sequential(linear, getattr(nn, name)()), 4, 3)
    assert not [name for name in sys.modules if name.startswith(("own_layers", "lrx_arch"))]

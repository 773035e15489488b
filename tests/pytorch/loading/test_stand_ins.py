"""Without --trust, a stand-in never decides what a model computes."""

import argparse
import contextlib
import functools
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from lrx.api.export import export
from lrx.core.errors import LrxError
from tests.pytorch.nets import assert_matches


def swallowing(net):
    with contextlib.suppress(Exception):
        return net.setting.residual
    return False


# A setting, and a condition that is true of it but would not be of its stand-in.
CONDITIONS = {
    "isinstance": (Path("runs"), lambda net: isinstance(net.setting, Path)),
    "identity": (int, lambda net: net.setting is int),
    "type": (np.zeros(2), lambda net: type(net.setting) is np.ndarray),
    "text": (Path("runs"), lambda net: str(net.setting) == "runs"),
    "membership": ([{"kinds": (1, float)}], lambda net: float in net.setting[0]["kinds"]),
    "key": ({float: 1}, lambda net: float in net.setting),
    "default": (defaultdict(int), lambda net: isinstance(net.setting, defaultdict)),
    "vars": (range(2), lambda net: vars(net).get("setting") == range(2)),
    "swallowed": (argparse.Namespace(residual=True), swallowing),
    "of a part": (None, lambda net: isinstance(net.fc.make, functools.partial)),
}


class Branching(nn.Module):
    setting = None

    def __init__(self, case):
        super().__init__()
        self.case = case
        self.setting = CONDITIONS[case][0] if case in CONDITIONS else np.float32(2)
        self.fc = nn.Linear(3, 3)
        self.fc.make = functools.partial(nn.ReLU)

    def forward(self, x):
        taken = CONDITIONS[self.case][1](self) if self.case in CONDITIONS else isinstance(self.setting, np.float32)
        return self.fc(x) + x if taken else self.fc(x)


@pytest.mark.parametrize("case", CONDITIONS)
def test_a_branch_on_a_stand_in_needs_trust(case):
    model = Branching(case)
    torch.save(model, "model.pt")
    with pytest.raises(LrxError, match=r"reads (Branching\.setting|Linear\.make).*--trust"):
        export("model.pt", arch=f"{__name__}:Branching")
    assert_matches(export("model.pt", arch=f"{__name__}:Branching", trust=True).output, model, 4, 3)


def test_a_numpy_number_is_loaded_as_itself():
    model = Branching("number")
    torch.save(model, "model.pt")
    assert_matches(export("model.pt", arch=f"{__name__}:Branching").output, model, 4, 3)


class Restoring(nn.Linear):
    def __setstate__(self, state):
        state["negated"] = state.pop("kind") is float
        super().__setstate__(state)


class WithExtraState(nn.Linear):
    def get_extra_state(self):
        return {"kind": float}

    def set_extra_state(self, state):
        self.negated = state["kind"] is float


def test_code_that_restores_state_is_not_handed_a_stand_in():
    model = Restoring(3, 3)
    model.kind = float
    torch.save(model, "whole.pt")
    with pytest.raises(LrxError, match=r"Restoring restores its own state.*--trust"):
        export("whole.pt", arch=f"{__name__}:Restoring")
    torch.save(WithExtraState(3, 3).state_dict(), "state.pt")
    with pytest.raises(LrxError, match=r"_extra_state holds.*--trust"):
        export("state.pt", arch=f"{__name__}:WithExtraState", arch_args={"in_features": 3, "out_features": 3})

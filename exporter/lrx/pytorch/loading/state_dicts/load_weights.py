"""Loading a state dict strictly, whatever wrappers prefixed its names."""

import re
from collections import defaultdict
from collections.abc import Collection

import torch
from torch import nn

from lrx.core.errors import LrxError, first_line
from lrx.data.names import listed
from lrx.pytorch.loading.checkpoints import StateDict
from lrx.pytorch.loading.pickles.stand_ins import holds_stand_in, needs_trust
from lrx.pytorch.loading.state_dicts.split_weights import split_weights
from lrx.pytorch.loading.state_dicts.unused_tensors import unused_keys

_WRAPPER = re.compile(r"(?<![^.])(module|_orig_mod)\.")
_OLD_DENSENET = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12]\.)")
_COUNTERS = ("num_batches_tracked", "n_averaged")
# What a training wrapper holds beside the model. Anything else there could be part of the network.
_BESIDE_MODEL = re.compile(r"(\w*_)?(criterion|loss|metrics?|acc|accuracy|ema)(_\w*)?\.")


class WeightMismatch(LrxError):
    """The weights are not this architecture's."""


def plain_name(name: str) -> str:
    """`name` without what DataParallel and torch.compile insert, at any depth."""
    return _OLD_DENSENET.sub(r"\1\2", _WRAPPER.sub("", name))


def align(state: StateDict, names: Collection[str]) -> tuple[StateDict, list[str]]:
    """The tensors of `state` under a module's own `names`, and the keys left over."""
    if state.keys() <= set(names):
        return state, []
    split = split_weights(state)
    stored = {plain_name(key): key for key in (*state, *split)}
    wanted = {plain_name(name): name for name in names}
    prefix = _best_prefix(stored, wanted)
    keys = {name: stored[prefix + plain] for plain, name in wanted.items() if prefix + plain in stored}
    used = {part for key in keys.values() for part in (split[key].keys if key in split else (key,))}
    left = [key for key in state if key not in used and not key.endswith(_COUNTERS)]
    left = [key for key in left if not (prefix and _BESIDE_MODEL.match(plain_name(key)))]
    return {name: split[key].joined(state) if key in split else state[key] for name, key in keys.items()}, left


def _best_prefix(stored: Collection[str], wanted: Collection[str]) -> str:
    votes: dict[str, int] = defaultdict(int, {"": 0})
    for key in stored:
        for cut in (0, *(dot.end() for dot in re.finditer(r"\.", key))):
            if key[cut:] in wanted:
                votes[key[:cut]] += 1
    return max(votes, key=lambda prefix: (votes[prefix], not _BESIDE_MODEL.match(prefix), -len(prefix)))


def load_weights(module: nn.Module, state: StateDict, architecture: str) -> tuple[str, ...]:
    """Give `module` every one of its tensors from `state`, or raise Misfit. Remarks on what was left out."""
    own = module.state_dict(keep_vars=True)
    found, left = align(state, own)
    extra = _tensors({key: state[key] for key in left})
    unused = unused_keys(extra, _tensors(found), module)
    left = [key for key in extra if key not in unused]
    tensors = _tensors(own)
    # safetensors stores a tied weight once.
    by_identity = {id(tensors[name]): tensor for name, tensor in found.items() if name in tensors}
    found = {name: by_identity[id(tensor)] for name, tensor in tensors.items() if id(tensor) in by_identity} | found
    if faults := _faults(tensors, _tensors(found), left):
        raise WeightMismatch(
            f"The weights do not fit {architecture}: {'; '.join(faults)}. Check --arch and --arch-args"
            + (", or take one part of the file with --key PREFIX." if left else ".")
        )
    for name, value in found.items():
        if name.endswith("_extra_state") and holds_stand_in(value):
            raise needs_trust(f"The model's {name} holds")
    own.update(found)  # the module's own dict, because it carries the version of each layer
    try:
        module.load_state_dict(own, assign=any(tensor.is_meta for tensor in tensors.values()))
    except LrxError:
        raise
    except Exception as error:
        # torch puts a heading above its list of faults.
        reason = "".join(str(error).split("\n\t")[1:2]).strip() or first_line(error)
        raise LrxError(f"The weights could not be loaded into {architecture} ({reason}).") from error
    if not unused:
        return ()
    return (f"Left out {len(unused)} tensor(s) that no layer computes with ({listed(sorted(unused), 2)}).",)


def _tensors(state: StateDict) -> StateDict:
    return {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}


def _faults(own: StateDict, found: StateDict, left: list[str]) -> list[str]:
    missing = [name for name in own if name not in found and not name.endswith(_COUNTERS)]
    reshaped = [
        f"{name} is {list(tensor.shape)} in the file and {list(own[name].shape)} in the model"
        for name, tensor in found.items()
        if name in own and not nn.parameter.is_lazy(own[name]) and tensor.shape != own[name].shape
    ]
    kinds = {"missing from the file": missing, "not in the model": left, "of another shape": reshaped}
    return [f"{len(items)} {kind} ({listed(items, 2)})" for kind, items in kinds.items() if items]

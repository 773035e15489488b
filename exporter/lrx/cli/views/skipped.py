"""Layers that a command passes over, summarised by reason."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from lrx.cli.blocks import Block, table
from lrx.cli.views.phrases import some_of

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


def skipped_layers(outcome: str, reasons: Mapping[str, str | None]) -> Iterator[Block]:
    """A line for each kind of reason, and for a report a table of every layer.

    `outcome` follows one layer or several, as "cannot be compressed" does. `reasons` is by layer name.
    """
    skipped = {name: reason for name, reason in reasons.items() if reason}
    groups = defaultdict(list)
    for name, reason in skipped.items():
        groups[_NUMBER.sub("N", reason)].append(name)
    for names in groups.values():
        first = names[0]
        if len(names) == 1:
            yield f"Layer {first} {outcome}: {skipped[first]}."
        else:
            which = "each" if len({skipped[name] for name in names}) == 1 else f"{first}, for example"
            yield f"{len(names):,} layers {outcome} ({some_of(names)}). For {which}: {skipped[first]}."
    if len(groups) < len(skipped):
        yield table(({"layer": name, "reason": reason} for name, reason in skipped.items()), report_only=True)

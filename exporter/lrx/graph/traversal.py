"""Finding the nodes that a tensor needs, and sorting nodes into an order in which they can run."""

from collections.abc import Iterable, Sequence

import onnx_graphsurgeon as gs

from lrx.core.errors import LrxError


def upstream(tensors: Iterable[gs.Tensor], order: Sequence[gs.Node] | None = None) -> list[gs.Node]:
    """The nodes needed to compute `tensors`, with producers before their readers, and otherwise in `order`."""
    needed = topological_order([node for tensor in tensors for node in tensor.inputs])
    if order is None:
        return needed
    needed_ids = set(map(id, needed))
    return topological_order([node for node in order if id(node) in needed_ids])


def topological_order(nodes: Sequence[gs.Node]) -> list[gs.Node]:
    """`nodes` and all the nodes that they need, with producers before their readers.

    graphsurgeon's own sort is recursive, so a deep network would exhaust the stack.
    """
    done: dict[int, gs.Node] = {}
    visited: set[int] = set()
    stack = [(node, False) for node in reversed(nodes)]
    while stack:
        node, producers_done = stack.pop()
        if producers_done:
            done[id(node)] = node
        elif id(node) not in visited:
            visited.add(id(node))
            stack.append((node, True))
            stack.extend((producer, False) for tensor in reversed(node.inputs) for producer in tensor.inputs)
        elif id(node) not in done:
            raise LrxError(f"The graph has a cycle through {node.name or node.op}, so it is not valid ONNX.")
    return list(done.values())

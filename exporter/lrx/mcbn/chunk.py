"""What the model gave for some consecutive inputs."""

from dataclasses import dataclass

from lrx.core.tensors import Array


@dataclass(frozen=True, eq=False)
class Chunk:
    first: int  # the number of its first input
    outputs: Array  # [N, passes, ...]
    labels: Array | None
    unsampled: Array | None = None  # [N, ...]: the output under the running statistics
    distances: Array | None = None  # [N, 2]: those of novelty
    names: tuple[str, ...] = ()
    thumbnails: Array | None = None  # [N, height, width, channels]

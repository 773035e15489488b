"""The options that several commands share, and the parsing of their lists."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from lrx.core.errors import LrxError

T = TypeVar("T")


def option(help_text: str, metavar: str | None = None, *names: str) -> Any:
    return Option(*names, help=help_text, metavar=metavar)


def flag(name: str, help_text: str) -> Any:
    """A switch without a --no- twin."""
    return Option(name, help=help_text)


ModelFile = Annotated[Path | None, Argument(metavar="[MODEL]", help="An ONNX file. Default: the folder's only one.")]
Output = Annotated[Path | None, option("The file to write.", "FILE", "--output", "-o")]
# Left to name it, typer 0.27 would spell the option as its metavar is: --DATA.
_DATA = "An .npz or .npy file, a folder of images, a label list or a table.", "DATA", "--data"
Data = Annotated[Path, option(*_DATA)]
OptionalData = Annotated[Path | None, option(*_DATA)]
Calib = Annotated[Path | None, option("Fit the factors to these inputs. A few hundred do; no labels needed.", "DATA")]
Against = Annotated[Path | None, option("A model to compare with.", "REFERENCE.onnx")]
Layers = Annotated[list[str] | None, option("Only layers whose names match, such as 'layer4.*'. Repeatable.", "GLOB")]
McbnLayers = Annotated[list[str] | None, option("Sample only the BatchNorms whose names match. Repeatable.", "GLOB")]
Stats = Annotated[Path, option("The file that `lrx record` wrote.", "STATS.npz")]
Passes = Annotated[int, option("How many draws each input meets.", "N")]
Holdout = Annotated[Path | None, option("Unseen data, to fit thresholds, temperature and noise on.", "DATA")]
RejectRate = Annotated[float | None, option("Add `accept`, false for this share of ordinary inputs.", "F")]
RejectBy = Annotated[str | None, option("entropy (the default) or mutual_information.", "SCORE")]
TaskName = Annotated[str | None, option("classification, binary, multilabel, segmentation or regression.", "NAME")]
DeviceName = Annotated[str, option("auto, cpu, cuda or cuda:N.", "NAME")]
BatchSize = Annotated[int | None, option("Inputs in one run. Default: what suits the model and device.", "N")]
Seed = Annotated[int, option("Fixes every random choice.", "N")]
Json = Annotated[bool, flag("--json", "Print one JSON object instead of tables.")]
Report = Annotated[Path | None, option("Also write a self-contained page with charts.", "OUT.html")]

PREPROCESSING: dict[str, Any] = {
    "task": TaskName,
    "normalize": Annotated[str | None, option("imagenet, unit (÷255) or none.", "NAME")],
    "mean": Annotated[str | None, option("For each channel (after ÷255) or column, with --std.", "A,B,..")],
    "std": Annotated[str | None, option("For each channel (after ÷255) or column, with --mean.", "A,B,..")],
    "resize": Annotated[int | None, option("An image's short side before the centre crop.", "PIXELS")],
    "interpolation": Annotated[str | None, option("bilinear, bicubic, nearest or lanczos.", "NAME")],
    "classes": Annotated[Path | None, option("Class names, one on each line, in the order of the outputs.", "FILE")],
    "target": Annotated[str | None, option("A table's label column.", "COLUMN")],
}
READING = PREPROCESSING | {"limit": Annotated[int | None, option("Use only the first N inputs.", "N")]}


def listed(text: str | None, kind: Callable[[str], T], flag_name: str) -> list[T] | None:
    """The items of "a,b,c", with or without brackets around them."""
    if text is None:
        return None
    try:
        return [kind(item.strip()) for item in text.strip("[]() ").removesuffix(",").split(",")]
    except ValueError:
        what = "whole numbers" if kind is int else "numbers"
        raise LrxError(f"{flag_name} {text}: expected {what} with commas between them.") from None

"""The options that several commands share."""

from pathlib import Path

from lrx.cli import values
from lrx.cli.command import Option, switch
from lrx.core.tasks import Task

DATA_FORMATS = "an .npz or .npy file, a folder of images, a list of files with their labels, a table, or lines of text"


def output(help_text: str) -> Option:
    return Option("--output", Path, "FILE", help_text, short="-o")


def data(purpose: str, *, required: bool = False) -> Option:
    return Option("--data", Path, "DATA", f"{purpose} Give {DATA_FORMATS}.", required=required)


MODEL = Option("MODEL", Path, None, "An ONNX file. If you leave it out, lrx uses the one in the current folder.")
JSON = switch("--json", "Print the result as one JSON object instead of text and tables.")
REPORT = Option("--report", Path, "OUT.html", "Also write the result, with charts, as a self-contained web page.")

DEVICE = Option(
    "--device", str, "NAME", "Where the model runs: cpu, cuda, cuda:N, or auto for CUDA if it works.", default="auto"
)
BATCH_SIZE = Option(
    "--batch-size", int, "N", "How many inputs run at once. By default lrx chooses to suit the model and the device."
)
SEED = Option("--seed", int, "N", "The seed of every random choice.", default=0)

AGAINST = Option("--against", Path, "REFERENCE.onnx", "A model to compare with, usually the one before compression.")
LAYERS = Option(
    "--layers",
    list[str],
    "GLOB",
    "Compress only the layers whose names match, such as 'layer4.*'. They may be convolutions. Can be repeated.",
)
CALIB = Option(
    "--calib",
    Path,
    "DATA",
    "Calibration data: typical inputs, on which the new layers are fitted to give the original outputs. "
    "A few hundred are enough and 20 is the minimum. No labels are needed.",
)

MCBN_LAYERS = Option(
    "--mcbn-layers", list[str], "GLOB", "Use only the BatchNorm layers whose names match. Can be repeated."
)
STATS = Option("--stats", Path, "STATS.npz", "The statistics file that `lrx record` wrote.", required=True)
PASSES = Option(
    "--passes", int, "N", "How many times each input is run, each time with other BatchNorm statistics.", default=32
)
HOLDOUT = Option(
    "--holdout",
    Path,
    "DATA",
    "Data that the model was not trained on. It sets the scale of `novelty` and the threshold for --reject-rate. With "
    "30 labels or more, it also calibrates the probabilities or a regression's intervals, and allows --coverage. Given "
    "to `sample` or `bundle`, it replaces what `record` fitted.",
)
REJECT_RATE = Option(
    "--reject-rate",
    float,
    "F",
    "Add the output `accept`, which is false for the strangest and most uncertain inputs: this fraction of ordinary "
    "ones, such as 0.05. It needs 10/F inputs of --holdout, given here or to `record`.",
)
REJECT_BY = Option(
    "--reject-by",
    str,
    "SCORE",
    "The score that --reject-rate goes by: novelty (how unlike the training data an input is), entropy (how unsure the "
    "prediction is), mutual_information or model_std (how much the passes disagree), or by default combined, which "
    "joins novelty and how unsure the prediction is.",
)
COVERAGE = Option(
    "--coverage",
    float,
    "C",
    "Add `prediction_set`, or for regression `low` and `high`, which hold the truth with at least this probability, "
    "such as 0.9. It needs labels in --holdout, given here or to `record`.",
)
PASS_PRECISION = Option(
    "--precision",
    str,
    "NAME",
    "The lowest precision for the passes. int8 is faster on a CPU, and needs statistics recorded with --holdout. "
    "fp16 is faster on a GPU; a bundle computes in it only with --holdout. By default they keep the model's own.",
)

RAW_INPUT = switch(
    "--raw-input",
    "Put the preprocessing into the graph. The model then takes uint8 images [N, H, W, C] of any size, or a table's "
    "unscaled rows. Class names go into its metadata.",
)

TASK = Option("--task", str, "NAME", f"What the model's output means: one of {', '.join(Task)}.")
# `export` stores these in the model. For the other commands, they replace what it stored.
PREPROCESSING = [
    TASK,
    Option(
        "--normalize",
        str,
        "NAME",
        "How inputs are scaled: imagenet (its mean and standard deviation), unit (pixels divided by 255) or none.",
    ),
    Option(
        "--mean",
        str,
        "A,B,..",
        "The mean to subtract from each image channel (on a scale of 0 to 1) or table column. Needs --std.",
        parse=values.numbers,
    ),
    Option(
        "--std",
        str,
        "A,B,..",
        "The standard deviation to divide each channel or column by. Needs --mean.",
        parse=values.numbers,
    ),
    Option("--resize", int, "PIXELS", "Resize each image's shorter side to this length before cropping the centre."),
    Option("--interpolation", str, "NAME", "How images are resized: bilinear, bicubic, nearest or lanczos."),
    Option("--classes", Path, "FILE", "A file of class names, one on each line, in the order of the model's outputs."),
    Option("--target", str, "COLUMN", "The column of a table that holds the labels."),
]
TEXT = Option("--text", str, "COLUMN", "The column of a table that holds the texts, for a model that takes text.")
LIMIT = Option(
    "--limit",
    int,
    "N",
    "Use only N inputs of each data set: the first N or, if it is sorted by class, N with the same mix of classes.",
)
IGNORE_LABEL = Option(
    "--ignore-label", int, "N", "The label of pixels that do not count in a segmentation mask, as 255 does by default."
)
DATA_OPTIONS = {
    "Reading the data (these replace what `export` stored in the model)": [*PREPROCESSING, TEXT, IGNORE_LABEL, LIMIT]
}

"""The options of `lrx export`."""

from pathlib import Path

from lrx.cli import options, values
from lrx.cli.command import Command, Option, switch

COMMAND = Command(
    name="export",
    summary="Convert a PyTorch model to a verified ONNX file.",
    description="The file is written only if its outputs match PyTorch's. It keeps the BatchNorm layers and the layer "
    "names, and stores your preprocessing so that the other commands can read raw images and tables.",
    examples=[
        "lrx export resnet50.pt --normalize imagenet",
        "lrx export weights.pt --arch net.py:Net --input-shape 3,32,32",
    ],
    model=Option(
        "MODEL", str, None, "A PyTorch or safetensors file, a Hugging Face folder or name, or timm:NAME.", required=True
    ),
    groups={
        "Loading the model": [
            Option(
                "--arch",
                str,
                "SPEC",
                "What builds the model, if the file holds only weights: a torchvision name such as resnet50, "
                "timm:NAME, package.module:callable or file.py:callable.",
            ),
            Option(
                "--arch-args",
                str,
                "JSON",
                "Keyword arguments for --arch, such as '{\"num_classes\": 10}'.",
                parse=values.json_object,
            ),
            Option("--key", str, "NAME", "The entry or prefix to load from a checkpoint that holds several models."),
            switch("--trust", "Allow the file to run code while it loads. Use this only for files that you trust."),
        ],
        "Describing its inputs": [
            Option(
                "--input-shape", str, "3,224,224", "The shape of one input, without the batch axis.", parse=values.shape
            ),
            Option(
                "--example",
                Path,
                "INPUTS.npz",
                "A batch of preprocessed inputs to export with. If the file also holds outputs, they are verified.",
            ),
            Option(
                "--free-axes",
                str,
                "2,3",
                "The axes that may have any size. The batch is axis 0, so 0 alone fixes all the others.",
                parse=values.whole_numbers,
            ),
            Option("--fixed-batch", int, "N", "Export for this batch size only, if the model works at no other."),
        ],
        "Describing its outputs": [
            Option("--output-name", str, "NAME", "The output to put first, which is the one that --task describes."),
        ],
        "Preprocessing to store in the file": options.PREPROCESSING,
        "Models that read tables": [
            Option(
                "--standardize",
                Path,
                "TRAIN.csv",
                "The training table. lrx stores its columns, and the scaling under which the model fits it.",
            ),
            Option(
                "--columns",
                str,
                "A,B,..",
                "The names of the feature columns, in the order that the model takes them. colour=red stands for a "
                "feature that is 1 where the column colour holds red.",
                parse=values.words,
            ),
            Option(
                "--categories",
                list[str],
                "COLUMN=A,B,..",
                "A categorical column's values, in the model's order. Without it, --standardize sorts those of each "
                "column of text. Can be repeated.",
                parse=values.categories,
            ),
            Option("--target-mean", float, "X", "The value that was subtracted from the target in training."),
            Option("--target-std", float, "X", "The value that the target was divided by in training."),
        ],
        "Running": [options.SEED],
        "Output": [options.output("The ONNX file to write. By default it is named after the model."), options.JSON],
    },
)

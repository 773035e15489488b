"""A compressed DETR beside its source, judged with transformers' own processing, and `check` beside a PyTorch loop.

python samples/benchmarks/detection.py boxes MODEL.onnx SMALL.onnx PHOTOS [COUNT]
python samples/benchmarks/detection.py check MODEL.onnx PHOTOS [COUNT ...]

MODEL.onnx is lrx's export of facebook/detr-resnet-50.
"""

import contextlib
import io
import json
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import torch
import transformers
from loops import take_turns
from PIL import Image
from processes import measured
from torchvision.ops import box_iou

NAME = "facebook/detr-resnet-50"
THRESHOLDS = ((0.7, 0.5), (0.5, 0.5), (0.7, 0.7), (0.9, 0.9))  # the score of a source's box, and that of its match


def photographs(folder, count):
    return [file.resolve() for file in sorted(Path(folder).iterdir())[: int(count)]]


def decoded(processor, outputs, image, threshold):
    return processor.post_process_object_detection(outputs, threshold, [image.size[::-1]])[0]


def kept(source, small, least, least_match):
    """How many of the source's boxes find a match when they choose in the order of their scores, and of how many."""
    usable = (source["labels"][:, None] == small["labels"]) & (small["scores"] >= least_match)
    ious = box_iou(source["boxes"], small["boxes"]) * usable
    rows = [row for row in source["scores"].argsort(descending=True) if source["scores"][row] >= least]
    found = 0
    for row in rows:
        if ious[row].max() >= 0.5:
            found += 1
            ious[:, ious[row].argmax()] = 0
    return found, len(rows)


def boxes(model, small, folder, count=200):
    import onnxruntime as ort

    processor = transformers.AutoImageProcessor.from_pretrained(NAME)
    options = ort.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.add_session_config_entry("session.force_spinning_stop", "1")
    sessions = [ort.InferenceSession(path, options, ["CPUExecutionProvider"]) for path in (model, small)]
    counts = np.zeros((len(THRESHOLDS), 2), int)
    seconds = []
    for file in photographs(folder, count):
        image = Image.open(file).convert("RGB")
        feeds = {"input": processor(images=image, return_tensors="pt")["pixel_values"].numpy()}
        found = []
        for session in sessions:
            start = time.perf_counter()
            logits, corners = map(torch.from_numpy, session.run(None, feeds))
            seconds.append(time.perf_counter() - start)
            found.append(decoded(processor, SimpleNamespace(logits=logits, pred_boxes=corners), image, 0))
        counts += [kept(*found, *thresholds) for thresholds in THRESHOLDS]
    print(f"{Path(small).stat().st_size / Path(model).stat().st_size:.1%} of the bytes.")
    print(f"{np.median(np.divide(seconds[::2], seconds[1::2])):.2f}× as fast as {np.median(seconds[::2]):.2f} s.")
    for (least, least_match), (found, total) in zip(THRESHOLDS, counts, strict=True):
        print(f"Of {total} boxes from {least}, {found / total:.1%} have a match from {least_match}.")


@torch.inference_mode()
def detections(files, threshold):
    """Rows of COCO's results, from the PyTorch model."""
    processor = transformers.AutoImageProcessor.from_pretrained(NAME)
    net = transformers.AutoModelForObjectDetection.from_pretrained(NAME).eval()
    for number, file in enumerate(files):
        image = Image.open(file).convert("RGB")
        found = decoded(processor, net(**processor(images=image, return_tensors="pt")), image, threshold)
        for (x1, y1, x2, y2), label, score in zip(
            *(found[x].tolist() for x in ("boxes", "labels", "scores")), strict=True
        ):
            yield {"image_id": number, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}


def with_pycocotools(path):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(path)
        found = list(detections([image["file_name"] for image in truth.dataset["images"]], 0))
        evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    print(f"pycocotools: mAP {100 * evaluation.stats[0]:.2f}")


def check(model, folder, *counts):
    """The true boxes are model-labelled: those that DETR gives a score of 0.9, made a tenth wider."""
    import lrx

    files = photographs(folder, max(map(int, counts)))
    true = [box | {"id": i, "iscrowd": 0, "area": 1} for i, box in enumerate(detections(files, 0.9), start=1)]
    for box in true:
        box["bbox"][2] *= 1.11
    names = transformers.AutoConfig.from_pretrained(NAME).id2label
    for count in map(int, counts):
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "boxes.json")
            content = {
                "images": [{"id": i, "file_name": str(file)} for i, file in enumerate(files[:count])],
                "annotations": [box for box in true if box["image_id"] < count],
                "categories": [{"id": i, "name": name} for i, name in names.items()],
            }
            path.write_text(json.dumps(content))
            times = take_turns(
                1,
                call=lambda path=path: print(f"lrx: mAP {lrx.check(model, path, device='cpu').map:.2f}"),
                their_call=partial(with_pycocotools, path),
                command=partial(measured, "-m", "lrx", "check", model, "--data", path, "--device", "cpu"),
                their_command=partial(measured, __file__, "with_pycocotools", path),
            )
        print(f"{count} images:", ", ".join(f"{name} {seconds:.2f} s" for name, seconds in times.items()))


if __name__ == "__main__":
    {job.__name__: job for job in (boxes, check, with_pycocotools)}[sys.argv[1]](*sys.argv[2:])

"""The GPU tests and the GPU figures, most important first, within eight minutes.

python samples/benchmarks/gpu.py CIFAR_FOLDER RESNET50.pt IMAGENET_LIST CALIBRATION_FOLDER [--output FOLDER]

Each part runs in a process of its own, with a time limit. As it goes, it writes its results to PART.md in the output
folder, and its notes and errors to PART.log. summary.md names the card and says how each part ended. The exit status
is 1 unless every part finished. Further options go to hot_paths.py, so these try the script without a GPU:

    --device cpu --images 16 --limit 24 --layer 64 256 16
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ARCHITECTURES = ["convnext_tiny", "vit_b_32", "distilbert", "lraspp_mobilenet_v3_large", "deeplabv3_mobilenet_v3_large"]
SHORTEST = 10  # seconds; with fewer, a part would not get past its imports


def parts(hot_paths, device):
    """By name, the most seconds that each may take, and its arguments for Python."""

    def figure(name, precision="fp32"):
        return [*hot_paths, "--only", name, "--precision", precision]

    return {
        "tests": (100, ["-m", "pytest", "-m", "gpu", "-v", "--tb=short", HERE.parents[1] / "tests"]),
        "sample-fp32": (60, figure("sampling")),
        "check-fp32": (60, figure("checking")),
        "sample-fp16": (45, figure("sampling", "fp16")),
        "check-fp16": (45, figure("checking", "fp16")),
        "fast-passes": (45, figure("fast_sampling")),
        "compression": (150, figure("compressing")),
        "decomposition": (50, figure("decomposing")),
        "architectures": (120, [HERE / "architectures.py", *ARCHITECTURES, "--device", device]),
        "sweep": (45, figure("sweeping")),
        "bundle": (30, figure("bundling")),
    }


def run_part(words, seconds, results):
    """How the part ended."""
    with results.open("a") as output, results.with_suffix(".log").open("w") as log:
        command = [sys.executable, "-u", *map(str, words)]
        child = subprocess.Popen(command, stdout=output, stderr=log, start_new_session=True)
    try:
        return f"failed with status {child.returncode}" if child.wait(seconds) else "finished"
    except subprocess.TimeoutExpired:
        return "stopped at its time limit"
    finally:
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGKILL)  # with its data loader's workers
            child.wait()


def run_all(chosen, machine, deadline, folder):
    """Whether every part finished."""
    endings = []
    with (folder / "summary.md").open("w", buffering=1) as summary:
        print(f"{machine}\n\n| part | seconds | ending |\n|---|---|---|", file=summary)
        for name, (limit, words) in chosen.items():
            start = time.monotonic()
            seconds = min(limit, deadline - start)
            results = folder / f"{name}.md"
            results.write_text(f"## {name}, on {machine}\n\n")
            endings.append(
                run_part(words, seconds, results) if seconds >= SHORTEST else "not started: no time was left"
            )
            print(f"| {name} | {time.monotonic() - start:.0f} | {endings[-1]} |", file=summary)
            print(f"{results.read_text()}\n{name}: {endings[-1]}\n", flush=True)
    return set(endings) == {"finished"}


def main():
    start = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("cifar", "resnet50", "imagenet", "calibration"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--output", type=Path, default=Path("out/gpu"))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=475, help="for everything")
    parser.add_argument("--only", nargs="+", choices=parts([], ""), default=list(parts([], "")))
    arguments, passed_on = parser.parse_known_args()
    data = [arguments.cifar, arguments.resnet50, arguments.imagenet]
    if missing := [str(path) for path in (*data, arguments.calibration) if not path.exists()]:
        parser.error(f"not found: {', '.join(missing)}")

    from hot_paths import describe  # only now, so that PyTorch's import counts against the time

    machine = describe(arguments.device)  # it fails if CUDA does not work, where the tests would only be skipped
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        options = ["--calibration", arguments.calibration, "--device", arguments.device, "--work", work, "--notes"]
        every = parts([HERE / "hot_paths.py", *data, *options, "--images", 8000, *passed_on], arguments.device)
        chosen = {name: every[name] for name in arguments.only}
        return 0 if run_all(chosen, machine, start + arguments.seconds, arguments.output) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Every command and its Python function beside the best alternative, each in a fresh process.

python samples/benchmarks/commands.py IMAGENET_LIST [--device cuda]

The small workload is the digits network on 597 images; the large one is ResNet-34, with random weights, on the listed
images. "Command" times are whole processes, start-up included. "Call" times leave out each side's imports.
Install with `pip install ".[benchmarks]"`.
"""

import argparse
import tempfile
from pathlib import Path

import jobs
from processes import measured


def flags(arguments):
    words = [arguments.pop("model")]
    for name, value in arguments.items():
        text = ",".join(map(str, value)) if isinstance(value, list) else value
        words += [] if value is None else [f"--{name.replace('_', '-')}", *([] if value is True else [text])]
    return words


def row(job, folder, device, rounds):
    def best(*words):
        """The shortest whole time, its peak memory, and the shortest time that the process printed."""
        runs = [measured(*words, cwd=folder) for _ in range(rounds)]
        return *min(runs)[:2], min(float(run.stdout.split()[-1]) for run in runs) if words[0] != "-m" else None

    seconds, megabytes, _ = best(
        "-m", "lrx", job.split()[0], *flags(jobs.lrx_arguments(job, jobs.workload(folder, device)))
    )
    *_, call = best(jobs.__file__, "lrx", job, device)
    if jobs.ALTERNATIVES[job] is None:
        return f"| `{job}` | none | {seconds:.2f} | | {call:.2f} | | {megabytes:.0f} |"
    theirs, their_megabytes, their_call = best(jobs.__file__, "alternative", job, device)
    return (
        f"| `{job}` | {jobs.ALTERNATIVES[job][0]} | {seconds:.2f} / {theirs:.2f} | {theirs / seconds:.1f} "
        f"| {call:.2f} / {their_call:.2f} | {their_call / call:.1f} | {megabytes:.0f} / {their_megabytes:.0f} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path, help='a list of "path, label" lines')
    parser.add_argument("--limit", type=int, default=256)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=1, help="the best of how many runs")
    parser.add_argument("--sizes", nargs="+", choices=["small", "large"], default=["small", "large"])
    arguments = parser.parse_args()
    print(f"`lrx --help`: {min(measured('-m', 'lrx', '--help').seconds for _ in range(5)):.2f} s")
    for size in arguments.sizes:
        print(f"\n| {size} | alternative | command, s | ratio | call, s | ratio | peak MB |\n{'|---' * 7}|")
        with tempfile.TemporaryDirectory() as folder:
            measured(jobs.__file__, "make", size, arguments.images.resolve(), arguments.limit, cwd=folder)
            for job in jobs.ALTERNATIVES:
                print(row(job, Path(folder), arguments.device, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()

"""Time whole processes side by side with TensorFlow's own tools, and print the tables that the docs carry."""

import argparse
import os
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks import jobs

RUST_LOADED = b"Finished load cycle"
TABLES = {
    "peers": (("tfinspect", "peer"), jobs.BESIDE_PEERS),
    "others": (("command", "Python call"), jobs.COMMAND_AND_CALL),
    "scale": (("a tenth", "full size"), jobs.AT_SCALE),
}
INPUTS = {
    ".": ["benchmarks.inputs"],
    "tenth": ["benchmarks.scale_inputs", "1"],
    "scale": ["benchmarks.scale_inputs", "10"],
}


def measure(command, folder):
    """Seconds and peak megabytes of one run."""
    shutil.rmtree(out := os.path.join(folder, "out"), ignore_errors=True)
    os.mkdir(out)
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    tail = b""
    while RUST_LOADED not in tail and (more := process.stdout.read1()):
        tail = (tail + more)[-4000:]
    if RUST_LOADED in tail:  # it is a server, and would go on serving
        os.kill(process.pid, signal.SIGTERM)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if b"Traceback" in tail or os.waitstatus_to_exitcode(status) not in (0, 1, -signal.SIGTERM):
        raise SystemExit(f"{shlex.join(command)} failed:\n{tail.decode(errors='replace')}")
    return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def medians(commands, folder, runs):
    """The commands take turns, after one round that warms the caches."""
    rounds = [[measure(command, folder) for command in commands] for _ in range(runs + 1)][1:]
    return [tuple(map(statistics.median, zip(*measured, strict=True))) for measured in zip(*rounds, strict=True)]


def make_inputs(folder):
    for name, command in INPUTS.items():
        if not os.path.exists(marker := os.path.join(folder, name, "complete")):
            subprocess.run([sys.executable, "-m", *command, os.path.dirname(marker)], check=True)
            open(marker, "w").close()


def print_table(sides, pairs, folder, runs):
    with_ratio = sides[1] == "peer"
    print(f"\n| job | {' | '.join(sides)} |{' ratio |' * with_ratio}\n|---|--:|--:|{'--:|' * with_ratio}")
    for job, commands in pairs.items():
        first, second = medians(commands, folder, runs)
        cells = [f"{seconds:.{3 if seconds < 1 else 2}f} s, {memory:,.0f} MB" for seconds, memory in (first, second)]
        print(f"| {job} | {' | '.join(cells)} |" + f" {second[0] / first[0]:.1f}x |" * with_ratio, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--folder", default=os.path.join(tempfile.gettempdir(), "tfinspect-benchmark"), help="needs 20 GB"
    )
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--table", choices=TABLES)
    parser.add_argument("--only", default="", help="only jobs with this text")
    options = parser.parse_args()
    make_inputs(options.folder)
    for name, (sides, pairs) in TABLES.items():
        chosen = {job: commands for job, commands in pairs.items() if options.only in job}
        if chosen and options.table in (None, name):
            print_table(sides, chosen, options.folder, options.runs)


if __name__ == "__main__":
    main()

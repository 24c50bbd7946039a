"""Time whole processes side by side with TensorFlow's own tools, and print the table that the docs carry."""

import argparse
import os
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import time

from tensorboard_data_server import server_binary

TFINSPECT = os.path.join(os.path.dirname(sys.executable), "tfinspect")
# TensorFlow imports these if they are installed. Hiding them lets it start as fast as it can.
PEER = (
    "import sys; sys.modules.update(dict.fromkeys(['keras', 'tf_keras', 'scipy', 'sklearn', 'pandas', "
    "'jax']))\nimport numpy as np, tensorflow as tf\nv1 = tf.compat.v1\n"
)
LIST = "for name, shape in tf.train.list_variables({!r}): print(name, shape)"
RESTORE = """
with tf.Graph().as_default(), v1.Session() as session:
    try:
        v1.train.import_meta_graph("edited.meta").restore(session, "resnet")
    except tf.errors.OpError as error:
        print(type(error).__name__)
"""
RENAME = """
reader = tf.train.load_checkpoint("large")
names = list(reader.get_variable_to_shape_map())
tf.raw_ops.SaveV2(prefix="out/peer", tensor_names=["tower/" + name for name in names],
                  shape_and_slices=[""] * len(names), tensors=[reader.get_tensor(name) for name in names])
"""
STATS = """
reader = tf.train.load_checkpoint("large")
for name in reader.get_variable_to_shape_map():
    x = reader.get_tensor(name)
    print(name, x.min(), x.max(), x.mean(dtype=np.float64), x.std(dtype=np.float64),
          (x == 0).sum(), np.isnan(x).sum(), np.isinf(x).sum())
"""
DIFF = """
before, after = tf.train.load_checkpoint("large"), tf.train.load_checkpoint("tuned")
for name in before.get_variable_to_shape_map():
    a, b = before.get_tensor(name), after.get_tensor(name)
    print(name, np.linalg.norm(b - a) / np.linalg.norm(a), np.abs(b - a).max())
"""
READ_SCALARS = (
    "import tfinspect; assert sum(len(s.step) for run in tfinspect.read_scalars('logs').values() for s in "
    "run.values()) == 10**6"
)
RUST_LOADED = b"Finished load cycle"


def ours(arguments):
    return [TFINSPECT, *arguments.split()]


def script(code):
    return [sys.executable, "-c", PEER + code]


JOBS = {
    "`ls`, 300 tensors": (ours("ls small"), script(LIST.format("small"))),
    "`ls`, 100,000 tensors": (ours("ls many"), script(LIST.format("many"))),
    "`check`, a small residual net": (ours("check resnet edited.meta"), script(RESTORE)),
    "`stats`, 1.3 GB": (ours("stats large"), script(STATS)),
    "`diff`, two of 1.3 GB": (ours("diff large tuned"), script(DIFF)),
    "`fix`, renaming in 1.3 GB": (ours("fix large tower.meta -o out/ours --force"), script(RENAME)),
    "`read_scalars`, a million points": (
        [sys.executable, "-c", READ_SCALARS],
        [server_binary(), *"--logdir logs --host 127.0.0.1 --port 0 --reload once --checksum --verbose".split()],
    ),
}


def measure(command, folder):
    """Seconds and peak megabytes of one run."""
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--folder", default=os.path.join(tempfile.gettempdir(), "tfinspect-benchmark"), help="needs 6 GB"
    )
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", default="", help="only jobs with this text")
    options = parser.parse_args()
    if not os.path.exists(os.path.join(options.folder, "tower.meta")):
        subprocess.run([sys.executable, "-m", "benchmarks.inputs", options.folder], check=True)
    os.makedirs(os.path.join(options.folder, "out"), exist_ok=True)
    print("| job | tfinspect | peer | ratio | our memory | peer's memory |\n|---|--:|--:|--:|--:|--:|")
    for job, commands in JOBS.items():
        if options.only in job:
            (mine, our_memory), (theirs, their_memory) = medians(commands, options.folder, options.runs)
            print(
                f"| {job} | {mine:.3f} s | {theirs:.2f} s | {theirs / mine:.1f}x | {our_memory:.0f} MB | "
                f"{their_memory:.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()

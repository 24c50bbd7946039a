"""Time whole processes side by side with TensorFlow's own tools, and print the table that the docs carry."""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time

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
JOBS = {  # our arguments, and the peer's script
    "`ls`, 300 tensors": ("ls small", LIST.format("small")),
    "`ls`, 100,000 tensors": ("ls many", LIST.format("many")),
    "`check`, a small residual net": ("check resnet edited.meta", RESTORE),
    "`fix`, renaming in 1.3 GB": ("fix large tower.meta -o out/ours --force", RENAME),
}


def measure(command, folder):
    """Seconds and peak megabytes of one run."""
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=errors)
        while process.stdout.read(1 << 16):
            pass
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        errors.seek(0)
        if os.waitstatus_to_exitcode(status) not in (0, 1) or b"Traceback" in errors.read():
            errors.seek(0)
            raise SystemExit(f"{shlex.join(command)} failed:\n{errors.read().decode()}")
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
    for job, (arguments, peer) in JOBS.items():
        if options.only in job:
            commands = [TFINSPECT, *arguments.split()], [sys.executable, "-c", PEER + peer]
            (ours, our_memory), (theirs, their_memory) = medians(commands, options.folder, options.runs)
            print(
                f"| {job} | {ours:.3f} s | {theirs:.2f} s | {theirs / ours:.1f}x | {our_memory:.0f} MB | "
                f"{their_memory:.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()

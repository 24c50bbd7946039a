"""Real TensorBoard, on loopback."""

import re
import subprocess
from contextlib import contextmanager


@contextmanager
def serving(command, logdir, *options):
    """Yields the address."""
    command = [*command, "--logdir", str(logdir), "--host", "127.0.0.1", "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(found[0] for line in process.stderr if (found := re.search(r"http://127\S+", line)))
        finally:
            process.terminate()

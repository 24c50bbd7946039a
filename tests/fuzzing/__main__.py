"""Fuzz under caps on memory, output and time: `python -m tests.fuzzing SEEDS [TARGET...]`.

Hypothesis drives it, with a fixed seed. With `--seconds`, atheris does, guided by coverage.
"""

import argparse
import faulthandler
import random
import resource
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

MEMORY_BYTES, FILE_BYTES, SECONDS = 2 << 30, 1 << 26, 20


class Drawn(random.Random):
    """Takes its choices from bytes, so that a small change to them is a small change to the file."""

    def __init__(self, data):
        self._data, self._rest = data, random.Random(data)

    def _randbelow(self, count):
        drawn, self._data = self._data[:3], self._data[3:]
        return int.from_bytes(drawn, "little") % count if len(drawn) == 3 else self._rest.randrange(count)


def with_hypothesis(attempt, names, examples):
    from hypothesis import given, settings, strategies

    @settings(max_examples=examples, derandomize=True, database=None, deadline=None)
    @given(seed=strategies.integers(0, 1 << 32))
    def fuzz(name, seed):
        attempt(name, random.Random(seed))

    for name in names:
        fuzz(name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=lambda path: Path(path).resolve())
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--examples", type=int, default=40, help="for each target")
    parser.add_argument("--seconds", type=int)
    options = parser.parse_args()
    sys.modules["tensorflow"] = None  # no initializer from a damaged graph is run
    if options.seconds:
        import atheris

        atheris.instrument_imports(include=["tfinspect"]).__enter__()
    from tests.fuzzing.targets import TARGETS, fuzz_once

    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_FSIZE, (FILE_BYTES, FILE_BYTES))
    names = options.targets or list(TARGETS)

    def attempt(name, rng):
        faulthandler.dump_traceback_later(SECONDS, exit=True, file=sys.__stderr__)
        with chdir(f"{folder}/{name}"):
            fuzz_once(name, options.seeds, rng)

    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            shutil.copytree(options.seeds, f"{folder}/{name}")
        if not options.seconds:
            with_hypothesis(attempt, names, options.examples)
            return
        flags = [f"-max_total_time={options.seconds}", "-max_len=96", "-len_control=0", "-print_final_stats=1"]
        atheris.Setup([sys.argv[0], *flags], lambda data: attempt((rng := Drawn(data)).choice(names), rng))
        atheris.Fuzz()


if __name__ == "__main__":
    main()

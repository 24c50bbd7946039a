"""The command or call that carries out a repair, with every option that the user gave."""

import itertools
import os
import shlex
from collections.abc import Sequence

from tfinspect.restoring.diagnosis import Diagnosis

_FLAGS = {"rounding": "--round"}


def repair_command(diagnosis: Diagnosis, out: str, switches: Sequence[str] = ()) -> str:
    """`switches` are further options to turn on, by their names in Python."""
    target, checkpoint = diagnosis.target, diagnosis.saved.store.path
    if target.argument is None:
        return python_call(diagnosis, None if target.is_live else out, switches)
    options = _given(diagnosis) | dict.fromkeys(switches, True)
    words = ["tfinspect", "fix", _as_argument(checkpoint), _as_argument(target.argument)]
    if "code" not in options:
        words += ["-o", out]
    for name, value in options.items():
        flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
        if value is True:
            words.append(flag)
        else:
            words += [word for item in (value if isinstance(value, list) else [value]) for word in (flag, str(item))]
    return shlex.join(words)


def python_call(diagnosis: Diagnosis, out: str | None = None, switches: Sequence[str] = ()) -> str:
    """`restore` or, given an output, `fix`."""
    options = _given(diagnosis) | dict.fromkeys(switches, True)
    arguments = [repr(diagnosis.saved.store.path), "model", *([] if out is None else [repr(out)])]
    arguments += [f"{name}={value!r}" for name, value in options.items()]
    return f"tfinspect.{'restore' if out is None else 'fix'}({', '.join(arguments)})"


def _given(diagnosis: Diagnosis) -> dict[str, object]:
    hints = diagnosis.hints
    options = {
        "map": list(dict.fromkeys(rule.argument for rule in hints.rules)),
        "new": list(hints.new),
        "by_order": hints.by_order,
        "averages": diagnosis.wants_averages,
        "saved_graph": diagnosis.saved.named_graph,
        **diagnosis.target.loader_options._asdict(),
    }
    return {name: value for name, value in options.items() if value}


def _as_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def unused_output(usual: str) -> str:
    """`repaired.h5` or, if that exists, `repaired-2.h5`. Likewise for the folder of `repaired/model.ckpt`."""
    names = (usual.replace("repaired", f"repaired-{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([usual], names) if not os.path.lexists(name.partition("/")[0]))

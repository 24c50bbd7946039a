"""A repair as Python to paste: the `var_list` that does it, and the names that prevent a repeat."""

import re
from collections import Counter
from collections.abc import Iterator

from tfinspect.model.description import Role
from tfinspect.model.errors import UsageError
from tfinspect.model.words import printable, shape_text
from tfinspect.restoring.plan import LoadPlan

_LAYER_WORDS = {"MatMul": "dense", "BatchNorm": "norm", "Gather": "embedding", "Conv2D": "conv"}


def repair_code(repair: LoadPlan) -> str:
    if repair.diagnosis.target.loader != "Saver.restore" or not repair.store.is_checkpoint:
        raise UsageError(
            "A var_list is for a graph and a TensorFlow checkpoint. Write a file with -o, or call tfinspect.restore."
        )
    repair.require_plain_keys()
    return "\n".join([*_restoring(repair), *_naming(repair)]) + "\n"


def _restoring(repair: LoadPlan) -> Iterator[str]:
    var_lists: list[dict[str, str]] = [{}]
    for variable in (each for each in repair.variables if each.name in repair.sources):
        key = repair.pieces(variable)[0].keys[0]
        if key in var_lists[-1]:  # one key can appear only once in a var_list
            var_lists.append({})
        parts = ", ".join(f"variables[{part.name!a}]" for part in variable.parts)
        var_lists[-1][key] = f"[{parts}]" if parts else f"variables[{variable.name!a}]"
    yield "# Run this after building the model, with its session as `session`."
    yield "variables = {variable.op.name: variable for variable in tf.compat.v1.global_variables()}"
    if repair.fresh:
        names = [name for each in repair.fresh if each.role != Role.TABLE for name, _ in each.pieces]
        yield "fresh = ["
        yield from (f"    {name!a}," for name in names)
        yield "]"
        yield "session.run([variables[name].initializer for name in fresh])"
    for var_list in var_lists:
        yield "var_list = {"
        yield from (f"    {key!a}: {value}," for key, value in var_list.items())
        yield "}"
        yield f"tf.compat.v1.train.Saver(var_list).restore(session, {repair.store.path!a})"


def _naming(repair: LoadPlan) -> Iterator[str]:
    names, wiring = repair.diagnosis.correspondence.names, repair.model.wiring
    unnamed = [each for each in repair.variables if each.role == Role.WEIGHT and names.is_generated(each.name)]
    if unnamed:
        yield ""
        yield "# To prevent a repeat, give these variables names, then run `tfinspect fix` once more."
    layers: dict[int, str] = {}
    used: Counter[str] = Counter()
    for variable in unnamed:
        if wiring and variable.name in wiring.uses:
            step, port = wiring.uses[variable.name][0]
            if step not in layers:
                layers[step] = _numbered(_LAYER_WORDS.get(wiring.steps[step].op, wiring.steps[step].op.lower()), used)
            name = f"{layers[step]}_{re.split('[^a-z_]', port)[0] or 'operand'}"
            name = _numbered(name, used).removesuffix("1")
        else:
            name = _numbered("weights" if len(variable.shape or ()) > 1 else "biases", used)
        about = f"{variable.name} {shape_text(variable.shape)} {repair.model.describe(variable)}"
        yield f"#   {f'name={name!a}':<28} {printable(about).encode('ascii', 'backslashreplace').decode()}".rstrip()


def _numbered(word: str, used: Counter[str]) -> str:
    used[word] += 1
    return f"{word}{used[word]}"

"""Treat the pieces of a partitioned variable as the one variable that they are."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfinspect.model.description import Model, Part, Variable
from tfinspect.model.tensors import Box, Shape, whole

Pieces = Mapping[str, tuple[str, Shape, Box]]
"""For each piece's name: the whole variable's name and shape, and the piece's place in it."""

_PART = re.compile(r"/part_(\d{1,9})(?=/|$)")


def join_pieces(variables: Mapping[str, Variable], pieces: Pieces) -> dict[str, Variable]:
    def whole_name(name: str) -> str:
        return pieces[name][0] if name in pieces else name

    parts = defaultdict(list)
    for piece, (name, _, box) in pieces.items():
        parts[name].append(Part(piece, box, variables[piece].key))
    joined: dict[str, Variable] = {}
    for variable in variables.values():
        name = whole_name(variable.name)
        if name not in joined:
            joined[name] = variable._replace(owners=tuple(dict.fromkeys(map(whole_name, variable.owners))))
            if name in parts:
                keys = {part.key for part in parts[name]}
                key = keys.pop() if len(keys) == 1 else None
                shape = pieces[variable.name][1]
                joined[name] = joined[name]._replace(name=name, shape=shape, key=key, parts=tuple(parts[name]))
    return joined


def join_named_parts(model: Model, other: Model) -> Model:
    """Join variables that are only named `w/part_0`, `w/part_1`, where together they are the other side's `w`."""
    groups = defaultdict(list)
    for name, variable in model.variables.items():
        if "/part_" in name and (found := _PART.search(name)) and name not in other.variables:
            groups[_PART.sub("", name, count=1)].append((int(found[1]), variable))
    pieces: dict[str, tuple[str, Shape, Box]] = {}
    for name, numbered in groups.items():
        shape = other.variables[name].shape if name in other.variables and name not in model.variables else None
        members = [variable for _, variable in sorted(numbered, key=lambda pair: pair[0])]
        if shape and (boxes := _side_by_side([member.shape or () for member in members], shape)):
            pieces.update((member.name, (name, shape, box)) for member, box in zip(members, boxes, strict=True))
    if not pieces:
        return model
    wiring = model.wiring and model.wiring.renamed({piece: name for piece, (name, _, _) in pieces.items()})
    return replace(model, variables=join_pieces(model.variables, pieces), wiring=wiring)


def _side_by_side(shapes: Sequence[Shape], full: Shape) -> list[Box] | None:
    """Boxes that lay these shapes along one axis so that they fill `full`."""
    for axis in range(len(full)):
        rest = full[:axis] + full[axis + 1 :]
        if all(len(shape) == len(full) and shape[:axis] + shape[axis + 1 :] == rest for shape in shapes):
            boxes, start = [], 0
            for shape in shapes:
                boxes.append((*whole(full[:axis]), (start, shape[axis]), *whole(full[axis + 1 :])))
                start += shape[axis]
            if start == full[axis]:
                return boxes
    return None

"""Ways to damage bytes, messages, JSON and HDF5. Each draws its choices from `rng`."""

import copy

import numpy as np

NUMBERS = (0, 1, -1, 2, 3, 7, 20, 65, 255, 1 << 16, (1 << 31) - 1, -(1 << 31), 1 << 40, (1 << 63) - 1)
TEXTS = ("", "/", ":", "^", "0", "a:9", "../x", "\0", "\x1b[2J", "é", "a/" * 300, "9" * 30, "1 1 0,9:-")


def damaged_bytes(data, rng):
    """A cut, a flipped bit, a lying length, or a stretch that is repeated or missing."""
    at, length = rng.randrange(len(data) + 1), rng.choice((1, 2, 4, 8, 64))
    before, after = data[:at], data[at + length :]
    return rng.choice(
        (
            before,
            before + bytes(byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1]) + data[at + 1 :],
            before + rng.choice((b"\xff", b"\0", b"\x7f", b"\x80")) * length + after,
            before + data[at : at + length] * rng.choice((0, 2, 2000)) + after,
        )
    )


def _fields(message):
    """Every field that is set, with the message that has it."""
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            is_map = field.message_type.GetOptions().map_entry
            inner = [value[key] for key in sorted(value)] if is_map else value if field.is_repeated else [value]
            yield from (found for each in inner if hasattr(each, "ListFields") for found in _fields(each))


def damage_message(message, rng):
    """Change one field. Taking another value of the same field makes cycles, duplicates and other ops."""
    by_kind = {}
    for holder, field in _fields(message):
        by_kind.setdefault(field.full_name, []).append((holder, field))
    if not by_kind:
        return
    wanted = rng.choice([*by_kind, *(name for name in by_kind if name.endswith((".input", ".op", ".node_id")))] * 2)
    (holder, field), (other, _) = rng.choice(by_kind[wanted]), rng.choice(by_kind[wanted])
    value, borrowed = getattr(holder, field.name), getattr(other, field.name)
    if rng.randrange(4) == 0 or (field.message_type and not field.is_repeated):
        holder.ClearField(field.name)
    elif field.message_type and field.message_type.GetOptions().map_entry:
        del value[rng.choice(sorted(value))]
    elif field.is_repeated:
        at, extra = rng.randrange(len(value)), rng.choice(list(borrowed))
        if field.message_type or rng.randrange(3) == 0:
            value.append(extra) if rng.randrange(2) else value.pop(at)
        else:
            value[at] = _scalar(field, extra, rng)
    else:
        setattr(holder, field.name, _scalar(field, borrowed, rng))


def _scalar(field, borrowed, rng):
    if rng.randrange(2) or isinstance(borrowed, bool):
        return borrowed
    if isinstance(borrowed, bytes):
        return damaged_bytes(borrowed, rng)
    if isinstance(borrowed, str):
        return rng.choice(TEXTS)
    if isinstance(borrowed, float):
        return rng.choice((float("nan"), float("inf"), -1e38, 0.0))
    number = rng.choice(NUMBERS)
    return number if field.cpp_type == field.CPPTYPE_INT64 else number % (1 << 31)


def _places(data):
    for key in list(data) if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        yield data, key
        yield from _places(data[key])


def damage_json(data, rng):
    places = list(_places(data))
    (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
    if rng.randrange(4) == 0:
        del holder[key]
    else:
        odd = rng.choice((*NUMBERS, *TEXTS, None, [], {}, 1e999))
        holder[key] = copy.deepcopy(rng.choice((other[other_key], odd)))


def damage_hdf5(file, rng):
    """Remove, move, reshape or relabel one member."""
    names = []
    file.visit(names.append)
    name, other = rng.choice(names), rng.choice(names)
    member = file[rng.choice((name, "/"))]
    odd = rng.choice(
        (
            np.zeros(()),
            np.zeros((0, 2)),
            np.ones((2, 3, 4), np.int8),
            np.array([b"a", b"b"]),
            np.zeros(2, "f4,i4"),
            "text",
        )
    )
    action = rng.randrange(5)
    if action == 0 and member.attrs:
        key = rng.choice(sorted(member.attrs))
        del member.attrs[key]
        if rng.randrange(3):
            member.attrs[key] = odd
    elif action == 1:
        file[f"{name}_1x"] = file[other]
    elif action == 2:
        file.move(name, rng.choice((f"{name}_7", f"{name}/../vars", "vars/9", "optimizer_weights/x")) + "_")
    else:
        del file[name]
        if action == 3:
            file[name] = odd

"""Draw a model and edit it. Nothing here knows TensorFlow or the matcher."""

import random
from dataclasses import dataclass, replace
from itertools import pairwise, product

FAMILIES = (
    "mlp convnet resnet attention unrolled looped shared branches inception densenet transformer heads gated"
).split()
EDITS = (
    "reorder_variables reorder_layers rename rescope insert insert_alike remove new_head dropout optimizer inference "
    "built_twice activation monitored longer add_part remove_part wider swap"
).split()
INPUTS = 6
STRUCTURAL = set("insert insert_alike remove new_head activation longer add_part remove_part wider swap".split())
REPEATABLE = set(
    "dense conv norm residual attention feed_forward tied concat sum gated mix inception grow encoder decoder "
    "excited".split()
)
"""The blocks that can be inserted and removed."""
HEADS = {"age": (1, "linear"), "sex": (2, "sigmoid"), "mood": (3, "softmax"), "place": (7, "softmax")}
_FLAT = ("mlp", "branches", "heads")
PARTS = {
    "residual": ["projection"],
    "inception": ["five", "pooled"],
    "grow": ["bottleneck"],
    "feed_forward": ["gate"],
    "encoder": ["gate"],
    "excited": ["squeeze"],
    "heads": ["sex", "mood", "place"],
}
"""What a block may or may not have."""


@dataclass(frozen=True)
class Block:
    id: str
    kind: str
    width: int = 0
    activation: str = "relu"
    variant: str = ""
    parts: frozenset = frozenset()


@dataclass(frozen=True)
class Spec:
    blocks: tuple
    naming: str = "unnamed"  # or "named" and "renamed", or "layers" for `dense_1/kernel`
    scope: str = ""
    shuffle: str = ""  # "variables" or "layers"
    seed: int = 0
    optimizer: str = "Adam"
    resource: bool = True
    functional_control_flow: bool = True
    dropout: bool = False
    decoys: bool = False  # an untrained first copy of the model
    monitored: bool = False  # summaries, weight decay and a step counter
    steps: int = 3


def _draw_parts(kind, rng):
    chance = 0.6 if kind in ("heads", "inception", "excited") else 0.3
    return frozenset(part for part in PARTS.get(kind, ()) if rng.random() < chance)


def draw_model(family, rng):
    width = rng.choice([4, 6])
    activation = rng.choice(["relu", "relu", "tanh"])
    norm = rng.choice(["fused", "moments", "switched"])

    def several(kind, low, high, *variants):
        return [(kind, width, activation, rng.choice(variants or [""])) for _ in range(rng.randint(low, high))]

    image, sequence = ("image", width, activation, ""), ("sequence", width, "linear", "")
    pool, cell = ("pool", width, "linear", ""), rng.choice(["lstm", "gru", "fused_lstm"])
    body = {
        "mlp": several("dense", 1, 3)
        + [("widen", width + 2, activation, ""), ("widen", width, "sigmoid", "")] * rng.randint(0, 1),
        "convnet": [image, *several("conv", 1, 3), *several("norm", 0, 1, norm), *several("conv", 0, 2), pool],
        "resnet": [image, *several("residual", 2, 4, norm), pool],
        "attention": [
            sequence,
            *[("attention", width, "linear", ""), ("feed_forward", width, activation, "")] * rng.randint(1, 3),
            pool,
        ],
        "unrolled": [sequence, *several("unrolled", 1, 2, cell), pool],
        "looped": [sequence, *several("looped", 1, 2, cell), pool],
        "shared": [("siamese", width, activation, ""), *several("tied", 1, 2, "twice", "transposed")],
        "branches": [
            (kind, width, activation, "")
            for kind in rng.choices(["concat", "sum", "gated", "mix"], k=rng.randint(1, 3))
        ],
        "inception": [image, *several("inception", 1, 3), pool],
        "densenet": [
            image,
            *several("grow", 2, 4, norm),
            ("transition", width, activation, norm),
            *several("grow", 0, 3, norm),
            pool,
        ],
        "transformer": [sequence, *several("encoder", 1, 3), *several("decoder", 0, 2), pool],
        "heads": several("dense", 1, 3),
        "gated": [image, *several("excited", 1, 3), pool, *several("gated", 0, 1), *several("feed_forward", 1, 2)],
    }[family]
    first = [("dense" if width == INPUTS else "widen", width, activation, "")] if family in _FLAT else []
    head = (rng.choice(["head", "head", "two_heads"]), 3, "linear", "")
    if family == "heads":
        head = ("heads", 5, activation, "")
    if family == "inception" or family == "densenet":
        body.append(("widen", width, activation, ""))
    rows = [*first, *body, *several("dense", 0, 2), head]
    return Spec(
        tuple(Block(f"b{number}", *row, _draw_parts(row[0], rng)) for number, row in enumerate(rows)),
        naming=rng.choice(["unnamed", "unnamed", "unnamed", "layers", "named"]),
        optimizer=rng.choice(["Adam", "Adam", "Momentum", "RMSProp", "GradientDescent"]),
        resource=rng.random() < 0.6,
        functional_control_flow=rng.random() < 0.5,
    )


def apply_edit(edit, saved, model, rng):
    """The two specs after one more edit."""
    blocks = list(model.blocks)
    editable = [number for number, block in enumerate(blocks) if block.kind in REPEATABLE]
    if edit in ("insert", "insert_alike"):
        after = rng.choice(editable if edit == "insert_alike" and editable else range(len(blocks) - 1))
        new = replace(blocks[after], id=f"new{len(blocks)}{edit}")
        if new.kind not in REPEATABLE or (edit == "insert" and (new.kind == "attention" or rng.random() < 0.6)):
            spatial = any(b.kind == "image" for b in blocks) and any(b.kind == "pool" for b in blocks[after + 1 :])
            new = replace(new, kind="conv" if spatial else "dense", variant="", parts=frozenset())
        blocks.insert(after + 1, replace(new, activation="softsign") if edit == "insert" else new)
    elif edit == "remove" and editable:
        del blocks[rng.choice(editable)]
    elif edit == "activation":
        chosen = rng.choice([editable and [rng.choice(editable)], range(len(blocks))])  # one layer, or all
        for number in chosen:
            if blocks[number].activation in ("relu", "tanh"):
                blocks[number] = replace(blocks[number], activation="elu")
    elif edit == "new_head":
        blocks[-1] = replace(blocks[-1], width=9 if blocks[-1].kind == "heads" else 5)
    elif edit in ("add_part", "remove_part"):
        _toggle_part(blocks, edit == "remove_part", rng)
    elif edit == "wider":
        _widen(blocks, rng)
    elif edit == "swap":
        _swap_neighbours(blocks, rng)
    elif edit == "built_twice":
        return replace(saved, decoys=True), model
    changes = {
        "reorder_variables": {"shuffle": "variables", "seed": rng.randrange(1000)},
        "reorder_layers": {"shuffle": "layers", "seed": rng.randrange(1000)},
        "rename": {"naming": rng.choice([name for name in ("unnamed", "renamed", "layers") if name != saved.naming])},
        "rescope": {"scope": "tower"},
        "dropout": {"dropout": True},
        "optimizer": {"optimizer": "Adagrad" if saved.optimizer == "Adam" else "Adam"},
        "inference": {"optimizer": ""},
        "monitored": {"monitored": True},
        "longer": {"steps": 5},
    }
    return saved, replace(model, blocks=tuple(blocks), **changes.get(edit, {}))


def _toggle_part(blocks, is_present, rng):
    options = [
        (number, part)
        for number, block in enumerate(blocks)
        for part in PARTS.get(block.kind, ())
        if (part in block.parts) == is_present
    ]
    if options:
        number, part = rng.choice(options)
        blocks[number] = replace(blocks[number], parts=blocks[number].parts ^ {part})


def _widen(blocks, rng):
    """One plain layer, or every block."""
    plain = [number for number, block in enumerate(blocks) if block.kind in ("dense", "widen", "conv")]
    for number in rng.choice([plain and [rng.choice(plain)], range(len(blocks) - 1)]):
        blocks[number] = replace(blocks[number], width=2 * blocks[number].width)


def _swap_neighbours(blocks, rng):
    """Two blocks that differ in some way change places."""
    options = [
        number
        for number, (first, second) in enumerate(pairwise(blocks))
        if {first.kind, second.kind} <= REPEATABLE and _differences(first, second) != 0
    ]
    if options:
        number = rng.choice(options)
        blocks[number : number + 2] = blocks[number + 1], blocks[number]


def _differences(old, new):
    """How many changes turn one block into the other; None if they are of different kinds."""
    kinds = [block.kind.replace("widen", "dense") for block in (old, new)]
    if kinds[0] != kinds[1] or old.variant != new.variant:
        return None
    return (old.width != new.width) + (old.activation != new.activation) + len(old.parts ^ new.parts)


def _distances(saved, model, differences):
    """The fewest edits from each beginning of one list of blocks to each beginning of the other."""
    table = {}
    for i, j in product(range(len(saved) + 1), range(len(model) + 1)):
        if not (i and j):
            table[i, j] = i + j
            continue
        table[i, j] = 1 + min(table[i - 1, j], table[i, j - 1])
        if (changes := differences(saved[i - 1], model[j - 1])) is not None:
            table[i, j] = min(table[i, j], table[i - 1, j - 1] + changes)
    return table


def rank_the_truth(saved, model, differences=_differences):
    """Whether the true edit is a shortest list of block insertions, removals and changes, and whether the only one."""
    before, after = _distances(saved, model, differences), _distances(saved[::-1], model[::-1], differences)
    fewest = before[len(saved), len(model)]
    true_pairs, on_a_shortest = {}, set()
    for (i, old), (j, new) in product(enumerate(saved), enumerate(model)):
        changes = differences(old, new)
        if old.id == new.id:
            true_pairs[i, j] = changes
        if changes is not None and before[i, j] + changes + after[len(saved) - i - 1, len(model) - j - 1] == fewest:
            on_a_shortest.add((i, j))
    kept_order = all(first[1] < second[1] for first, second in pairwise(true_pairs))
    edits = len(saved) + len(model) - 2 * len(true_pairs) + sum(true_pairs.values())
    is_shortest = kept_order and edits == fewest
    return is_shortest, is_shortest and on_a_shortest == true_pairs.keys() and max(true_pairs.values()) < 2


def _could_be_replaced(saved, model):
    """A lone layer with another activation looks just like a new layer in the old one's place."""
    old = {block.id: block.activation for block in saved.blocks if block.kind not in ("unrolled", "looped")}
    changed = [block for block in model.blocks if old.get(block.id, block.activation) != block.activation]
    kept = {block.activation for block in model.blocks if block.id in old}
    return any(block.kind in REPEATABLE and (len(changed) < 2 or old[block.id] in kept) for block in changed)


def is_settled_by_names(saved, model):
    """Chosen names settle an edit, unless one name went and another came, which reads as a renaming."""
    old, new = ({(block.id, part) for block in spec.blocks for part in ("", *block.parts)} for spec in (saved, model))
    return saved.naming == model.naming == "named" and not (old - new and new - old)


def became_a_copy(saved, model):
    """A block that gained or lost a part and now equals another saved block looks just like a copy of that one."""
    old = {block.id: block for block in saved.blocks}
    changed = [block for block in model.blocks if old.get(block.id, block).parts != block.parts]
    return any(_differences(other, block) == 0 for block in changed for other in saved.blocks)


@dataclass(frozen=True)
class Pair:
    seed: int
    family: str
    edits: tuple
    saved: Spec
    model: Spec
    shortest: bool  # no list of edits that explains the two models is shorter than the true one
    decidable: bool  # and none is as short, or both sides have the same chosen names


def draw_pair(seed, families=FAMILIES, edits=EDITS, salt=0):
    """A model and one to three edits of it, whatever they amount to."""
    rng = random.Random(seed + salt * 1_000_003)
    family = families[seed % len(families)]
    saved = model = draw_model(family, rng)
    chosen = tuple(dict.fromkeys([edits[seed // len(families) % len(edits)], *rng.sample(edits, rng.randint(0, 2))]))
    for edit in chosen:
        saved, model = apply_edit(edit, saved, model, rng)
    shortest, is_only_one = rank_the_truth(saved.blocks, model.blocks)
    is_only_one = is_only_one and not _could_be_replaced(saved, model) and not became_a_copy(saved, model)
    by_name = is_settled_by_names(saved, model)
    return Pair(seed, family, chosen, saved, model, shortest or by_name, is_only_one or by_name)

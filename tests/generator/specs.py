"""Draw a model and edit it. Nothing here knows TensorFlow or the matcher."""

import random
from dataclasses import dataclass, replace
from functools import cache

FAMILIES = ("mlp", "convnet", "resnet", "attention", "unrolled", "looped", "shared", "branches")
EDITS = (
    "reorder_variables reorder_layers rename rescope insert insert_alike remove new_head dropout optimizer inference "
    "built_twice activation monitored longer"
).split()
INPUTS = 6
STRUCTURAL = {"insert", "insert_alike", "remove", "new_head", "activation", "longer"}
SAME_WIDTH = {"dense", "conv", "norm", "residual", "attention", "feed_forward", "tied", "concat", "sum", "gated", "mix"}


@dataclass(frozen=True)
class Block:
    id: str
    kind: str
    width: int = 0
    activation: str = "relu"
    variant: str = ""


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
        "resnet": [image, *several("residual", 2, 4, norm, norm, f"{norm}+projection"), pool],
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
    }[family]
    first = [("dense" if width == INPUTS else "widen", width, activation, "")] if family in ("mlp", "branches") else []
    head = (rng.choice(["head", "head", "two_heads"]), 3, "linear", "")
    rows = [*first, *body, *several("dense", 0, 2), head]
    return Spec(
        tuple(Block(f"b{number}", *row) for number, row in enumerate(rows)),
        naming=rng.choice(["unnamed", "unnamed", "unnamed", "layers", "named"]),
        optimizer=rng.choice(["Adam", "Adam", "Momentum", "RMSProp", "GradientDescent"]),
        resource=rng.random() < 0.6,
        functional_control_flow=rng.random() < 0.5,
    )


def apply_edit(edit, saved, model, rng):
    """The two specs after one more edit."""
    blocks = list(model.blocks)
    editable = [number for number, block in enumerate(blocks) if block.kind in SAME_WIDTH]
    if edit in ("insert", "insert_alike"):
        after = rng.choice(editable if edit == "insert_alike" and editable else range(len(blocks) - 1))
        new = replace(blocks[after], id=f"new{len(blocks)}{edit}")
        if new.kind not in SAME_WIDTH or (edit == "insert" and (new.kind == "attention" or rng.random() < 0.6)):
            spatial = any(b.kind == "image" for b in blocks) and any(b.kind == "pool" for b in blocks[after + 1 :])
            new = replace(new, kind="conv" if spatial else "dense", variant="")
        blocks.insert(after + 1, replace(new, activation="softsign") if edit == "insert" else new)
    elif edit == "remove" and editable:
        del blocks[rng.choice(editable)]
    elif edit == "activation":
        chosen = rng.choice([editable and [rng.choice(editable)], range(len(blocks))])  # one layer, or all
        for number in chosen:
            if blocks[number].activation in ("relu", "tanh"):
                blocks[number] = replace(blocks[number], activation="elu")
    elif edit == "new_head":
        blocks[-1] = replace(blocks[-1], width=5)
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


def cheapest_explanations(saved, model):
    """Every shortest list of block insertions, removals and changes that turns one model into the other.

    Each is the set of block pairs that it keeps. The edit is decidable if the true one is the only one.
    """

    @cache
    def best(i, j):
        if i == len(saved) or j == len(model):
            return len(saved) - i + len(model) - j, {frozenset()}
        options = [(cost + 1, kept) for cost, kept in (best(i + 1, j), best(i, j + 1))]
        old, new = saved[i], model[j]
        if (old.kind, old.variant) == (new.kind, new.variant):
            cost, kept = best(i + 1, j + 1)
            options.append(
                (cost + (replace(old, id="") != replace(new, id="")), {pairs | {(old.id, new.id)} for pairs in kept})
            )
        lowest = min(cost for cost, _ in options)
        return lowest, set().union(*(kept for cost, kept in options if cost == lowest))

    return best(0, 0)[1]


def kept_blocks(saved, model):
    return frozenset((block.id, block.id) for block in model.blocks if block.id in {old.id for old in saved.blocks})


def _could_be_replaced(saved, model):
    """A lone layer with another activation looks just like a new layer in the old one's place."""
    old = {block.id: block.activation for block in saved.blocks if block.kind not in ("unrolled", "looped")}
    changed = [block for block in model.blocks if old.get(block.id, block.activation) != block.activation]
    kept = {block.activation for block in model.blocks if block.id in old}
    return any(block.kind in SAME_WIDTH and (len(changed) < 2 or old[block.id] in kept) for block in changed)


@dataclass(frozen=True)
class Pair:
    seed: int
    family: str
    edits: tuple
    saved: Spec
    model: Spec
    decidable: bool


def draw_pair(seed, families=FAMILIES, edits=EDITS, salt=0):
    """One to three edits. Those that read more simply as another edit, as a replaced layer does, are redrawn."""
    rng = random.Random(seed + salt * 1_000_003)
    family = families[seed % len(families)]
    while True:
        saved = model = draw_model(family, rng)
        chosen = (edits[seed // len(families) % len(edits)], *rng.sample(edits, rng.randint(0, 2)))
        for edit in dict.fromkeys(chosen):
            saved, model = apply_edit(edit, saved, model, rng)
        explanations = cheapest_explanations(saved.blocks, model.blocks)
        if kept_blocks(saved, model) in explanations:
            by_name = saved.naming == model.naming == "named"
            return Pair(
                seed,
                family,
                tuple(dict.fromkeys(chosen)),
                saved,
                model,
                by_name or (len(explanations) == 1 and not _could_be_replaced(saved, model)),
            )

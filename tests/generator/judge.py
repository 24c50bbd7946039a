"""Score answers against the truth, and verdicts against what the stock loader really does."""

import re
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

import tfinspect
from tests.generator.graphs import Built
from tests.generator.specs import STRUCTURAL, draw_pair

_TWIN = re.compile(r"twin\d")


class Truth:
    """Which key belongs in which variable. The two branches of a sum may change places, but only as wholes."""

    def __init__(self, saved, model):
        """Each side maps a key or name to its identity and shape."""
        self.saved, self.model = saved, model
        keys = {what: key for key, what in saved.items()}
        self.sources = {name: keys.get(what) for name, what in model.items()}

    def mistakes(self, answers):
        """The variables whose answer, a key or None, is not theirs."""
        swapped, wrong = {}, []
        for name, key in answers.items():
            identity = self.model[name][0]
            given = self.saved.get(key, ("", None))
            right = key == self.sources[name]
            if self.sources[name] and _TWIN.search(identity) and _TWIN.sub("", given[0]) == _TWIN.sub("", identity):
                right = swapped.setdefault(identity.partition("/")[0], right) == right
            wrong += [name] * (not right)
        return wrong

    def is_among(self, row):
        return self.sources[row.name] is None or any(not self.mistakes({row.name: key}) for key in row.candidates)

    def by_order(self):
        """The usual workaround: the nth variable of a shape gets the nth saved one of that shape."""
        queues = {}
        for key, (identity, shape) in self.saved.items():
            queues.setdefault((shape, identity.partition("@")[2]), []).append(key)
        return {
            name: (queues.get((shape, identity.partition("@")[2])) or [None]).pop(0)
            for name, (identity, shape) in self.model.items()
        }

    def by_name(self):
        return {
            name: name if self.saved.get(name, ("", None))[1] == shape else None
            for name, (_, shape) in self.model.items()
        }


@dataclass
class Outcome:
    pair: object
    stock: str | None  # what the real loader did: fails, wrong or right; None if it was not tried
    verdict: str
    wrong: list  # confident answers that are not the truth
    ambiguous: list
    truth_left_out: list  # ambiguous rows whose candidates lack the key that belongs there
    by_name: bool  # whether matching by name, or by shape and order, is exact
    by_order: bool
    repaired: bool | None  # whether the repair gave the saved values and outputs; None if it was not tried

    @property
    def exact(self):
        return not self.wrong and not self.ambiguous

    @property
    def verdict_agrees(self):
        return self.stock in (None, self.verdict) or (
            self.verdict == "unsure" and self.stock != "fails" and bool(self.ambiguous)
        )


def score(pair, truth, report, stock, repaired):
    rows = [row for row in report.variables if row.name in truth.model]
    assert len(rows) == len(truth.model)
    is_refused = any(row.status == "ambiguous" for row in report.variables) or not any(row.source for row in rows)
    return Outcome(
        pair,
        stock,
        report.verdict,
        wrong=truth.mistakes({row.name: row.source for row in rows if row.status != "ambiguous"}),
        truth_left_out=[row.name for row in rows if row.candidates and not truth.is_among(row)],
        ambiguous=[row.name for row in rows if row.status == "ambiguous"],
        by_name=not truth.mistakes(truth.by_name()),
        by_order=not truth.mistakes(truth.by_order()),
        repaired=None if is_refused else repaired(),
    )


def judge_seed(seed, folder):
    pair = draw_pair(seed)
    saved, model = Built(pair.saved, "saved"), Built(pair.model, "model")
    checkpoint, meta = f"{folder}/saved/model.ckpt", f"{folder}/model.meta"
    with saved.session() as session, saved.graph.as_default():
        session.run(tf.compat.v1.global_variables_initializer())
        saved.saver.save(session, checkpoint)
        values, output = session.run(saved.variables()), saved.output(session)
    with model.graph.as_default():
        model.saver.export_meta_graph(meta)
    truth = Truth(
        *(
            {name: (what, tuple(side.variables()[name].shape)) for name, what in side.identities.items()}
            for side in (saved, model)
        )
    )
    weights = [name for name, identity in model.identities.items() if "@" not in identity]

    def loaded_rightly(session, names):
        held = session.run(model.variables())
        holders = {value.tobytes(): key for key, value in values.items()}
        return not truth.mistakes({name: holders.get(held[name].tobytes()) for name in names})

    def stock():
        with model.session() as session:
            try:
                model.saver.restore(session, checkpoint)
            except tf.errors.OpError:
                return "fails"
            return "right" if loaded_rightly(session, weights) else "wrong"

    def repaired():
        with model.session() as session:
            model.saver.restore(session, tfinspect.fix(checkpoint, meta, f"{folder}/repaired/").path)
            has_norms = any("moving" in identity for identity in model.identities.values())
            same_mode = bool(pair.saved.optimizer) == bool(pair.model.optimizer) or not has_norms
            comparable = same_mode and STRUCTURAL.isdisjoint(pair.edits)
            return loaded_rightly(session, weights) and (
                not comparable or np.allclose(model.output(session), output, rtol=1e-4, atol=1e-4)
            )

    return score(pair, truth, tfinspect.check(checkpoint, meta), stock(), repaired)

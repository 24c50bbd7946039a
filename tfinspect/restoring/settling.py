"""How to settle what is ambiguous. No rule is ever suggested, since any would be a guess."""

from collections.abc import Sequence

from tfinspect.matching.by_order import pairs_by_order
from tfinspect.model.errors import RefusedError
from tfinspect.model.words import some
from tfinspect.restoring.diagnosis import Diagnosis
from tfinspect.restoring.report import Status


def refusal_for(diagnosis: Diagnosis, doubtful: Sequence[str]) -> RefusedError:
    clashes = diagnosis.correspondence.clashes
    if clashing := [name for name in doubtful if name in clashes]:
        stored = diagnosis.saved.model.variables[clashes[clashing[0]]].key
        layouts = (
            diagnosis.model.variables[clashing[0]].layout,
            diagnosis.saved.model.variables[clashes[clashing[0]]].layout,
        )
        if layouts == ("recurrent reset-after", "recurrent"):
            return RefusedError(
                f"{stored} is laid out differently from {some(clashing)}. Build that GRU with reset_after=False."
            )
        lacks_graph = diagnosis.saved.model.wiring is None and not diagnosis.saved.store.is_keras
        first = "Name the graph that wrote it with --saved-graph, convert" if lacks_graph else "Convert"
        return RefusedError(
            f"{stored} is laid out differently from {some(clashing)}, and cannot be converted with certainty. "
            f"{first} it yourself, or declare those variables with --new."
        )
    return RefusedError(f"The evidence fits more than one answer for {some(doubtful)}. {settling_advice(diagnosis)}")


def settling_advice(diagnosis: Diagnosis) -> str:
    """For the first ambiguous variable, which often settles the rest."""
    row = next(row for row in diagnosis.rows if row.status == Status.AMBIGUOUS)
    if row.role.is_optimizer_state:
        return f"Start the optimizer afresh with --drop-optimizer, or say with --map which key belongs in {row.name}."
    if row.name in diagnosis.correspondence.clashes:
        return "Convert those values yourself, or name the variables with --new to start them afresh."
    sentences = [
        f"Only you can tell whether {row.name} should get the saved {some(row.candidates, 2, 'or')}, or is new. Say "
        "so with --map (its rules read VARIABLE=KEY) or --new. One answer often settles the rest."
    ]
    if diagnosis.saved.model.wiring is None and diagnosis.model.wiring is not None:
        sentences.append("So may the model that wrote the checkpoint, named with --saved-graph.")
    doubted = {name for name in diagnosis.correspondence.doubts if diagnosis.model.variables[name].role.stands_alone}
    if doubted and not diagnosis.hints.by_order and doubted <= pairs_by_order(diagnosis.correspondence).keys():
        sentences.append("If you know that the order of creation is unchanged, pass --by-order.")
    return " ".join(sentences)

"""What each variable may be, before anything is decided. Evidence only ever adds to this."""

from collections import defaultdict
from collections.abc import Sequence

from tfinspect.matching.correspondence import Correspondence, can_hold


class Options:
    def __init__(self, correspondence: Correspondence) -> None:
        self._correspondence = correspondence
        self.sources: dict[str, dict[str | None, None]] = defaultdict(dict)
        """For each open variable, the saved ones that fit it, the likeliest first. None stands for no values."""
        self.misfits: dict[str, str] = {}
        """For one that gets no values, a likely counterpart of another shape."""

    def add(self, name: str, source: str | None) -> None:
        known = self._correspondence
        if not (known.is_open(name) and known.stands_alone(name)) or name in known.doubts:
            return
        saved = known.saved.variables.get(source or "")
        if saved is None or saved.name in known.taken or not saved.role.stands_alone:
            self.sources[name][None] = None
        elif can_hold(known.model.variables[name], saved):
            self.sources[name][source] = None
        else:
            self.sources[name][None] = None
            self.misfits.setdefault(name, saved.name)

    def add_exchanges(self, names: Sequence[str]) -> None:
        """These variables may have changed places."""
        offered = {source: None for name in names for source in self.sources[name]}
        for name in names:
            self.sources[name] |= offered

    def only(self, name: str) -> str | None:
        """Its source, if it has just one."""
        sources = self.sources.get(name, {})
        return next(iter(sources)) if len(sources) == 1 else None

"""Find out whether a TensorFlow checkpoint will restore correctly into your model, why not, and repair it."""

from importlib import import_module
from typing import TYPE_CHECKING

from tfinspect.core.errors import (
    DamageError,
    Error,
    InputError,
    MissingDependencyError,
    OutputError,
    RefusedError,
    UsageError,
)

if TYPE_CHECKING:
    from tfinspect.analysis.graphs.graph_diff import compare_graphs
    from tfinspect.analysis.graphs.neighbours import follow
    from tfinspect.analysis.graphs.structure import graph
    from tfinspect.analysis.logs.cleaning import clean_logs
    from tfinspect.analysis.logs.health import logs
    from tfinspect.analysis.logs.scalars import read_scalars
    from tfinspect.analysis.values.changes import diff
    from tfinspect.analysis.values.drift import drift
    from tfinspect.analysis.values.exporting import export
    from tfinspect.analysis.values.listing import ls
    from tfinspect.analysis.values.statistics import show, stats
    from tfinspect.formats.stores import open_store as open
    from tfinspect.render.recording import record, write_html
    from tfinspect.restoring.api import check, fix, restore, verify
    from tfinspect.restoring.report import Repaired, Report, Status, Verdict

__version__ = "0.3.0"

__all__ = [
    "DamageError",
    "Error",
    "InputError",
    "MissingDependencyError",
    "OutputError",
    "RefusedError",
    "Repaired",
    "Report",
    "Status",
    "UsageError",
    "Verdict",
    "check",
    "clean_logs",
    "compare_graphs",
    "diff",
    "drift",
    "export",
    "fix",
    "follow",
    "graph",
    "logs",
    "ls",
    "open",
    "read_scalars",
    "record",
    "restore",
    "show",
    "stats",
    "verify",
    "write_html",
]

# Imported on first use, so that a command pays only for what it needs.
_MODULES = {
    "analysis.values.changes": ("diff",),
    "analysis.logs.cleaning": ("clean_logs",),
    "analysis.values.drift": ("drift",),
    "analysis.values.exporting": ("export",),
    "analysis.values.listing": ("ls",),
    "analysis.logs.health": ("logs",),
    "analysis.logs.scalars": ("read_scalars",),
    "analysis.graphs.graph_diff": ("compare_graphs",),
    "analysis.graphs.neighbours": ("follow",),
    "analysis.graphs.structure": ("graph",),
    "analysis.values.statistics": ("show", "stats"),
    "formats.stores": ("open",),
    "restoring.api": ("check", "fix", "restore", "verify"),
    "render.recording": ("record", "write_html"),
    "restoring.report": ("Repaired", "Report", "Status", "Verdict"),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"tfinspect.{module}"), "open_store" if name == "open" else name)
    raise AttributeError(f"module 'tfinspect' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

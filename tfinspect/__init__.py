"""Find out whether a TensorFlow checkpoint will restore correctly into your model, why not, and repair it."""

from importlib import import_module
from typing import TYPE_CHECKING

from tfinspect.model.errors import (
    DamageError,
    Error,
    InputError,
    MissingDependencyError,
    OutputError,
    RefusedError,
    UsageError,
)

if TYPE_CHECKING:
    from tfinspect.compare.drift import drift
    from tfinspect.compare.graphs import compare_graphs
    from tfinspect.compare.traces import trace
    from tfinspect.compare.weights import diff
    from tfinspect.formats.stores import open_store as open
    from tfinspect.inspection.graphs.neighbours import follow
    from tfinspect.inspection.graphs.structure import graph
    from tfinspect.inspection.logs.cleaning import clean_logs
    from tfinspect.inspection.logs.health import logs
    from tfinspect.inspection.logs.scalars import read_scalars
    from tfinspect.inspection.values.exporting import export
    from tfinspect.inspection.values.listing import ls
    from tfinspect.inspection.values.statistics import show, stats
    from tfinspect.restoring.api import check, fix, restore, verify
    from tfinspect.restoring.report import Repaired, Report, Status, Verdict
    from tfinspect.views.recording import record, write_html

__version__ = "0.4.0"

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
    "trace",
    "verify",
    "write_html",
]

# Imported on first use, so that a command pays only for what it needs.
_MODULES = {
    "compare.weights": ("diff",),
    "inspection.logs.cleaning": ("clean_logs",),
    "compare.traces": ("trace",),
    "compare.drift": ("drift",),
    "inspection.values.exporting": ("export",),
    "inspection.values.listing": ("ls",),
    "inspection.logs.health": ("logs",),
    "inspection.logs.scalars": ("read_scalars",),
    "compare.graphs": ("compare_graphs",),
    "inspection.graphs.neighbours": ("follow",),
    "inspection.graphs.structure": ("graph",),
    "inspection.values.statistics": ("show", "stats"),
    "formats.stores": ("open",),
    "restoring.api": ("check", "fix", "restore", "verify"),
    "views.recording": ("record", "write_html"),
    "restoring.report": ("Repaired", "Report", "Status", "Verdict"),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"tfinspect.{module}"), "open_store" if name == "open" else name)
    raise AttributeError(f"module 'tfinspect' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

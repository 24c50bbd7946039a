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
    from tfinspect.analysis.listing import ls
    from tfinspect.formats.stores import open_store as open
    from tfinspect.restoring.api import check, fix, restore, verify
    from tfinspect.restoring.report import Repaired, Report, Status, Verdict

__version__ = "0.1.0"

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
    "fix",
    "ls",
    "open",
    "restore",
    "verify",
]

# Imported on first use, so that a command pays only for what it needs.
_LAZY = {
    "ls": "analysis.listing:ls",
    "open": "formats.stores:open_store",
    **{name: f"restoring.api:{name}" for name in ("check", "fix", "restore", "verify")},
    **{name: f"restoring.report:{name}" for name in ("Repaired", "Report", "Status", "Verdict")},
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'tfinspect' has no attribute {name!r}")
    module, _, attribute = _LAZY[name].partition(":")
    return getattr(import_module(f"tfinspect.{module}"), attribute)


def __dir__() -> list[str]:
    return __all__

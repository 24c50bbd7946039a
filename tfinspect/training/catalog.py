"""Find scenarios by name or path, without running them."""

import ast
import difflib
from pathlib import Path
from typing import NamedTuple

import tfinspect.scenarios as scenarios
from tfinspect.formats import storage
from tfinspect.model.errors import InputError, UsageError


class Scenario(NamedTuple):
    name: str
    path: str
    description: str

    @property
    def title(self) -> str:
        return self.description.partition("\n")[0]


def bundled() -> list[Scenario]:
    return [_read(Path(scenarios.__file__).with_name(f"{name}.py")) for name in scenarios.IN_ORDER]


def find(name: str) -> Scenario:
    if name.endswith(".py"):
        return _read(Path(storage.as_path(name)))
    if found := [each for each in bundled() if each.name == name.replace("-", "_")]:
        return found[0]
    close = difflib.get_close_matches(name, scenarios.IN_ORDER, n=1)
    hint = f"Did you mean {close[0]}?" if close else "See `tfinspect run --list`, or name a .py file of your own."
    raise UsageError(f"There is no scenario called {name}. {hint}")


def _read(path: Path) -> Scenario:
    try:
        module = ast.parse(storage.read(str(path)))
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not valid Python: {error}. Make it run by itself first.") from error
    return Scenario(path.stem, str(path), ast.get_docstring(module) or "")

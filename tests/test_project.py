import ast
import graphlib
import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_every_package_ships():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "tfinspect").rglob("__init__.py")]
    assert set(listed) == {*found, "tfinspect.scenarios"}


def imports_in(node):
    """Those that run, inside functions too."""
    if isinstance(node, ast.ImportFrom) and node.module.startswith("tfinspect."):
        yield from (node.module, *(f"{node.module}.{each.name}" for each in node.names))
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports_in(child)


def test_imports_run_one_way():
    """A package imports only those before it in the architecture page's table, and no modules form a cycle."""
    order = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.MULTILINE)
    imports = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): set(imports_in(ast.parse(path.read_bytes())))
        for path in (ROOT / "tfinspect").glob("*/**/*.py")
    }
    for module, imported in imports.items():
        allowed = order[: order.index(module.split(".")[1]) + 1]
        assert {each.split(".")[1] for each in imported} <= set(allowed), module
    graphlib.TopologicalSorter(imports).prepare()

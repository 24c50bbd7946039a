import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_every_package_ships():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "tfinspect").rglob("__init__.py")]
    assert set(listed) == {*found, "tfinspect.scenarios"}

"""`run --force` deletes what the last run wrote, and nothing else."""

import json
import os
import shutil
from pathlib import Path

import pytest

import tfinspect
from tests.training.test_runner import SCENARIO

FOLDER, KEPT = Path("logs/line"), Path("logs/previous/line-1")


@pytest.fixture(autouse=True)
def scenario(here):
    (here / "line.py").write_text(SCENARIO)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def as_release_0_2_wrote_it(folder):
    stored = json.loads((folder / "run.json").read_text())
    del stored["files"]
    (folder / "run.json").write_text(json.dumps(stored))


@pytest.mark.parametrize("record", ['{"status": "COMPLETED"}', '{"version": 1, "scenario": "line"}', "[]", "text"])
def test_a_folder_with_another_programs_run_json_is_kept(cli, record):
    FOLDER.mkdir(parents=True)
    (FOLDER / "run.json").write_text(record)
    (FOLDER / "model.ckpt.index").write_text("mine")
    before = contents(FOLDER)
    assert f"moved to {KEPT}" in cli("run", "line.py", "--force").words
    assert contents(KEPT) == before


@pytest.mark.parametrize("is_old", [False, True])
def test_a_users_files_in_our_folder_are_kept(cli, is_old):
    cli("run", "line.py")
    if is_old:
        as_release_0_2_wrote_it(FOLDER)
    ours = contents(FOLDER)
    (FOLDER / "notes.txt").write_text("mine")
    (FOLDER / "train/events.out.tfevents.1.mine").write_text("mine")
    tfinspect.fix(FOLDER, FOLDER, FOLDER / "best/model.ckpt")
    theirs = {path: data for path, data in contents(FOLDER).items() if path not in ours}
    assert "were kept, and moved" in cli("run", "line.py", "--force").words
    assert contents(KEPT) == theirs


def test_a_file_that_the_user_replaced_or_copied_is_kept_even_after_resuming(cli):
    cli("run", "line.py")
    shutil.copytree(FOLDER / "test", FOLDER / "copy")
    assert cli("run", "line.py", "--resume").status == 0
    (FOLDER / "model.meta").write_text("mine")
    cli("run", "line.py", "--force")
    assert sorted(os.listdir(KEPT)) == ["copy", "model.meta"]


def test_no_link_is_followed(cli):
    cli("run", "line.py")
    os.rename(FOLDER / "test", "elsewhere")
    (FOLDER / "test").symlink_to(Path("elsewhere").resolve())
    cli("run", "line.py", "--force")
    assert len(os.listdir("elsewhere")) == 1


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("name", ["line.py", "auto_naming"])
def test_an_untouched_run_is_deleted_whole(cli, name, is_old):
    cli("run", name)
    if is_old:
        as_release_0_2_wrote_it(Path("logs", Path(name).stem))
    assert cli("run", name, "--force").status == 0
    assert os.listdir("logs") == [Path(name).stem]


@pytest.mark.parametrize("is_old", [False, True])
def test_an_interrupted_run_resumes_and_is_deleted_whole(cli, is_old):
    Path("interrupt").touch()
    assert cli("run", "line.py").status == 130
    os.remove("interrupt")
    if is_old:
        as_release_0_2_wrote_it(FOLDER)
    assert cli("run", "line.py", "--resume").status == 0
    cli("run", "line.py", "--force")
    assert os.listdir("logs") == ["line"]

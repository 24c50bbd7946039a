"""h5py holds its lock while it reads, and needs that lock to free an object."""

import gc
import threading

import h5py
import pytest

import tfinspect
from tfinspect.formats import snapshots
from tfinspect.model.errors import DamageError


def test_no_thread_collects_garbage_while_h5py_reads(here, monkeypatch):
    with h5py.File("m.weights.h5", "w") as file:
        file["layers/dense/vars/0"] = [1.0, 2.0]
    collectors = []
    read = snapshots._CheckedFile.readinto

    def note_collector(phase, info):
        collectors.append(threading.current_thread().name)

    def allocate():
        return [[] for _ in range(10_000)]  # enough to start a collection

    def read_with_a_helper(self, buffer):
        if h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) > open_before:
            helper = threading.Thread(target=allocate, name="helper")
            helper.start()
            helper.join()
            helpers.append(helper)
        return read(self, buffer)

    gc.collect()
    helpers, open_before = [], h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)
    monkeypatch.setattr(snapshots._CheckedFile, "readinto", read_with_a_helper)
    gc.callbacks.append(note_collector)
    try:
        tfinspect.ls("m.weights.h5")
    finally:
        gc.callbacks.remove(note_collector)
    assert helpers
    assert "helper" not in collectors
    assert gc.isenabled()


def test_collection_resumes_after_a_damaged_file(here):
    with open("m.weights.h5", "wb") as file:
        file.write(b"\x89HDF\r\n\x1a\n" + bytes(100))
    with pytest.raises(DamageError):
        tfinspect.ls("m.weights.h5")
    assert gc.isenabled()

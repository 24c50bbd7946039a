"""The TensorBoard tab, in real TensorBoard and a real browser."""

import json
import os
import shutil
import sys
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.data import CORPUS, needs_data
from tests.graphs import export, net, save
from tests.serving import serving
from tfinspect.formats.checkpoint_writer import writing_checkpoint

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH")
expect.set_options(timeout=30_000)

MARKUP = "<img src=x onerror=document.title='ran'>"
WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None; from tensorboard.main import run_main; run_main()"


def tensorboard(logdir, *options):
    return serving([sys.executable, "-c", WITHOUT_TENSORFLOW], logdir, *options)


@contextmanager
def opened(address, **options):
    """Yields a page, and checks at the end that it asked no other host and broke no content security policy."""
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_page(
            viewport={"width": 1400, "height": 800}, **options
        )
        faults = []
        page.route(
            lambda url: not url.startswith(("http://127.0.0.1", "file:")),
            lambda route: (faults.append(route.request.url), route.abort()),
        )
        page.on("console", lambda message: faults.extend([message.text] * ("Content Security Policy" in message.text)))
        page.on("pageerror", lambda error: faults.extend([str(error)] * ("tfinspect" in (error.stack or ""))))
        page.goto(address)
        yield page
        assert not faults


def view(page, name):
    frame = page.frame_locator("iframe[src*=tfinspect]")
    frame.get_by_role("tab", name=name).click()
    return frame


def choose(frame, label, value):
    frame.get_by_role("combobox", name=label, exact=True).select_option(value)


def write(prefix, tensors):
    with writing_checkpoint(str(prefix), [], overwrite=False) as (writer, _):
        for key, value in tensors.items():
            writer.add(key, "float32", np.float32(value))


@pytest.fixture(scope="module")
def demo_board(demo):
    with tensorboard(demo[0]) as address:
        yield address


def test_each_view_on_the_demo(demo_board):
    with opened(f"{demo_board}#tfinspect") as page:
        frame = view(page, "Variables")
        choose(frame, "Run", "cnn")
        expect(frame.get_by_role("row", name="Variable_2 ")).to_contain_text("kernel of the 2nd Conv2D")
        frame.get_by_role("button", name="Variable_2", exact=True).press("Enter")
        expect(frame.get_by_role("img", name="Filters")).to_be_visible()
        frame.get_by_role("button", name="shape").click()
        frame.get_by_role("button", name="shape ▲").click()
        expect(frame.get_by_role("row").nth(1)).to_contain_text("[3136,1024]")

        frame.get_by_role("tab", name="Variables").press("ArrowRight")
        choose(frame, "Recorded report", "fine_tune/stock_restore/restore_check_1/report.tfinspect.json")
        expect(frame.locator(".verdict")).to_contain_text("wrong")
        expect(frame.locator(".picture .line.wrong")).to_have_count(6)
        expect(frame.locator(".picture .line.right")).to_have_count(4)
        frame.get_by_role("button", name="Copy").click()
        choose(frame, "Recorded report", "")
        choose(frame, "Checkpoint", "fine_tune/fixed/model.ckpt")
        choose(frame, "Model", "fine_tune/repaired/model.meta")
        expect(frame.locator(".verdict")).to_contain_text("right")

        view(page, "Changes")
        choose(frame, "From", "fine_tune/original/model.ckpt-400")
        choose(frame, "To", "fine_tune/fixed/model.ckpt")
        expect(frame.get_by_role("heading", name="4 layers, 3 frozen")).to_be_visible()
        choose(frame, "Over the steps of", "cnn")
        expect(frame.locator("td.heat").first).to_contain_text("%")

        view(page, "Graph findings")
        choose(frame, "Model", "softmax/hidden/model.meta")
        expect(frame.locator(".finding")).to_contain_text("Log of softmax")


@pytest.mark.parametrize(
    ("tab", "card"),
    [("scalars", "tf-scalar-card"), ("histograms", "tf-histogram-loader"), ("graphs", "tf-graph-scene g.node")],
)
def test_stock_tabs_show_the_scenarios(demo_board, tab, card):
    with opened(f"{demo_board}#{tab}") as page:
        if tab == "histograms":  # TensorBoard starts with no run selected if there are many
            expect(page.get_by_role("button", name="gates", exact=True)).to_be_visible()
            page.get_by_role("button", name="Toggle All Runs").click()
        expect(page.locator(card).first).to_be_attached()


@needs_data
def test_a_real_logdir_under_a_prefix_with_the_python_loader():
    with (
        tensorboard(CORPUS / "tf1-iris-estimator-restarts", "--load_fast=false", "--path_prefix=/a/b") as address,
        opened(f"{address}#tfinspect", color_scheme="dark") as page,
    ):
        frame = view(page, "Variables")
        expect(frame.get_by_role("heading", name="513 parameters")).to_be_visible()
        expect(frame.locator("html")).to_have_class("dark")
        expect(view(page, "Restore").locator(".verdict")).to_contain_text("right")
        expect(view(page, "Changes").get_by_role("columnheader", name="8001 → 10000")).to_be_visible()
        expect(view(page, "Graph findings").get_by_role("heading")).to_contain_text("No findings")


def test_odd_names_damage_and_new_checkpoints(here):
    write("logs/a/m-1", {MARKUP: [1, np.nan], **{f"block_{n // 100}/w{n}": [n] for n in range(10_000)}})
    write("logs/b/m-1", {"w": [1]})
    (here / "logs/b/m-1.index").write_bytes(b"cut")
    with tensorboard("logs") as address, opened(f"{address}#tfinspect") as page:
        frame = view(page, "Variables")
        frame.get_by_role("searchbox").fill("nan")
        expect(frame.get_by_role("row").nth(1)).to_contain_text(f"{MARKUP} ⚠ NaN")
        expect(frame.locator("img")).to_have_count(0)
        choose(frame, "Run", "b")
        expect(frame.get_by_role("alert")).to_contain_text("m-1.index is damaged")
        write("logs/b/m-2", {"fresh": [1]})
        page.locator(".reload-button").click()
        expect(frame.get_by_role("button", name="fresh")).to_be_visible()


def test_only_reads_beneath_the_logdir_and_runs_nothing(here):
    save(net(), "logs/model.ckpt")
    save(net(), "outside/model.ckpt")
    os.symlink(here / "outside", "logs/linked")
    for ending in ("index", "data-00000-of-00001"):
        os.symlink(here / f"outside/model.ckpt.{ending}", f"logs/alias.{ending}")
    (here / "logs/model.py").write_text("open('ran', 'w')\ndef build(): pass")
    (here / "logs/model.py:build.meta").write_bytes(b"")
    questions = [
        ("variables", {"checkpoint": name})
        for name in ("../outside", str(here / "outside"), "linked/model.ckpt", "alias")
    ]
    questions += [
        ("check", {"checkpoint": "model.ckpt", "model": name}) for name in ("model.py:build", "model.py:build.meta")
    ]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with tensorboard("logs") as address:
        assert [
            each["run"] for each in json.load(direct.open(f"{address}data/plugin/tfinspect/catalog"))["folders"]
        ] == ["."]
        for question, arguments in questions:
            with pytest.raises(urllib.error.HTTPError, match="400"):
                direct.open(f"{address}data/plugin/tfinspect/{question}?{urllib.parse.urlencode(arguments)}")
    assert not (here / "ran").exists()


def test_html_page_stands_alone(here, cli):
    save(net())
    write("old/odd", {MARKUP: np.ones((4, 3))})
    assert cli("check", "old/odd", export(net(order=(1, 0, 2))), "--html", "report.html").status == 1
    with opened((here / "report.html").as_uri()) as page:
        expect(page.locator(".picture")).to_contain_text(MARKUP)
        expect(page.locator("img, script, link")).to_have_count(0)

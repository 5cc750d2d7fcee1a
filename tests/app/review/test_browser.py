"""The review app and the report in a real browser, on a laptop's screen."""

import re
import socket
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pydicom
import pytest
from phantoms import CHROMIUM, CINE, read_csv, save_dicom

from mce_monai import Result

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
expect = playwright.expect
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    context, errors, requests = browser.new_context(viewport={"width": 1366, "height": 768}), [], []
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("request", lambda request: requests.append(request.url))
    yield context.new_page()
    context.close()
    assert not errors
    assert [url for url in requests if not url.startswith(("data:", "file:", "http://127.0.0.1:"))] == []


@contextmanager
def command_serving(folder):
    command = [sys.executable, "-m", "mce_monai", "review", folder, "--no-browser", "--reader", "first"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def opened(page, address, name):
    page.goto(f"{address}#{name}")
    expect(page.locator("body")).to_have_attribute("data-loaded", name)


def drag_handle(page, number, across):
    box, (x, y) = page.locator("#main canvas").bounding_box(), page.evaluate(f"editor.handlePlaces()[{number}]")
    page.mouse.move(box["x"] + x, box["y"] + y)
    page.mouse.down()
    page.mouse.move(box["x"] + x + across, box["y"] + y, steps=across // 5)
    moved = page.evaluate(f"editor.handlePlaces()[{number}]")[0] - x
    page.mouse.up()
    return moved


def test_a_dragged_contour_outlives_a_killed_server_and_can_be_signed(page, results):
    before, ef = Result.load(results / "cine").measures["ef_percent"], page.locator("#main [data-measure=ef_percent] b")
    with command_serving(results) as address:
        with pytest.raises(ConnectionRefusedError):  # it does not listen on every address
            socket.create_connection(("127.0.0.2", int(re.search(r":(\d+)/", address)[1])), timeout=5)
        opened(page, address, "cine")
        page.keyboard.press("s")
        assert drag_handle(page, 2, 20) == pytest.approx(20, abs=1)
        expect(page.locator("#message")).to_have_text("Saved.")
        edited = ef.inner_text()
    assert float(edited) > before + 1
    page.click("#undo")
    expect(page.locator("#message")).to_contain_text("was not saved")
    with command_serving(results) as address:
        opened(page, address, "cine")
        expect(ef).to_have_text(edited)
        page.keyboard.press("a")
        expect(page.locator("#progress")).to_have_text("1 of 2 read")
        expect(page.locator("#heading")).to_contain_text("flash")
    result = Result.load(results / "cine")
    assert (f"{result.measures['ef_percent']:.1f}", result.reading["reader"]) == (edited, "first")


def test_keys_marks_and_dialogs_edit_and_an_outline_cannot_be_dragged_through_itself(page, results, serve):
    client = serve(results)
    opened(page, client.address, "flash")
    edits = page.locator("#main .edits")
    assert page.evaluate("document.documentElement.scrollHeight <= innerHeight")
    page.keyboard.press("2")
    expect(edits).to_contain_text("segment 9 dropped")
    page.keyboard.press("Control+z")
    expect(edits).to_have_count(0)
    mark = page.locator("#main [data-phase=es]").nth(5)
    frame, box = int(mark.get_attribute("data-frame")), mark.bounding_box()
    mark.hover()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2 + 6, box["y"], steps=2)
    page.mouse.up()
    expect(edits).to_contain_text(re.compile(f"ES moved to frame ({frame + 1}|{frame + 2}|{frame + 3})"))
    assert 10 < drag_handle(page, 2, 150) < 120
    expect(edits).to_contain_text("contour traced")
    page.keyboard.press("l")
    for x in (100, 300):
        page.locator("#main canvas").click(position={"x": x, "y": 200})
    page.fill("#mm", "70")
    page.keyboard.press("Enter")
    expect(edits).to_contain_text("scale set")
    page.select_option("#compare", "cine")
    expect(page.locator("#other canvas")).to_have_attribute("data-drawn", re.compile(r"[1-9]"))
    page.select_option("#state", "edited")
    expect(page.locator("#worklist li")).to_have_count(1)
    page.click("#reject")
    page.fill("#comment", "<b>off axis</b>")
    page.keyboard.press("Enter")
    expect(page.locator("#heading")).to_contain_text(": <b>off axis</b>")


def test_a_second_tab_is_told_of_the_first_ones_edit_and_a_page_without_the_token_gets_nothing(page, results, serve):
    client, second = serve(results), page.context.new_page()
    for tab in (page, second):
        opened(tab, client.address, "cine")
    page.select_option("#view", "A4C")
    expect(page.locator("#message")).to_have_text("Saved.")
    second.select_option("#view", "A2C")
    expect(second.locator("#message")).to_contain_text("changed in another tab")
    expect(second.locator("#view")).to_have_value("A4C")
    assert second.goto(client.address.partition("?")[0]).status == 403
    # Another local page that has got hold of the token is still refused, by its origin.
    second.goto(serve(results).address.replace("/?", "/worklist?"))
    second.set_content(f'<form method="post" action="{client.address.replace("/?", "/cases/cine/load?")}"><button>')
    second.click("button")
    expect(second.locator("body")).to_contain_text("answers only its own page")


def test_the_report_opens_with_its_finding_leads_to_frames_and_prints_whole(page, results):
    result, position = Result.load(results / "flash"), page.locator("[data-control=position]")
    page.goto((results / "flash" / "report.html").as_uri())
    expect(position).not_to_contain_text("frame 0,")
    assert page.locator("#finding").bounding_box()["y"] < 100 and page.locator("input[type=checkbox]").count() == 3
    page.locator("[data-measure=esv_ml]").click()
    es = result.tables["beats"]["es_frame"][result.tables["beats"]["used"].index(True)]
    expect(position).to_contain_text(f"frame {es},")
    page.keyboard.press("ArrowRight")
    expect(page.locator("canvas")).to_have_attribute("data-drawn", str(es + 1))
    with_contours = page.locator("canvas").screenshot()
    page.keyboard.press("c")
    assert page.locator("canvas").screenshot() != with_contours
    page.locator(".refills circle").nth(4).click()
    expect(position).to_contain_text(f"frame {result.tables['perfusion_points']['frame'][4]},")
    assert all(page.locator(f"[data-phase={phase}]").count() for phase in ("ed", "es", "flash"))
    page.set_viewport_size({"width": 700, "height": 990})
    page.emulate_media(media="print")
    for part in (".bar", "#segments", "#sensitivity", "#beats", "#measures", ".timeline svg", f"text=ES, frame {es}"):
        box = page.locator(part).bounding_box()
        assert box["height"] > 0 and box["x"] + box["width"] <= 700
    assert page.locator("canvas").is_hidden() and page.pdf().startswith(b"%PDF")
    page.emulate_media(media="screen")
    page.click("text=All results")
    expect(page.locator("#inputs tbody tr")).to_have_count(len(read_csv(results / "summary.csv")))


def test_every_measured_frame_of_a_long_clip_can_be_shown(page, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("mce_monai.app.report.pictures.MAX_FRAMES", 10)
    source = save_dicom(tmp_path / "long.dcm", np.tile(pydicom.dcmread(CINE).pixel_array[:29, ..., 0], (3, 1, 1)))
    assert cli("segment", source, "-o", tmp_path) == 0
    page.goto((tmp_path / "long" / "report.html").as_uri())
    links = page.locator("#beats tbody td:nth-child(3) button").all()
    assert len(links) >= 2
    for link in links:
        link.click()
        expect(page.locator("canvas")).to_have_attribute("data-drawn", link.inner_text())

"""The review app and the report in a real browser, on a laptop's screen."""

import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pydicom
import pytest
from phantoms import CHROMIUM, CINE, read_csv, save_dicom

from mce_monai import Result
from mce_monai.records.readings import read_readings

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
    wait_for_input_of(page, name)


def wait_for_input_of(page, name):
    expect(page.locator("body")).to_have_attribute("data-loaded", name)


def hold_handle(page, number, across):
    box, (x, y) = page.locator("#main canvas").bounding_box(), page.evaluate(f"editor.handlePlaces()[{number}]")
    page.mouse.move(box["x"] + x, box["y"] + y)
    page.mouse.down()
    if across:
        page.mouse.move(box["x"] + x + across, box["y"] + y, steps=across // 5)
    return page.evaluate(f"editor.handlePlaces()[{number}]")[0] - x


def drag_handle(page, number, across):
    moved = hold_handle(page, number, across)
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


def test_the_report_shows_the_tracked_points_and_their_frame_on_the_curves(page, speckle_clip, tmp_path, cli):
    assert cli("segment", speckle_clip, "-o", tmp_path / "tracked") == 0
    folder = tmp_path / "tracked" / speckle_clip.stem
    page.goto((folder / "report.html").as_uri())
    page.locator("[data-measure=gls_percent]").click()
    es = Result.load(folder).tables["beats"]["es_frame"][0]
    expect(page.locator("canvas")).to_have_attribute("data-drawn", str(es))
    expect(page.locator("#wall-curves .cursor")).to_have_attribute("visibility", "visible")
    with_points = page.locator("canvas").screenshot()
    page.keyboard.press("t")
    assert page.locator("canvas").screenshot() != with_points


def test_the_report_opens_with_its_finding_leads_to_frames_and_prints_whole(page, results):
    result, position = Result.load(results / "flash"), page.locator("[data-control=position]")
    page.goto((results / "flash" / "report.html").as_uri())
    expect(position).not_to_contain_text("frame 0,")
    assert page.locator("#finding").bounding_box()["y"] < 100 and page.locator("input[type=checkbox]").count() == 4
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


class Record:
    """A server's two results, and what has been done to them since this was made."""

    def __init__(self, client, folder):
        self.client, self.address, self.folder = client, client.address, folder
        self.revisions = {name: client.screen(name)["revision"] for name in ("cine", "flash")}

    def actions(self, name):
        history = read_readings(self.folder / name).of_reader(None).history
        return [change.action for change in history[self.revisions[name] :]]


@pytest.fixture(scope="module")
def shared_server(analysed, tmp_path_factory, client_of):
    folder = shutil.copytree(analysed, tmp_path_factory.mktemp("shared") / "copy") / "out"
    with command_serving(folder) as address:
        yield client_of(address), folder


@pytest.fixture
def record(shared_server):
    client, folder = shared_server
    for name in ("cine", "flash"):
        if client.screen(name)["row"]["reading"] != "open":
            client.judge(name, "open")
        if client.screen(name)["row"]["edits"]:
            client.edit(name, "reset")
    return Record(client, folder)


def wait_until(page, is_done):
    deadline = time.monotonic() + 20
    while not is_done():
        assert time.monotonic() < deadline
        page.wait_for_timeout(20)


@contextmanager
def delaying(page, path):
    """Keeps the first answer from an address away from the page until the block ends, and gives it in a list."""
    held = []
    page.route(re.compile(re.escape(path) + r"\?"), lambda route: held.append((route, route.fetch())), times=1)
    yield held
    wait_until(page, lambda: held)
    route, response = held[0]
    route.fulfill(response=response)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def nudge(page, *further_keys):
    """Nudges a handle. The further keys follow in the same moment, however slow the machine is."""
    press(page, "s", "h", "h", "h")
    page.evaluate(
        """keys => keys.forEach(key => document.body.dispatchEvent(
            new KeyboardEvent("keydown", {key: key.replace("Shift+", ""), shiftKey: key.includes("+"), bubbles: true})
        ))""",
        ["Shift+ArrowRight", *further_keys],
    )


def key_to_other_result(page):
    return "j" if page.locator("#worklist li").first.get_attribute("aria-current") == "true" else "k"


def test_a_nudge_stays_with_its_result_and_its_late_answer_paints_no_other(page, record):
    opened(page, record.address, "cine")
    with delaying(page, "/edits"):
        nudge(page, key_to_other_result(page))
        wait_for_input_of(page, "flash")
        before = page.locator("#main .numbers").inner_text()
    expect(page.locator("#worklist [data-name=cine]")).to_contain_text("edited")
    assert (record.actions("cine"), record.actions("flash")) == (["trace"], [])
    assert page.locator("#main .numbers").inner_text() == before
    assert page.locator("#message").inner_text() != "Saved."


def test_a_drag_stays_with_its_result_when_the_reader_leaves_in_the_middle_of_it(page, record):
    opened(page, record.address, "cine")
    press(page, "s")
    hold_handle(page, 2, 15)
    press(page, key_to_other_result(page))
    wait_for_input_of(page, "flash")
    page.mouse.move(600, 400)
    page.mouse.up()
    wait_until(page, lambda: record.actions("cine"))
    assert (record.actions("cine"), record.actions("flash")) == (["trace"], [])


@pytest.mark.parametrize(
    ("keys", "actions"),
    [(["a"], ["trace", "signed"]), (["ArrowRight", "Shift+ArrowRight", "a", "a"], ["trace", "trace", "signed"])],
)
def test_signing_first_sends_the_nudges_of_every_frame(page, record, keys, actions):
    opened(page, record.address, "cine")
    nudge(page, *keys)
    wait_for_input_of(page, "flash")
    assert (record.actions("cine"), record.actions("flash")) == (actions, [])


def test_a_late_verdict_does_not_move_the_reader_on_and_can_be_reopened(page, record):
    opened(page, record.address, "cine")
    with delaying(page, "/verdict"):
        press(page, "a")
        page.click("#worklist [data-name=flash]")
        page.click("#worklist [data-name=cine]")
    expect(page.locator("#progress")).to_have_text("1 of 2 read")
    page.wait_for_timeout(200)
    expect(page.locator("#heading")).to_contain_text("Signed by first")
    page.click("#reopen")
    page.select_option("#view", "A4C")
    expect(page.locator("#main .edits")).to_contain_text("A4C")
    assert (record.actions("cine"), record.actions("flash")) == (["signed", "reopened", "view"], [])


def test_closing_the_tab_sends_a_nudge(page, record):
    tab = page.context.new_page()
    opened(tab, record.address, "cine")
    tab.evaluate("window.setTimeout = () => 0")  # so that only the closing can send it
    nudge(tab)
    tab.close()
    wait_until(page, lambda: record.actions("cine") == ["trace"])


def test_a_held_or_bouncing_key_signs_one_result(page, record):
    opened(page, record.address, "cine")
    # A second stroke, at the very moment at which the next result appears.
    page.evaluate(
        """new MutationObserver(() => document.querySelector("#heading .note")?.textContent.includes("flash")
            && document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "a", bubbles: true}))
        ).observe(document.querySelector("#heading"), {childList: true})"""
    )
    page.keyboard.down("a")
    wait_for_input_of(page, "flash")
    expect(page.locator("#sign")).to_be_enabled()
    page.keyboard.down("a")  # the key repeats
    page.keyboard.up("a")
    press(page, "2")  # an action that queues behind any verdict
    wait_until(page, lambda: record.actions("flash"))
    assert (record.actions("cine"), record.actions("flash")) == (["signed"], ["drop segment"])


@pytest.mark.parametrize("second", ["drag", "unfinished drag", "undo", "nudge", "scale", "sign", "reject"])
def test_a_refusal_cancels_all_that_began_before_it(page, record, second):
    record.client.edit("cine", "view", view="A2C")
    opened(page, record.address, "cine")
    record.client.edit("cine", "view", view="A4C")  # in another tab
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    press(page, "s")
    with delaying(page, "/edits"):
        drag_handle(page, 2, 10)
        if second == "drag":
            drag_handle(page, 3, 10)
        elif second == "unfinished drag":
            hold_handle(page, 3, 10)
        elif second == "nudge":
            nudge(page)
        elif second == "scale":
            press(page, "l")
            for x in (100, 300):
                page.locator("#main canvas").click(position={"x": x, "y": 200})
        else:
            press(page, {"undo": "Control+z", "sign": "a", "reject": "r"}[second])
    expect(page.locator("#view")).to_have_value("A4C")
    expect(page.locator("#view")).to_be_enabled()
    page.mouse.up()
    if second == "nudge":
        page.wait_for_timeout(600)  # longer than a nudge is held back
    if second in ("scale", "reject"):
        page.fill("dialog[open] input", "70")
        press(page, "Enter")
    expect(page.locator("#message")).to_contain_text("changed in another tab")
    page.select_option("#view", "A3C")  # the tab works on, and this queues behind anything that was not cancelled
    expect(page.locator("#message")).to_have_text("Saved.")
    assert (record.actions("cine"), len(posts)) == (["view", "view", "view"], 2)


def test_an_undo_just_after_a_refusal_does_not_undo_the_other_tabs_edit(page, record):
    record.client.edit("cine", "view", view="A2C")
    opened(page, record.address, "cine")
    record.client.edit("cine", "view", view="A4C")
    page.evaluate(
        """new MutationObserver((_, observer) => { observer.disconnect(); document.querySelector("#undo").click(); })
            .observe(document.querySelector("#heading"), {childList: true})"""
    )
    press(page, "Control+z")
    expect(page.locator("#message")).to_contain_text("changed in another tab")
    page.check("#mirrored")
    wait_until(page, lambda: len(record.actions("cine")) > 2)
    assert record.actions("cine") == ["view", "view", "display"]


def test_a_refusal_names_the_result_that_the_reader_has_left(page, record):
    opened(page, record.address, "cine")
    record.client.edit("cine", "view", view="A4C")
    nudge(page, key_to_other_result(page))
    wait_for_input_of(page, "flash")
    expect(page.locator("#message")).to_contain_text("Not saved in cine: this result was changed")
    assert (record.actions("cine"), record.actions("flash")) == (["view"], [])


def test_an_answer_that_comes_while_a_handle_is_pressed_is_shown_when_it_is_let_go(page, record):
    opened(page, record.address, "cine")
    press(page, "s")
    with delaying(page, "/edits"):
        drag_handle(page, 2, 20)
        hold_handle(page, 3, 0)
    expect(page.locator("#worklist [data-name=cine]")).to_contain_text("edited")
    page.mouse.up()
    expect(page.locator("#main .edits")).to_contain_text("contour traced")


def test_a_late_answer_to_an_earlier_opening_does_not_paint_over_an_edit(page, record):
    opened(page, record.address, "flash")
    with delaying(page, "/cases/cine") as held:
        page.click("#worklist [data-name=cine]")
        wait_until(page, lambda: held)
        page.click("#worklist [data-name=flash]")
        page.click("#worklist [data-name=cine]")
        page.select_option("#view", "A4C")
        expect(page.locator("#main .edits")).to_contain_text("A4C")
    page.wait_for_timeout(200)
    assert page.locator("#view").input_value() == "A4C"


def test_confirm_sends_only_what_its_form_shows_and_nothing_typed_for_another_result(page, record):
    def as_unconfirmed_clip(route):
        response = route.fetch()
        is_flash = response.json()["row"]["name"] == "flash"
        row = {"flash": "yes" if is_flash else "no", "confirmed": "no", "view": "A4C", "stage": "rest"}
        route.fulfill(response=response, json=response.json() | {"exam_row": row})

    def confirmed_cells():
        with page.expect_request(re.compile("/confirmation")) as sent:
            page.click("#confirm button")
        expect(page.locator("#message")).to_contain_text("no part of an exam")
        return {key: value for key, value in sent.value.post_data_json.items() if value is not None}

    page.route(re.compile(r"/cases/\w+\?"), as_unconfirmed_clip)
    opened(page, record.address, "flash")
    page.fill("#confirm-range input", "60")
    page.fill("#confirm-stage", "stress")
    assert confirmed_cells() == {"view": "A4C", "stage": "stress", "dynamic_range_db": 60}
    for name in ("cine", "flash"):
        page.click(f"#worklist [data-name={name}]")
        wait_for_input_of(page, name)
        assert confirmed_cells() == {"view": "A4C", "stage": "rest"}

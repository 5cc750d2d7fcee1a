"""How long a reader waits in the review app, timed in Chromium, beside what the command takes for the same clip."""

import argparse
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import Page, sync_playwright

from mce_monai.datasets.simulated_clips import write_simulated_clips

COMMAND = [sys.executable, "-m", "mce_monai"]
RESULTS = 1000


def seconds(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    with subprocess.Popen([*COMMAND, "review", folder, "--no-browser"], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def prepare(folder: Path) -> tuple[str, float]:
    """Analyse a 450-frame 800 x 600 colour clip and a short one, and give the first one's name and its seconds."""
    (clip,) = write_simulated_clips(
        folder, seed=5000, size=(800, 600), frame_rate=30, refill_s=13, tint="afmhot", effects=[]
    )
    (short,) = write_simulated_clips(folder, seed=5001, size=(320, 270), refill_s=2, effects=[])
    options = ["-o", folder / "out", "--view", "A4C", "--dynamic-range-db", "50"]
    taken = seconds(lambda: subprocess.run([*COMMAND, "perfusion", clip, *options], check=True))
    subprocess.run([*COMMAND, "segment", short, "-o", folder / "out", "--no-report"], check=True)
    for number in range(RESULTS - 2):
        shutil.copytree(folder / "out" / short.stem, folder / "out" / f"copy{number}")
    return clip.stem, taken


def waits(page: Page, address: str, name: str) -> Iterator[tuple[str, float]]:
    listed = f"document.querySelectorAll('#worklist li').length == {RESULTS}"
    yield f"a worklist of {RESULTS:,} results", seconds(lambda: (page.goto(f"{address}#copy0"), until(page, listed)))
    until(page, "main.screen")
    row, playing = (
        page.locator(f'li[data-name="{name}"]'),
        f"main.name == '{name}' && main.screen && main.viewer.canvas.dataset.drawn > 1 && main.viewer.frame < 30",
    )
    row.scroll_into_view_if_needed()
    start = time.perf_counter()
    yield "from the click until the clip plays", seconds(lambda: (row.click(), until(page, playing)))
    until(page, f"document.body.dataset.loaded == '{name}'")
    yield "until its input is loaded, which a first correction waits for", time.perf_counter() - start
    moves, corrections = [], []
    for handle in (2, 6, 10, 14, 3):
        page.keyboard.press("s")
        box, (x, y) = page.locator("#main canvas").bounding_box(), page.evaluate(f"editor.handlePlaces()[{handle}]")
        page.mouse.move(x := box["x"] + x, y := box["y"] + y)
        page.mouse.down()
        moves.append(seconds(lambda x=x, y=y: page.mouse.move(x + 5, y, steps=10)) / 10)
        revision = page.evaluate("main.screen.revision")
        corrections.append(seconds(lambda r=revision: (page.mouse.up(), until(page, f"main.screen.revision > {r}"))))
    yield "one step of a drag, which asks the server nothing", float(np.median(moves))
    yield "from letting go until every frame and number is new: the median of five", float(np.median(corrections))
    yield "the slowest of them", max(corrections)


def until(page: Page, condition: str) -> None:
    deadline = time.perf_counter() + 60
    while not page.evaluate(f"Boolean({condition})"):
        if time.perf_counter() > deadline:
            raise TimeoutError(condition)
        time.sleep(0.02)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with TemporaryDirectory() as temporary, sync_playwright() as driver:
        name, by_command = prepare(Path(temporary))
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 1366, "height": 768}
        )
        print(f"| wait | seconds | share of the command's {by_command:.1f} s |\n| --- | --- | --- |")
        with serving(Path(temporary, "out")) as address:
            for what, taken in waits(page, address, name):
                print(f"| {what} | {taken:.2f} | {taken / by_command:.1%} |", flush=True)

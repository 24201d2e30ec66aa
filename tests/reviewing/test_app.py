import importlib.util
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from curate.reviewing.queue import load_queue
from curate.runs import decisions
from curate.runs.run import Run
from tests.kit import alive, curate, ears_of, listening, need, started, wait_for


def test_the_queue_is_bounded_and_the_most_doubtful_come_first(finished):
    ears, photos, _ = load_queue(Run(finished), 10)
    assert len(photos) <= 10
    assert ears.doubt.is_monotonic_decreasing
    assert ears.doubt.iloc[0] == ears_of(finished).doubt.max()
    assert set(load_queue(Run(finished), 1000, ["007"])[0].folder) == {"007"}


def test_without_mongodb_one_line_says_what_to_install(run, monkeypatch):
    own = Path(importlib.util.find_spec("fiftyone").origin).parent / "db/bin/mongod"
    if own.exists():
        pytest.skip("FiftyOne has its own mongod here")
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("FIFTYONE_DATABASE_URI", raising=False)
    assert "conda-forge mongodb" in curate("review", run, "--port", 0, status=2)


def test_decisions_made_in_the_app_survive_a_kill(run, tmp_path):
    from playwright.sync_api import sync_playwright

    need(shutil.which("mongod"), "mongod is not on PATH")
    need(shutil.which("chromium"), "chromium is not on PATH")
    log, requested = tmp_path / "log", []
    with (
        log.open("w") as output,
        started("curate.review", run, "--no-browser", "--port", 0, "--limit", 30, stdout=output) as review,
        sync_playwright() as playwright,
    ):
        wait_for(lambda: "ears to review" in log.read_text() or review.poll() is not None)
        url = re.search(r"review at (\S+)", log.read_text())[1]
        assert listening(review) == {"127.0.0.1"}
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 1500, "height": 900}
        )
        page.set_default_timeout(45_000)
        page.route(
            lambda address: not address.startswith((url, "blob:", "data:")),
            lambda route: (requested.append(route.request.url), route.abort()),
        )
        page.goto(url)
        page.get_by_role("button", name="Dismiss").click()  # FiftyOne's own advertisement

        def select(index):
            tile = page.locator("[data-cy=looker]").nth(index)
            tile.hover()
            tile.click(position={"x": 10, "y": 8})

        def press(button, lines):
            page.get_by_text(button, exact=True).click()
            page.get_by_text(f"Saved: {button.lower()}").wait_for()
            assert len(decisions.read(Run(run))) == lines

        queue = load_queue(Run(run), 30)[0]
        kept = [index for index, ear in enumerate(queue.itertuples()) if ear.kept]
        select(kept[0])
        press("Reject", 1)
        page.get_by_text(f"rejected, {queue.side.iloc[kept[0]]}").nth(0).wait_for()
        page.reload()
        select(kept[1])
        other_side = {"left": "Right", "right": "Left"}[queue.side.iloc[kept[1]]]
        press(other_side, 2)
        children = review.children(recursive=True)
        review.kill()
        wait_for(lambda: not alive(children))

    curate("export", run, "--out", tmp_path / "release")
    released = pd.concat(map(pd.read_csv, (tmp_path / "release/automatic").iterdir())).set_index("ear_id")
    assert queue.ear_id.iloc[kept[0]] not in released.index
    assert released.side[queue.ear_id.iloc[kept[1]]] == other_side.lower()
    assert requested == []

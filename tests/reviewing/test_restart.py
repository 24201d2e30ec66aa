"""An audit in a browser, which is killed and followed by another review."""

import json
import signal
import tarfile

from playwright.sync_api import expect

from tests.kit import alive, curate, ears_of, free_port, info_of, listed, listening, wait_for
from tests.reviewing.tab import opened


def audit_twenty_ears(tab, sides):
    """Judge the sample, and return the id of the one ear that is rejected and of the one that gets the other side."""
    words = tab.page.locator(".ec-words")
    mistaken = tab.ear()
    expect(words).to_contain_text(f"Check that it is a {sides[mistaken]} ear")
    assert "model" not in words.inner_text()
    expect(tab.page.get_by_alt_text("Its photo")).to_be_visible()
    expect(tab.page.get_by_alt_text("The subject")).to_be_visible()
    tab.press("x", "b")
    tab.shows(mistaken, "✔ rejected: review")
    tab.says("It passes the checks")
    tab.press("Enter")
    turned = tab.ear()
    tab.press("l" if sides[turned] == "right" else "r")

    tab.click("Sheets")
    rejected = list(tab.sheet())[5]
    tab.page.locator(f"[data-ear='{rejected}']").click()
    tab.press("x", "Enter")
    tab.says("Audit: 20 of 20 judged")
    tab.shows(mistaken, "✔ kept")
    tab.shows(rejected, "✔ rejected: review")
    return rejected, turned


def kill(review, tab):
    children = review.children(recursive=True)
    review.kill()
    wait_for(lambda: not alive(children))
    expect(tab.page.get_by_role("heading", name="The review has stopped")).to_be_visible()
    expect(tab.page.get_by_text("Welcome to FiftyOne")).to_be_hidden()
    tab.press("x")
    tab.says("Not applied: X. The review has stopped")


def clear_an_earlier_decision(tab):
    tab.says("decided · the run has")
    tab.review(name="Decided, latest first")
    expect(tab.page.get_by_text("Ear 1 of 20")).to_be_visible()
    last = tab.ear()
    tab.click("Clear decisions")
    tab.shows(last, "kept")


def exclude_a_subject_and_change_a_threshold(run, request):
    """Check that the running review then erases that subject's crops, and nothing else."""
    subject_of = ears_of(run).set_index("ear_id").folder

    def cached():
        return {subject_of[path.stem] for path in run.glob(".review/*.png")}

    before = cached()
    assert before >= {"007", "NA"}
    request.write_text("007")
    curate("build", "--out", run, "--filter-only", "--exclude", request, "--min-ear-score", 0.5)
    wait_for(lambda: cached() >= before - {"007"} and "007" not in cached())
    assert any(run.glob(".review/db/*"))


def test_an_audit_and_its_tab_outlast_a_kill_and_the_next_review_follows_a_build(
    run, people, reviewing, browser, tmp_path
):
    with tarfile.open(tmp_path / "photos.tar", "w") as archive:
        for split in ("train", "test"):
            archive.add(people / split, split)
    (run / "run.json").write_text(json.dumps(info_of(run) | {"root": str(tmp_path / "photos.tar")}))
    before, port, release = ears_of(run).set_index("ear_id"), free_port(), tmp_path / "release"

    with reviewing(run, "--audit", 20, port=port) as (audit, url), opened(browser, url) as tab:
        assert listening(audit) == {"127.0.0.1"}
        rejected, turned = audit_twenty_ears(tab, before.side)
        kill(audit, tab)

        curate("export", run, "--out", release)
        assert "found 18 correct: 90.0% (95% Wilson interval 69.9% to 97.2%)" in (release / "README.md").read_text()
        sides = before.side[before.kept].drop(rejected).to_dict()
        assert listed(release).side.to_dict() == sides | {turned: {"left": "right", "right": "left"}[sides[turned]]}

        with reviewing(run, "--limit", 20, "--subject", "007", "--subject", "NA", port=port) as (review, _):
            clear_an_earlier_decision(tab)
            tab.page.goto("about:blank")
            exclude_a_subject_and_change_a_threshold(run, tmp_path / "request.txt")
            review.send_signal(signal.SIGINT)
            assert review.wait(120) == 0

    curate("export", run, "--out", release, "--replace")
    card = (release / "README.md").read_text()
    assert "A reviewer judged 20 ears in an audit, but the photos, rules or models have changed since then" in card
    assert "Wilson" not in card

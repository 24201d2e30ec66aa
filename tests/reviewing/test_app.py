"""The panel in a browser."""

import tarfile

import pandas as pd

from tests.kit import alive, curate, ears_of, free_port, listening, wait_for


def shown(page, other_than=""):
    """Wait for the panel to show an ear other than this one, and return its id."""
    return page.locator(f".ec-one[data-ready=true]:not([data-ear='{other_than}'])").get_attribute("data-ear")


def exported(run, out):
    curate("export", run, "--out", out)
    return pd.concat(map(pd.read_csv, (out / "automatic").iterdir())).set_index("ear_id")


def test_fifty_keys_survive_a_kill_and_the_tab_finds_them_after_a_restart(run, reviewing, page, tmp_path):
    before, port, pressed = ears_of(run).set_index("ear_id"), free_port(), {}
    with reviewing(run, "--limit", 40, port=port) as (review, url):
        assert listening(review) == {"127.0.0.1"}
        page.goto(url)
        ear = shown(page)
        for key in "kxlrx" * 10:
            page.keyboard.press(key)
            pressed[ear], ear = key, shown(page, other_than=ear)
        page.keyboard.press("x")
        shown(page, other_than=ear)
        page.keyboard.press("u")
        page.locator(f".ec-one.open[data-ear={ear}]").wait_for()
        for control in page.locator(".ec-bar button, .ec-panel nav > button, .ec-others").all():
            box = control.bounding_box()
            assert box["x"] + box["width"] <= 1280
            assert box["y"] + box["height"] <= 800
        children = review.children(recursive=True)
        review.kill()
        wait_for(lambda: not alive(children))

    keys = pd.Series(pressed).reindex(before.index)
    wanted = before[(before.kept | (keys == "k")) & (keys != "x")]
    sides = keys.map({"l": "left", "r": "right"}).fillna(before.side)
    released = exported(run, tmp_path / "release")
    assert released.side.to_dict() == sides[wanted.index].to_dict()
    assert set(ears_of(run).query("reviewed").ear_id) == set(pressed)
    assert len(pressed) == 50

    with reviewing(run, "--limit", 5, port=port):
        page.get_by_text("Ear 1 of").wait_for()
        page.get_by_label("List").select_option("Decided, latest first")
        page.get_by_text("Ear 1 of 50").wait_for()
        last = list(pressed)[-1]
        page.locator(f".ec-one.decided[data-ear={last}]").wait_for()
        page.keyboard.press("u")
        page.locator(f".ec-one.open[data-ear={last}]").wait_for()
    assert (last in exported(run, tmp_path / "release-2").index) == before.kept[last]


def test_an_audit_of_a_run_from_an_archive_in_sheets_reaches_the_card(people, reviewing, page, tmp_path):
    run = tmp_path / "run"
    with tarfile.open(tmp_path / "photos.tar", "w") as archive:
        archive.add(people / "test", "test")
    curate("build", "--root", tmp_path / "photos.tar", "--out", run, "--workers", 1, "--no-identity")
    (run / "same_person.csv").write_text("subject,other,decision\nn000003,n000004,\n")
    with reviewing(run, "--audit", 20) as (_, url):
        page.goto(url)
        page.get_by_alt_text("Its photo").wait_for()
        page.get_by_role("button", name="Sheets").click()
        for tile in (0, 5):
            page.locator(".ec-tile").nth(tile).click()
        page.get_by_text("2 ears selected").wait_for()
        page.keyboard.press("x")
        page.get_by_text("Audit: 2 of 20 judged").wait_for()
        page.locator(".ec-tile img").nth(19).wait_for()
        page.get_by_role("button", name="The rest of this page is right").click()
        page.get_by_text("Audit: 20 of 20 judged").wait_for()
        page.get_by_role("button", name="Same person").click()
        page.get_by_text("Are these one person?").wait_for()
        page.get_by_alt_text("One of the most alike ears").nth(1).wait_for()
        page.get_by_text("they become one subject").wait_for()
        page.keyboard.press("d")
        page.get_by_text("Two people").wait_for()
    curate("export", run, "--out", tmp_path / "release")
    assert "found 18 right: 90.0% (95% Wilson interval 69.9% to 97.2%)" in (tmp_path / "release/README.md").read_text()
    assert "n000003,n000004,different" in (run / "same_person.csv").read_text()

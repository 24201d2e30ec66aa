"""The App in a browser. The tests share one review, on a database that it is given, and one tab."""

import re
import shutil
import urllib.error
import urllib.request
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect
from pymongo import MongoClient

from curate.cleaning.decisions import decision_file
from curate.reviewing import mongo
from curate.runs.run import Run
from tests.kit import ears_of
from tests.reviewing import random_keys
from tests.reviewing.tab import eventually, opened

REJECTED = "✔ rejected: review"
UNDECIDED = "(kept|rejected)"
SEED = 1


@pytest.fixture(scope="module")
def app(finished, reviewing, tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    run = shutil.copytree(finished, folder / "run")
    (run / "same_person.csv").write_text("subject,other,decision\nn000001,n000002,different\nn000003,n000004,\n")
    with (
        mongo.server(folder, folder) as uri,
        MongoClient(uri) as client,
        reviewing(run, "--database-uri", uri) as (_, url),
    ):
        columns = ["ear_id", "decision", "side"]
        yield SimpleNamespace(
            url=url,
            run=run,
            ears=ears_of(run).set_index("ear_id"),
            samples=client.fiftyone[client.fiftyone.datasets.find_one()["sample_collection_name"]],
            lines=lambda: list(decision_file.read(Run(run))[columns].itertuples(index=False, name=None)),
        )


@pytest.fixture(scope="module")
def tab(browser, app):
    with opened(browser, app.url) as tab:
        yield tab


@pytest.fixture(scope="class")
def other(browser, app, tab):
    """Yield a second tab, which is opened while the first is on the queue."""
    tab.review()
    tab.ear()
    tab.page.wait_for_event("request", lambda request: request.url.endswith("/changes")).response()  # it holds its ears
    with opened(browser, app.url) as other:
        yield other


@pytest.fixture
def new_lines(app, tab):
    """Return a function that waits for the tab's saves, and returns the lines of decisions that the test has added."""
    before = len(app.lines())

    def lines():
        tab.saved()
        return app.lines()[before:]

    return lines


def undecided(tiles):
    return [tile for tile in tiles if "✔" not in tile.text]


class TestReviewTab:
    def test_random_keys_decide_the_ears_that_were_shown(self, app, tab):
        tab.review()
        earlier = app.lines()
        keys = random_keys.press_random_keys([tab], 30, SEED)
        random_keys.check(keys, earlier, app.lines(), app.ears)
        expect(tab.bar).not_to_contain_text("Not saved")

    def test_keys_that_are_faster_than_the_saves_apply_in_order(self, tab, new_lines):
        tab.review()
        first = tab.ear()
        tab.press("n")
        tab.ear()
        tab.press("k")  # so that the X below skips an ear
        tab.review()
        assert tab.ear() == first
        tab.saved()
        with tab.stopping("decide"):
            tab.press("x", "b")
            tab.shows(first, "saving: reject")
            tab.press("k")
            second = tab.ear()
            tab.press("x", "u")
            tab.says("Saving 4 keys")
        assert new_lines()[1:] == [
            (first, "reject", ""),
            (first, "keep", ""),
            (second, "reject", ""),
            (second, "undo", ""),
        ]
        tab.shows(second, UNDECIDED)

    def test_a_key_before_the_pictures_is_refused(self, tab, new_lines):
        tab.review()
        with tab.stopping("crop", "photo"):
            while tab.page.get_by_alt_text("The ear").count():
                tab.press("n")
            tab.press("x")
            tab.says("X. The pictures were not on screen yet")
        tab.shows(tab.ear(), UNDECIDED)
        assert new_lines() == []

    def test_enter_on_a_focused_button_presses_that_button(self, tab, new_lines):
        tab.review()
        tab.ear()
        tab.page.get_by_role("button", name="Sheets").press("Enter")
        assert len(tab.sheet()) == 32
        assert new_lines() == []

    def test_undo_in_sheets_returns_to_its_page(self, tab):
        tab.review("Sheets")
        page = tab.sheet()
        tab.press("Enter")
        assert not tab.sheet().keys() & page.keys()
        tab.press("b")
        eventually(lambda: all("✔" in tab.sheet()[ear_id] for ear_id in page))
        tab.press("n", "u")
        eventually(lambda: tab.sheet() == page)

    def test_a_subjects_sheet_has_a_face_and_references_and_an_unknown_name_gets_a_message(self, app, tab):
        tab.review("Sheets", "A subject, least fitting first")
        field = tab.page.get_by_label("Subject", exact=True)
        field.fill("<b>Jose")
        field.press("Enter")
        tab.says("The run has no subject named “<b>Jose”.")
        field.fill("José Ñ")
        field.press("Enter")
        expect(tab.page.locator(".ec-others")).to_contain_text("José Ñ, and their best other ears")
        assert set(app.ears.folder[list(tab.sheet())]) == {"José Ñ"}
        expect(tab.page.get_by_alt_text("The subject")).to_be_in_viewport(ratio=1)
        expect(tab.page.get_by_alt_text("One of their best ears").nth(4)).to_be_in_viewport(ratio=1)

    def test_right_is_only_a_side_and_the_convention_is_on_screen(self, tab):
        tab.review()
        tab.ear()
        expect(tab.page.get_by_text("a left ear has the face to its left")).to_be_in_viewport(ratio=1)
        text = tab.page.locator(".ec-page").inner_text().lower()
        assert set(re.findall(r"\bright\b.{0,4}", text, re.DOTALL)) == {"right ear"}
        for control in tab.page.locator(".ec-page button").all():
            expect(control).to_be_in_viewport(ratio=1)

    def test_an_answer_about_two_subjects_says_what_it_does_and_can_be_withdrawn(self, app, tab):
        pair = tab.page.locator(".ec-pair[data-ready=true]")

        def shows(*texts):
            tab.saved()
            for text in texts:
                expect(pair).to_contain_text(text)

        tab.front("Review")
        tab.click("Same person")
        shows("Are these one person?", "n000003", "Same: they become one subject")  # not the pair that was answered
        tab.press("s")
        expect(tab.page.get_by_text("Unanswered: 0 of 2 pairs")).to_be_visible()
        tab.press("b")
        shows("✔ One person")
        tab.press("u")
        shows("Are these one person?", "n000003")
        tab.press("b")
        shows("✔ Two people", "n000001")
        tab.click("Withdraw the answer")
        shows("Are these one person?", "n000001")
        assert not re.search("same|different", (app.run / "same_person.csv").read_text())


class TestGrid:
    def test_tiles_and_counts_follow_in_place_and_outlast_a_visit_to_the_review_tab(self, app, tab, new_lines):
        kept = app.samples.count_documents({"kind": "ear", "verdict": "kept"})
        everything = app.samples.count_documents({"kind": "ear"})
        tab.grid("all ears")
        verdicts = tab.filter("verdict", "kept")
        tab.counts(f"{kept} of {everything}")
        top = tab.tiles()[0].ear_ids
        tab.page.locator("[data-cy=fo-grid] > div").evaluate("(grid) => grid.scrollBy(0, 1400)")
        tiles = eventually(lambda: (found := tab.tiles())[0].ear_ids != top and found)

        wrong = undecided(tiles)[-1]
        tab.tick(wrong)
        tab.press("x")
        tab.says("0 ears ticked")
        tab.press("Enter")
        wanted = [REJECTED if tile is wrong else "✔ " + tile.text.removeprefix("✔ ") for tile in tiles]
        eventually(lambda: [tile.text for tile in tab.tiles()] == wanted)
        assert [(tile.ear_ids, tile.y) for tile in tab.tiles()] == [(tile.ear_ids, tile.y) for tile in tiles]
        assert {line[0] for line in new_lines()} <= {tile.ear_ids[0] for tile in tiles}
        tab.counts(f"{kept - 1} of {everything}")
        expect(verdicts).to_contain_text(f"kept{kept - 1}")

        tab.review(name="by subject")
        tab.ear()
        tab.press("x")
        tab.saved()
        with tab.redrawing():
            tab.front("Samples")
        tab.counts(f"{kept - 2} of {everything}")
        expect(verdicts.locator("[data-cy=checkbox-kept] input")).to_be_checked()
        in_view = [tile.ear_ids for tile in tab.tiles()]
        assert tiles[len(tiles) // 2].ear_ids in in_view
        assert wrong.ear_ids not in in_view

    def test_a_tag_is_a_decision_and_the_lists_agree_with_the_views(self, app, tab):
        def agreeing(view):
            """Check that the list of this name has the view's size and first ears, and return the view's tiles."""
            tiles, count = tab.grid(view), app.samples.count_documents({"kind": "ear", "views": view})
            tab.counts(count)
            tab.first_sheet(view)
            expect(tab.page.get_by_label("List")).to_contain_text(f"{view} ({count} ear")
            assert {tile.ear_ids[0] for tile in tiles[:10]} <= tab.sheet().keys()
            tab.front("Samples")
            return tab.tiles()

        (tile, *_) = agreeing("by subject")
        tab.tick(tile)
        tab.page.locator("[data-cy=action-tag-sample-labels]").click()
        tab.page.locator("[data-cy=sample-tag-input]").fill("Rejected")
        tab.page.get_by_text('Add "Rejected"').click()
        tab.page.get_by_text("Apply", exact=True).click()
        crop = {"kind": "ear", "ears.detections.ear_id": tile.ear_ids[0]}
        eventually(lambda: app.samples.find_one(crop | {"reason": "review"}))
        assert app.lines()[-1] == (*tile.ear_ids, "reject", "")
        assert (tile.ear_ids, REJECTED) in [(each.ear_ids, each.text) for each in agreeing("rejected: review")]

    def test_enter_in_the_menu_of_views_decides_nothing(self, tab, new_lines):
        tab.front("Samples")
        tab.tiles()
        tab.page.locator("[data-cy=saved-views-selection]").click()
        tab.page.get_by_role("option", name="all photos").press("Enter")
        eventually(lambda: tab.tiles()[0].view == "all photos")
        eventually(lambda: tab.page.mouse.click(800, 90) or not tab.page.locator(".MuiModal-root").count())
        assert new_lines() == []

    def test_in_an_enlarged_photo_a_key_applies_to_the_clicked_box_alone(self, tab, new_lines):
        tiles = tab.grid("all photos")
        assert max(tile.covered for tile in tiles) < 0.25
        photo = next(tile for tile in tiles if len(tile.ear_ids) == 2)
        with tab.enlarged(photo) as (one, other):
            tab.click_box(one)
            tab.press("k")
            tab.says("0 ears clicked")
            tab.click_box(other)
            tab.press("x")
            tab.says("0 ears clicked")
            tab.press("x")
            tab.says("X. Click the box of the ear that you mean")
            eventually(lambda: [box.text[:6] for box in tab.boxes()] == ["✔ kept", REJECTED[:6]])
            tab.click("Undo")
            eventually(lambda: tab.boxes()[1].text == other.text)
            assert tab.boxes()[0].text.startswith("✔ kept")
            tab.click_box(other)
            tab.press("x")
        assert [line for line in new_lines() if line[0] == one.ear_id] == [(one.ear_id, "keep", "")]
        eventually(lambda: tab.tiles()[tiles.index(photo)].text == "✔ 1/2 kept")

    def test_neither_a_box_that_a_filter_hides_nor_one_clicked_earlier_is_decided(self, app, tab, new_lines):
        with tab.enlarged(tab.grid("all photos")[0]) as (box, *_):
            tab.click_box(box)
        both = {"kind": "photo", "side": {"$all": ["left", "right"]}, "ears.detections": {"$size": 2}}
        ears = [ear for photo in app.samples.find(both) for ear in photo["ears"]["detections"]]
        lefts = {ear["ear_id"] for ear in ears if ear["side"] == "left"} - {box.ear_id}
        tab.filter("ears.detections.side", "left")
        tile, left = next((tile, ear_id) for tile in tab.tiles() for ear_id in tile.ear_ids if ear_id in lefts)
        tab.tick(tile)
        tab.press("k")
        assert new_lines() == [(left, "keep", "")]

    def test_a_tag_on_a_box_is_recorded_once_and_other_tags_stay(self, app, new_lines):
        sample = app.samples.find_one({"kind": "photo", "ears.detections.1": {"$exists": True}})
        app.samples.update_one({"_id": sample["_id"]}, {"$set": {"ears.detections.1.tags": ["LEFT"], "tags": ["odd"]}})
        eventually(lambda: not app.samples.find_one(sample["_id"])["ears"]["detections"][1]["tags"])
        assert new_lines() == [(sample["ears"]["detections"][1]["ear_id"], "", "left")]
        assert app.samples.find_one(sample["_id"])["tags"] == ["odd"]


class TestTwoTabs:
    def test_each_has_its_own_ears_and_random_keys_decide_those_that_were_shown(self, app, tab, other):
        for each in (tab, other):
            expect(each.page.locator(".ec-place")).to_contain_text("Other tabs are working on")
        assert tab.ear() != other.ear()
        earlier = app.lines()
        keys = random_keys.press_random_keys([tab, other], 40, SEED)
        refused = {*random_keys.not_saved(tab), *random_keys.not_saved(other)}
        random_keys.check(keys, earlier, app.lines(), app.ears, refused)

    def test_ticks_the_enlarged_sample_and_undo_are_each_tabs_own(self, tab, other, new_lines):
        other.review()
        shown = other.ear()
        tiles = tab.grid("by subject")
        mine, theirs, *_ = undecided(tiles)
        with tab.enlarged(mine):
            tab.says("Applies to this ear")
            assert other.ear() == shown
            other.grid("by subject")
            other.says("0 ears ticked")
        tab.tick(mine)
        other.tick(theirs)
        other.press("x")
        other.says("Saved: reject, 1 ear")
        tab.says("1 ear ticked")
        tab.press("k")
        tab.says("0 ears ticked")
        tab.press("u")
        assert new_lines() == [
            (*theirs.ear_ids, "reject", ""),
            (*mine.ear_ids, "keep", ""),
            (*mine.ear_ids, "undo", ""),
        ]
        eventually(lambda: [tab.tiles()[tiles.index(tile)].text for tile in (mine, theirs)] == [mine.text, REJECTED])

        tab.tick(theirs)
        tab.press("u")
        tab.says("That was decided in another tab")
        assert len(new_lines()) == 3

    def test_enter_confirms_no_verdict_that_another_tab_has_just_changed(self, tab, other, new_lines):
        for each in (tab, other):
            each.first_sheet("by subject")
        ear_id = next(iter(tab.sheet()))
        with tab.stopping("decide"):
            tab.press("Enter")
            other.page.locator(f"[data-ear='{ear_id}']").click()
            other.press("x")
            other.shows(ear_id, REJECTED)
        assert new_lines() == [(ear_id, "reject", "")]
        tab.says("Not saved: confirm. A verdict changed just before your key")
        tab.click("Show")
        tab.shows(ear_id, REJECTED)


@pytest.mark.parametrize("header", [{"Origin": "http://localhost:1"}, {"Sec-Fetch-Site": "cross-site"}])
def test_another_sites_page_can_ask_nothing(app, header):
    assert urllib.request.urlopen(urllib.request.Request(f"{app.url}/earcurate/changes", b"{}")).status == 200
    for path in ("earcurate/changes", "events", "graphql"):
        with pytest.raises(urllib.error.HTTPError, match="403"):
            urllib.request.urlopen(urllib.request.Request(f"{app.url}/{path}", b"{}", header))

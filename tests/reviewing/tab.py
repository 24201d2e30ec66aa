"""A browser tab on a review, driven as a reviewer would."""

import contextlib
import re
from pathlib import Path
from types import SimpleNamespace

from playwright.sync_api import expect

from tests.kit import wait_for

PATIENCE_SECONDS = 90
QUEUE = "The whole queue"
TICK_BOX = "[data-cy=looker]:hover [data-cy=looker-checkbox-]:visible"

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@contextlib.contextmanager
def opened(browser, url):
    """Yield a tab on the review. It may request nothing from elsewhere, and no script of the plugin may fail."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.set_default_timeout(PATIENCE_SECONDS * 1000)
    page.add_init_script(path=Path(__file__).with_name("probe.js"))
    page.on("requestfinished", lambda request: is_foreign(request) and faults.append(request.url))
    page.on("requestfailed", lambda request: is_foreign(request) and faults.append(request.url))
    page.on("pageerror", lambda error: "/plugins/" in error.stack and faults.append(error.stack))
    page.goto(url)
    tab = Tab(page)
    tab.ear()
    page.evaluate("probe.recordKeys()")
    yield tab
    page.goto("about:blank")
    page.close()
    assert faults == []


def is_foreign(request):
    """Return whether a request went out to another host. One that the page's policy stopped did not."""
    return not request.url.startswith(("http://127.0.0.1:", "blob:", "data:")) and request.failure != "csp"


def eventually(condition):
    return wait_for(condition, PATIENCE_SECONDS)


class Tab:
    def __init__(self, page):
        self.page, self.bar = page, page.locator(".ec-bar")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def click(self, button):
        self.page.get_by_role("button", name=button, exact=True).click()

    def front(self, name):
        self.bar.get_by_role("tab", name=name).click()

    def says(self, text):
        expect(self.bar).to_contain_text(text)

    def saved(self):
        """Wait until every key has been saved."""
        expect(self.bar.get_by_role("status")).not_to_contain_text("Saving")

    @contextlib.contextmanager
    def stopping(self, *paths):
        """Keep the requests to these paths waiting while the block runs."""
        self.page.evaluate("(paths) => { probe.stopped = paths }", paths)
        try:
            yield
        finally:
            self.page.evaluate("probe.stopped = []")

    def review(self, mode="One by one", name=QUEUE):
        """Open a list in the Review tab, at its first undecided ear."""
        self.front("Review")
        self.click(mode)
        self.page.get_by_label("List").select_option(name)

    def first_sheet(self, name):
        """Open a list in Sheets, and go back to its first page."""
        self.review("Sheets", name)
        while "Page 1 of" not in self.page.locator(".ec-place").inner_text():
            self.press("b")

    def ear(self):
        """Return the id of the ear that One by one shows, once its pictures are on screen."""
        return self.page.locator(".ec-one[data-ready=true]").get_attribute("data-ear")

    def shows(self, ear_id, status):
        """Wait until the Review tab shows this ear with a status that starts so."""
        expect(self.page.locator(f"[data-ear='{ear_id}'] .ec-status")).to_have_text(re.compile(f"^{status}"))

    def sheet(self):
        """Return the status of each ear of the sheet by its id, once their pictures are on screen."""
        self.page.locator(".ec-sheet[data-ready=true]").wait_for()
        return dict(self.page.locator(".ec-tile").evaluate_all("(all) => all.map((e) => [e.dataset.ear, e.innerText])"))

    def grid(self, view):
        """Open a saved view in the Samples tab, and return its tiles."""
        self.front("Samples")
        menu = self.page.locator("[data-cy=saved-views-selection]")
        if menu.text_content().strip() != view:
            menu.click()
            self.page.get_by_role("option", name=view).click()
            expect(self.page.locator(".MuiModal-root")).to_have_count(0)
        tiles = eventually(lambda: (found := self.tiles())[0].view == view and found)
        self.page.evaluate("document.activeElement.blur()")
        return tiles

    @contextlib.contextmanager
    def redrawing(self):
        """Make `tiles` wait for the new tiles that the block brings."""
        self.page.locator("[data-cy=looker]").evaluate_all("(all) => all.forEach((e) => (e.dataset.old = true))")
        yield

    def tiles(self):
        return [SimpleNamespace(**tile) for tile in eventually(lambda: self.page.evaluate("probe.tiles()"))]

    def filter(self, field, value):
        """Tick one value of a field in the sidebar, and return that field's part of the sidebar."""
        choices = self.page.locator(f"[data-cy='categorical-filter-{field}']")
        if not choices.count():
            self.page.locator(f"[data-cy=sidebar-field-arrow-enabled-{field.partition('.')[0]}]").click()
        with self.redrawing():
            choices.locator(f"[data-cy=checkbox-{value}]").click()
        return choices

    def counts(self, text):
        """Wait until the grid gives this number of samples."""
        expect(self.page.locator("[data-cy=entry-counts]")).to_have_text(re.compile(f"^{text} samples?$"))

    def tick(self, *tiles):
        for count, tile in enumerate(tiles, 1):
            self._point_at(tile.x + 18, tile.y + 18, TICK_BOX)
            self.page.mouse.click(tile.x + 18, tile.y + 18)
            self.says(re.compile(f"Applies to {count} ears? ticked"))

    @contextlib.contextmanager
    def enlarged(self, tile):
        """Enlarge a tile while the block runs, and yield its boxes."""
        self._point_at(tile.x + 50, tile.y + 70, TICK_BOX)
        self.page.mouse.click(tile.x + 50, tile.y + 70)
        try:
            yield self.boxes()
        finally:
            self.page.mouse.click(3, 400)
            self.says("ears ticked")

    def boxes(self):
        return [SimpleNamespace(**box) for box in eventually(lambda: self.page.evaluate("probe.boxes()"))]

    def click_box(self, box):
        self._point_at(box.x, box.y, "[data-cy=modal] [data-cy=looker]:hover canvas[style*=pointer]")
        self.page.mouse.click(box.x, box.y)
        self.says("1 ear clicked")

    def _point_at(self, x, y, sign):
        """Move the pointer to a place until FiftyOne shows the `sign` that it has noticed."""

        def has_noticed():
            self.page.mouse.move(x + 2, y + 2)
            self.page.mouse.move(x, y)
            return self.page.locator(sign).count()

        eventually(has_noticed)

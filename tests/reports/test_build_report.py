import re
import shutil

import pytest

from curate.cleaning import what_if
from tests.kit import SUBJECTS, curate, ears_of, face, info_of, save


def thresholds(run):
    """Return the gain in kept ears that the report gives for each option and value."""
    table = re.search(r'(?s)id="thresholds".*?</table>', (run / "report.html").read_text())[0]
    return {
        (option, value): int(gain.replace("−", "-").replace("no change", "0"))
        for option, cells in re.findall(r"(?s)<code>(.*?)</code>(.*?)(?=<tr|</table)", table)
        for value, gain in re.findall(r">([\w.]+): ([^<]+)<", cells)
    }


def test_each_other_threshold_gives_what_the_report_says(run, monkeypatch):
    build = ("build", "--out", run, "--filter-only")
    strict = ("--min-size", int(ears_of(run).width.median()), "--max-ratio", ears_of(run).ratio.median())
    curate(*build, *strict)
    promised, funnel = thresholds(run), info_of(run)["funnel"]
    assert 0 < promised["--min-size", "0"] < funnel["dropped"]["size"]
    for option, value in (("--min-size", "0"), ("--max-ratio", "100"), ("--min-quality", "0.4")):
        curate(*build, *strict, option, value)
        assert info_of(run)["funnel"]["kept"] - funnel["kept"] == promised[option, value]

    monkeypatch.setattr(what_if, "_MAX_EARS", funnel["ears"] * 3 // 4)
    curate(*build, *strict, "--min-quality", 0)
    assert thresholds(run)["--min-size", "0"] == pytest.approx(promised["--min-size", "0"], rel=0.5)
    assert "These are estimates" in (run / "report.html").read_text()


def test_excluded_people_do_not_count_in_the_yield_and_one_subject_has_no_interval(run):
    kept = ears_of(run).query("kept and folder == 'n000004'")
    (run / "exclude.txt").write_text("n000002")
    curate("build", "--out", run, "--filter-only")
    men = {"subjects": 1, "photos": 14, "kept": len(kept), "ears_per_photo": round(len(kept) / 14, 3), "margin": None}
    assert info_of(run)["funnel"]["by_gender"]["m"] == men
    assert "too few subjects for an interval" in (run / "report.html").read_text()


def test_the_page_lists_and_sorts_every_subject_shows_copies_and_fits_a_phone(people, tmp_path, browser):
    root = shutil.copytree(people / "test", tmp_path / "photos")
    save(face() * 0, root / "<i>no ear/1.png")
    shutil.copy(root / "n000003/0001_01.jpg", root / "n000003/0001_01_again.jpg")
    curate("build", "--source", "folder", "--root", root, "--out", tmp_path / "run", "--workers", 1, "--min-size", 36)
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto((tmp_path / "run/report.html").as_uri())

    def names():
        return page.locator("#subjects td:first-child").all_inner_texts()

    assert names() == ["<i>no ear", *SUBJECTS["test"]]
    for _ in range(2):
        page.get_by_role("button", name="Photos").first.click()
    assert names() == [*SUBJECTS["test"], "<i>no ear"]
    text = page.inner_text("body")
    assert all(words in text for words in ("no head found", "none for 1 of 3", str(root), "--min-size 36"))
    assert "n000003/0001_01_again.jpg\nand n000003/0001_01.jpg" in text
    sizes = page.locator("h3:has-text('Dropped: size') + p + .sheet figcaption").all_inner_texts()
    assert 35 >= int(sizes[0]) == max(map(int, sizes))
    assert page.evaluate("document.documentElement.scrollWidth") == 390

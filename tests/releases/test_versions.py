"""A release is published, cited and updated."""

import json
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

from curate.files.names import positions
from curate.files.pixels import read_pixels
from curate.releases.release_folder import ReleaseFolder
from curate.reviewing.batch import Batch
from curate.runs.run import Run
from tests.kit import CLONE, curate, ears_of, files_of, info_of, listed, outside, save, variant

LIMITS = ("--test-share", 0.5, "--train-subjects", 3, "--test-subjects", 3, "--train-ears", 6, "--test-ears", 6)
LIMITS += ("--no-identity",)  # everyone has one face
RECIPE = """
title = "Ears | of <b>many</b>"
authors = ["Lee, Ann", "The Ear Group"]
license = "cc by-nc 4.0"
source = "Our own photos"
doi = "https://doi.org/10.5281/zenodo.1234"
date = 2025-01-31
"""


def add_photos(root, subjects, numbers, first):
    for index, subject in enumerate(subjects):
        for number in numbers:
            save(variant(first + 20 * index + number), root / subject / f"{number}.jpg", quality=92)


@pytest.fixture(scope="module")
def first(tmp_path_factory, worker):
    """Return a folder with photos, their run and its first release."""
    home = tmp_path_factory.mktemp("first")
    add_photos(home / "photos", [f"person {letter}" for letter in "abcdefgh"], range(5), 0)
    lines = [
        f"person {letter},{'fm'[number % 2]},{'north' if number < 4 else 'south'},{letter}@example.org"
        for number, letter in enumerate("abcdefgh")
    ]
    (home / "people.csv").write_text("\n".join(["subject,gender,site,email", *lines]))
    (home / "release.toml").write_text(RECIPE)
    options = ("--source", "folder", "--root", home / "photos", "--attributes", home / "people.csv", *worker)
    printed = curate("build", *options, "--out", home / "run", *LIMITS)
    assert re.search(r"Final test split: 3 of the .*; by gender: (1 f, 2 m|2 f, 1 m)\.", printed)
    curate("export", home / "run", "--config", home / "release.toml", "--out", home / "1")
    return home


@pytest.fixture
def home(first, tmp_path):
    """Return a copy of the folder `first`, whose run points to the copied photos."""
    home = shutil.copytree(first, tmp_path / "home")
    (home / "run/run.json").write_text((home / "run/run.json").read_text().replace(str(first), str(home)))
    return home


def test_release_2_lacks_only_the_removed_and_rejected_ears(home, worker):
    before, final = listed(home / "1"), listed(home / "1", "final")
    removed, tested = final.query("split == 'test'").folder.unique()[:2]
    trained = final.query("split == 'train'").folder.iloc[0]
    rejected = [final.index[final.folder == subject][0] for subject in (tested, trained)]
    (home / "run/exclude.txt").write_text(removed)
    shutil.rmtree(home / "photos" / removed)
    (home / "rejected.csv").write_text("ear_id,decision\n" + "".join(f"{ear},reject\n" for ear in rejected))
    curate("review", home / "run", "--import-csv", home / "rejected.csv")
    add_photos(home / "photos", [tested, trained, *(f"new {number}" for number in range(6))], range(10, 16), 500)
    larger = read_pixels(home / "photos" / tested / "3.jpg").repeat(2, 0).repeat(2, 1)
    save(larger, home / "photos" / tested / "a better copy.png")
    shutil.copy(home / "photos" / tested / "4.jpg", home / "photos" / trained / "a copy in the other split.jpg")
    assert "50 photos came" in curate("build", "--out", home / "run", *worker)
    assert "This is version 2" in curate("export", home / "run", "--since", home / "1", "--out", home / "2")

    gone = {*before.index[before.folder == removed], *rejected}
    after, final_after = listed(home / "2"), listed(home / "2", "final")
    assert set(before.index) - set(after.index) == gone
    assert set(final_after.index) == set(final.index) - gone
    assert not after.file_img.str.contains("copy").any()
    both = before.index.intersection(after.index)
    differing = before.loc[both].compare(after.loc[both])
    assert list(differing.columns.unique(0)) == ["copy_elsewhere"]
    changes = pd.read_csv(home / "2/changes.csv")
    assert changes.groupby("change").ear_id.agg(set).to_dict() == {
        "removed": gone,
        "added": set(after.index) - set(before.index),
        "changed": set(differing.index),
    }
    assert removed.encode() not in b"".join(files_of(home / "2").values())
    assert f"removed: {len(gone)} ({len(gone) - 2} gone, 2 review)" in (home / "2/README.md").read_text()

    (command,) = re.findall(r"(?m)^curate build (.*)", (home / "1/README.md").read_text())
    meant = {"PHOTOS": home / "photos", "RUN": home / "rebuilt"}
    words = [meant.get(word, home / "1" / word if ".csv" in word else word) for word in shlex.split(command)]
    assert f"5 of the release's 40 photos are gone, such as {removed}/" in curate(
        "build", *words, "--accept-missing", *worker
    )
    assert set(ears_of(home / "rebuilt").ear_id) == set(before.index[before.folder != removed])
    assert set(pd.read_csv(home / "rebuilt/missing_photos.csv").folder) == {removed}


def test_an_earlier_release_reads_the_same_after_a_spreadsheet_has_saved_it(tmp_path, worker):
    names = ["007", "NA", "=1+1", "'tis", 'a "b", c', "Zoë"]
    add_photos(tmp_path / "photos", names, range(2), 0)
    curate("build", "--source", "folder", "--root", tmp_path / "photos", "--out", tmp_path / "run", *worker)
    curate("export", tmp_path / "run", "--out", tmp_path / "1")
    as_written = ReleaseFolder.open(tmp_path / "1").ears()
    for path in (tmp_path / "1").glob("[af]*/t*.csv"):
        pd.read_csv(path, dtype=str, na_filter=False).to_csv(path, sep=";", index=False, encoding="utf-16")
    saved_again = ReleaseFolder.open(tmp_path / "1").ears()
    assert set(as_written.folder) == set(names)
    pd.testing.assert_frame_equal(as_written[saved_again.columns], saved_again, check_dtype=False)


def test_a_release_is_rebuilt_whole_when_names_hold_spaces_or_line_ends(tmp_path, worker):
    names = [" ann ", "bo\r", "cy\rlee", "di\r\nlee", "ed\nlee"]
    add_photos(tmp_path / "photos", names, range(1), 0)
    build = ("build", "--source", "folder", "--root", tmp_path / "photos", "--test-share", 0, *worker)
    curate(*build, "--out", tmp_path / "run")
    curate("export", tmp_path / "run", "--out", tmp_path / "1")
    curate(*build, "--annotations", tmp_path / "1/automatic/train.csv", "--out", tmp_path / "rebuilt")
    rebuilt = ears_of(tmp_path / "rebuilt")
    assert set(rebuilt.folder) == set(names)
    assert set(rebuilt.ear_id) == set(ears_of(tmp_path / "run").query("kept").ear_id)


def test_a_new_seed_moves_no_released_subject_until_the_releases_are_forgotten(home):
    def places():
        return ears_of(home / "run").query("selected")[["ear_id", "split"]].to_numpy().tolist()

    before, build = places(), ("build", "--out", home / "run", "--filter-only")
    assert "8 released subjects keep their split" in curate(*build, "--seed", 1)
    assert places() == before
    assert "subjects move to" in curate(*build, "--forget-releases")
    curate("export", home / "run", "--out", home / "draft")
    assert places() != before

    (home / "run/released.parquet").unlink()
    assert "No ear differs" in curate("export", home / "run", "--since", home / "1", "--out", home / "again")
    assert places() == before


def test_a_release_is_replaced_by_other_content_only_when_asked(home):
    export, before = ("export", home / "run", "--config", home / "release.toml"), files_of(home / "1")
    assert "This is version 1" in curate(*export, "--out", home / "1")
    curate("build", "--out", home / "run", "--filter-only", "--test-ears", 4)
    assert "give --replace" in curate(*export, "--out", home / "1", status=2)
    assert files_of(home / "1") == before
    assert "version 1 has been released with other ears" in curate(
        *export, "--version", 1, "--out", home / "2", status=2
    )
    assert "The final lists gain 0 and lose 6" in curate(
        *export, "--out", home / "1", "--since", home / "1", "--replace"
    )
    assert json.loads((home / "1/release.json").read_text())["version"] == "2"


def test_the_card_and_the_statistics_name_groups_but_no_private_column(first):
    card = (first / "1/README.md").read_text()
    assert "| gender | f | automatic/train |" in card
    assert "| gender | f | final/train |" in card
    assert card.partition("\n---\n\n")[2].startswith(
        "# Ears \\| of \\<b\\>many\\</b\\>\n\nVersion 1, 2025-01-31. By Lee, Ann; The Ear Group."
    )
    assert b"example.org" not in b"".join(files_of(first / "1").values())
    assert "--min-" not in card
    table = pd.read_csv(first / "1/statistics_by_attribute.csv").query("release == 'automatic'")
    genders, sites = (table[table.attribute == name] for name in ("gender", "site"))
    assert genders.groupby("value").subjects.sum().to_dict() == {"f": 4, "m": 4}
    assert genders.ears.sum() == info_of(first / "run")["funnel"]["kept"]
    assert set(sites.value) == {"north", "south"}
    assert sites.ears.isna().equals(sites.subjects < 4)


def test_balancing_takes_any_attribute_and_refuses_an_unknown_one(home):
    build = ("build", "--out", home / "run", "--filter-only", "--train-subjects", 9, "--balance")
    assert "only email, gender, site" in curate(*build, "age", status=2)
    assert re.search(r"train split: .* by site: (\d) north, \1 south", curate(*build, "Site"))


def test_outside_tools_accept_the_citations_and_the_metadata(first, run, tmp_path):
    curate("export", run, "--licence", "Ask us first", "--out", tmp_path / "plain")
    for folder in (first / "1", tmp_path / "plain", CLONE):
        assert "are valid" in outside("cffconvert", "--validate", cwd=folder)
    cited = yaml.safe_load((first / "1/CITATION.cff").read_text())
    assert (cited["license"], cited["doi"]) == ("CC-BY-NC-4.0", "10.5281/zenodo.1234")
    assert cited["authors"] == [{"family-names": "Lee", "given-names": "Ann"}, {"name": "The Ear Group"}]
    assert "Done" in outside("mlcroissant", "validate", "--jsonld", first / "1/croissant.json")


@pytest.mark.parametrize("final", ["--final", "--no-final"])
def test_the_run_the_release_and_the_crops_give_the_same_metrics(first, tmp_path, final):
    for name in ("aligned", "no-aligned"):
        curate("export", first / "run", "--format", "imagefolder", f"--{name}", final, "--out", tmp_path / name)
    places = {
        "run": first / "run",
        "release": first / "1",
        "crops": tmp_path / "no-aligned",
        "upright": tmp_path / "aligned",
    }
    datasets = [word for name, place in places.items() for word in ("--dataset", f"{name}={place}")]
    verify = ("verify", "shipped-small", *datasets, final, "--no-report", "--out", tmp_path / "out")
    assert "give your photos as --root" in curate(*verify, status=2)
    curate(*verify, "--root", first / "photos")
    results = pd.read_csv(tmp_path / "out/results.csv").set_index(["dataset", "protocol"])
    for name in places:
        pd.testing.assert_frame_equal(results.loc[name], results.loc["run"], atol=1e-5)

    ears = listed(first / "1", "final" if final == "--final" else "automatic").query("split == 'test'")
    pairs = ears.merge(ears, on="folder")
    assert results.genuine["run", "all"] == (pairs.file_img_x < pairs.file_img_y).sum()
    assert 0 < results.auc["run", "all"] < 1
    folds = pd.read_csv(tmp_path / "out/folds.csv").set_index(["list", "fold"])
    assert folds.genuine["same_side", "1"] == pd.read_csv(first / "1/protocol/pairs_same_side.csv").genuine.sum()


def test_several_runs_give_each_picture_once_and_each_person_one_name_and_split(home, worker):
    released = listed(home / "1")
    tested, trained = (released.query(f"split == '{split}'").folder.unique() for split in ("test", "train"))
    other = home / "other"
    add_photos(other / "train", [tested[0], "someone"], range(2), 900)  # the same label, but not the same person
    for number in range(3):  # the same person under another label
        save(read_pixels(home / "photos" / tested[1] / f"{number}.jpg")[:, ::-1], other / f"train/alias/{number}.png")
    add_photos(other / "train", ["alias"], [7], 990)
    shutil.copy(home / "photos" / trained[0] / "0.jpg", other / "train/someone/copy.jpg")
    shutil.copy(home / "photos" / trained[1] / "0.jpg", other / "train/someone/withdrawn.jpg")
    (home / "run/exclude.txt").write_text(f"{trained[1]}/0.jpg")
    curate("build", "--source", "folder", "--root", other, "--out", home / "run 2", *worker)

    runs = (f"old={home / 'run'}", home / "run 2")
    curate("export", *runs, "--since", home / "1", "--out", home / "2")
    ears = listed(home / "2")
    added = ears[ears.run == "run-2"].assign(subject=lambda ears: ears.same_as.fillna(ears.folder))
    assert added.groupby("subject").file_img.agg(set).to_dict() == {
        f"{tested[0]} (run-2)": {"0.jpg", "1.jpg"},
        "someone": {"0.jpg", "1.jpg"},
    }
    assert set(pd.read_csv(home / "2/changes.csv").query("change != 'added'").detail) == {"gone"}
    left_out = pd.read_csv(home / "2/left_out.csv")
    assert left_out.groupby("folder").reason.agg(set).to_dict() == {"alias": {"same_person"}, "someone": {"duplicate"}}

    rebuild = ("build", "--source", "folder", "--root", other, "--out", home / "rebuilt", *worker)
    rebuild += ("--annotations", home / "2/automatic/train.csv")
    assert "the runs old, run-2" in curate(*rebuild, status=2)
    curate(*rebuild, "--released-run", "run-2")
    assert set(ears_of(home / "rebuilt").ear_id) == set(added.index)
    for form in ("imagefolder", "webdataset", "coco"):
        assert f"Wrote {len(ears)} ears" in curate("export", *runs, "--format", form, "--out", home / form)
    assert len(list(home.glob("imagefolder/*/*/*.png"))) == len(ears)


def test_since_restores_the_places_that_a_trial_has_overwritten(home):
    build = ("build", "--out", home / "run", "--filter-only")
    curate(*build, "--test-subjects", 0, "--seed", 5)
    curate("export", home / "run", "--out", home / "trial")
    curate(*build, "--test-subjects", 3)
    assert "No ear differs" in curate("export", home / "run", "--since", home / "1", "--out", home / "2")


def test_joining_two_released_subjects_costs_only_the_one_in_the_test_split(home):
    final = listed(home / "1", "final")
    tested, trained = (final.query(f"split == '{split}'").folder.iloc[0] for split in ("test", "train"))
    (home / "run/same_person.csv").write_text(f"subject,other,decision\n{tested},{trained},same")
    curate("export", home / "run", "--out", home / "2")
    assert set(listed(home / "2", "final").index) == set(final.index[final.folder != tested])


def test_an_ear_that_is_rejected_in_one_run_does_not_return_through_another(home):
    other = shutil.copytree(home / "run", home / "other")
    rejected = listed(home / "1").query("folder == 'person a' and file_img == '0.jpg'").index
    (home / "rejected.csv").write_text("ear_id,decision\n" + "".join(f"{ear},reject\n" for ear in rejected))
    curate("review", home / "run", "--import-csv", home / "rejected.csv")
    curate("export", home / "run", other, "--out", home / "2")
    assert set(listed(home / "2").index) == set(listed(home / "1").index) - set(rejected)


def test_a_few_ears_of_a_released_run_can_be_judged_for_a_review(first):
    run = Run(first / "run")
    assert Batch.load(run, run.record(), np.arange(3)).evidence.released.is_released.all()
    assert positions(*[pd.concat([pd.Series(["a"]), pd.Series(["b"])])] * 2).flags.writeable


def test_sheets_show_the_ears_that_their_list_names(first, tmp_path):
    curate("export", first / "run", "--format", "sheets", "--final", "--out", tmp_path / "sheets")
    cells = pd.read_csv(tmp_path / "sheets/sheets.csv")
    assert set(cells.ear_id) == set(listed(first / "1", "final").index)
    assert (cells.query("sheet == 'subjects'").groupby("row").subject.nunique() == 1).all()
    assert read_pixels(tmp_path / "sheets/subjects.png").shape == (6 * 160, 6 * 104, 3)

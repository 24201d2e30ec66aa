"""A removal lasts and a split holds, whatever happens to files and names."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

from curate.curation.geometry import resize
from curate.files.pixels import read_pixels
from tests.kit import curate, ears_of, files_of, images_of, listed, save, variant

# With the seed below, the first two are drawn for the test split. The name "renamed" is drawn for the train split.
TESTED, TRAINED = ["001", "Ann Lee"], ["bo", "cy"]
RULES = ("--seed", 19, "--test-share", 0.5, "--no-identity", "--search-size", 192)  # everyone has one face


class Lab:
    """A folder with photos, their run and its first release."""

    def __init__(self, folder, worker):
        self.folder, self.worker = folder, worker
        self.photos, self.run = folder / "photos", folder / "run"

    def build(self, *options, out="run", root="photos", status=0):
        where = ("--source", "folder", "--root", self.folder / root, "--out", self.folder / out)
        return curate("build", *where, *RULES, *self.worker, *options, status=status)

    def exclude(self, text, *options, status=0):
        (self.folder / "asked.csv").write_text(text)
        request = ("--filter-only", "--exclude", self.folder / "asked.csv")
        return curate("build", "--out", self.run, *request, *options, status=status)

    def reject(self, ear_id):
        (self.folder / "said.csv").write_text(f"ear_id,decision\n{ear_id},reject")
        curate("review", self.run, "--import-csv", self.folder / "said.csv")

    def release(self, out, *runs, since=None):
        earlier = ("--since", self.folder / since) if since else ()
        curate("export", *(self.folder / run for run in runs or ["run"]), *earlier, "--out", self.folder / out)
        return listed(self.folder / out)

    def kept(self, run="run"):
        return ears_of(self.folder / run).query("kept")


@pytest.fixture(scope="module")
def first(tmp_path_factory, worker):
    lab = Lab(tmp_path_factory.mktemp("first"), worker)
    for index, subject in enumerate(TESTED + TRAINED):
        for number in range(4):
            save(variant(4 * index + number), lab.photos / subject / f"{number}.jpg", quality=92)
    lab.build()
    assert sorted(lab.release("1").query("split == 'test'").folder.unique()) == TESTED
    return lab


@pytest.fixture
def lab(first, tmp_path):
    folder = shutil.copytree(first.folder, tmp_path / "lab")
    record = folder / "run/run.json"
    record.write_text(record.read_text().replace(str(first.folder), str(folder)))
    return Lab(folder, first.worker)


def save_again(path, to=None, scale=1.0):
    pixels = read_pixels(path)
    path.unlink()
    save(resize(pixels, *(round(scale * side) for side in pixels.shape[:2])), to or path, quality=70)


def test_a_person_stays_out_of_another_run_after_their_folder_is_deleted(lab):
    for number, name in enumerate(["ann_lee/0", "ann_lee/1", "dee/0"]):
        save(variant(50 + number), lab.folder / f"other/test/{name}.jpg", quality=92)
    lab.build(root="other", out="b")
    lab.exclude("Ann Lee")
    shutil.rmtree(lab.photos / "Ann Lee")
    assert "names nothing" not in lab.build()
    assert set(lab.release("2", "run", "b").folder) == {"001", "bo", "cy", "dee"}
    assert set(lab.release("b alone", "b", since="2").folder) == {"dee"}


@pytest.mark.parametrize(("cut", "is_joined_first"), [(0.01, False), (0.03, True)])
def test_a_person_with_recut_pictures_in_another_run_stays_out_once_erased(lab, cut, is_joined_first):
    edge = round(cut * 360)
    for number in range(4):
        save(variant(number)[edge:-edge, edge:-edge], lab.folder / f"other/train/x17/{number}.jpg", quality=92)
    save(variant(50), lab.folder / "other/train/x17/own.jpg", quality=92)
    lab.build(root="other", out="b")
    if is_joined_first:
        assert "x17" not in set(lab.release("joint", "run", "b").folder)
    lab.exclude("001")
    assert set(lab.release("2", "run", "b").folder) == {"Ann Lee", "bo", "cy"}


def test_a_reviewers_same_carries_a_removal_and_a_mere_suspicion_does_not(lab):
    (lab.run / "same_person.csv").write_text("subject,other,decision\nbo,001,same\nbo,Ann Lee,")
    printed = lab.exclude("bo", "--identity")
    assert set(images_of(lab.run).query("excluded").folder) == {"001", "bo"}
    assert "001: the thumbnails of 4 photos; the crops, masks and embeddings of 8 ears (a reviewer has said" in printed
    assert "bo: the subject Ann Lee (it is only a guess" in printed
    assert set(lab.release("2").folder) == {"Ann Lee", "cy"}
    undecided = pd.read_csv(lab.run / "same_person.csv").decision.isna().sum()
    assert re.search(f"\n{undecided} pairs? of subjects (is|are) still open", (lab.folder / "2/README.md").read_text())


def test_a_release_carries_its_removals_and_places_to_a_new_run_without_naming_anyone(lab):
    lab.exclude("Ann Lee\nbo/2.jpg")
    second = lab.release("2", since="1")
    assert b"Ann Lee" not in b"".join(files_of(lab.folder / "2").values())
    for old, new in (("Ann Lee", "someone"), ("001", "renamed")):
        for path in sorted((lab.photos / old).iterdir()):
            save_again(path, lab.photos / new / f"new-{path.name}")
    save(variant(50), lab.photos / "someone/later.jpg")
    lab.build(out="afresh")
    third = lab.release("3", "afresh", since="2")
    assert third.groupby(["split", "folder"]).size().to_dict() == {
        ("test", "renamed"): 8,
        ("train", "bo"): 6,
        ("train", "cy"): 8,
    }
    changes = pd.read_csv(lab.folder / "3/changes.csv")
    assert set(changes.change) == {"changed"}
    assert set(changes.earlier_ear_id) == set(second.index[second.folder == "001"])
    assert images_of(lab.folder / "afresh").excluded.sum() == 6

    (lab.folder / "afresh/exclude.txt").write_text("")  # they have agreed again
    lab.build(out="afresh")
    assert len(lab.release("4", "afresh", since="3")) == len(third) + 12


def test_a_refused_command_changes_no_byte(lab):
    lab.build("--test-share", 1, out="theirs")
    lab.release("their release", "theirs")
    (lab.folder / "people.csv").write_text("subject,gender\nbo,m")
    before = files_of(lab.run), files_of(lab.folder / "1")
    export = ("export", lab.run, "--since", lab.folder / "their release", "--out", lab.folder / "1")
    assert "give --replace" in curate(*export, status=2)
    assert files_of(lab.run) == before[0]
    options = ("--forget-releases", "--attributes", lab.folder / "people.csv")
    assert "line 3: subject 'bo\\ncy' has a line break" in lab.exclude('subject,reason\n"bo\ncy",asked', status=2)
    assert "did you mean cy?" in lab.exclude("bo, cyy", *options, status=2)
    assert (files_of(lab.run), files_of(lab.folder / "1")) == before


def test_places_and_decisions_follow_pictures_when_folders_swap_names_and_photos_shrink(lab):
    before = lab.kept().set_index("ear_id")
    rejected = before.query("folder == '001' and file_img == '1.jpg' and side == 'left'").index[0]
    lab.reject(rejected)
    (lab.folder / "people.csv").write_text("subject,gender\n1,f\nbo,m")
    lab.build("--filter-only", "--attributes", lab.folder / "people.csv")
    (lab.run / "same_person.csv").write_text("subject,other,decision\nbo,cy,same")
    for old, new in (("001", "spare"), ("bo", "001"), ("spare", "bo"), ("Ann Lee", "renamed")):
        (lab.photos / old).rename(lab.photos / new)
    save_again(lab.photos / "bo/1.jpg", lab.photos / "bo/small.png", scale=0.8)
    printed = lab.build("--accept-missing")

    ears = ears_of(lab.run)
    assert set(ears.folder[ears.split == "test"]) == {"bo", "renamed"}
    assert "recognised 3 subjects under a new name" in printed
    assert ears.query("not kept")[["file_img", "side", "reason"]].to_numpy().tolist() == [
        ["small.png", "left", "review"]
    ]
    assert ears.dropna(subset="same_as").groupby("folder").same_as.first().to_dict() == {"cy": "001"}
    assert images_of(lab.run).groupby("folder").gender.first().dropna().to_dict() == {"001": "m", "bo": "f"}
    lab.release("2", since="1")
    changes = pd.read_csv(lab.folder / "2/changes.csv").query("change != 'changed'")
    assert changes[["ear_id", "detail"]].to_numpy().tolist() == [[rejected, "review"]]


def test_a_released_picture_reaches_no_other_split_and_a_rejected_ear_no_copy(lab):
    lab.reject(lab.kept().query("folder == 'cy' and file_img == '0.jpg' and side == 'left'").ear_id.iloc[0])
    save(resize(variant(12), 500, 500), lab.photos / "cy/larger.png")
    save_again(lab.photos / "001/0.jpg", lab.photos / "bo/moved.jpg")
    lab.build("--no-duplicates")
    dropped = ears_of(lab.run).query("not kept")
    assert sorted(dropped.file_img + " " + dropped.reason) == [
        *("0.jpg review", "larger.png review"),
        *("moved.jpg other_split", "moved.jpg other_split"),
    ]

    shutil.copytree(lab.photos / "Ann Lee", lab.folder / "other/train/x")
    shutil.rmtree(lab.photos / "Ann Lee")
    lab.build()
    lab.build(root="other", out="b")
    assert set(lab.release("2", "run", "b").folder) == {"001", "bo", "cy"}


def test_a_photo_that_a_manifest_names_anew_keeps_its_places_and_decisions(lab):
    lines = ["path,subject", "photos/bo/0.jpg,eve", "photos/bo/1.jpg,eve"]
    (lab.folder / "list.csv").write_text("\n".join(lines))
    shutil.rmtree(lab.run)
    lab.build(root="list.csv")
    lab.reject(lab.kept().query("file_img == '0.jpg' and side == 'left'").ear_id.iloc[0])
    lab.release("before")
    (lab.folder / "list.csv").write_text("\n".join([*lines, "photos/cy/0.jpg,eve"]))
    lab.build(root="list.csv")
    after = lab.release("after", since="before")
    assert after.side[after.file_img == "bo/0.jpg"].tolist() == ["right"]
    changes = pd.read_csv(lab.folder / "after/changes.csv")
    assert sorted(changes.change + " " + changes.file_img) == ["added cy/0.jpg", "added cy/0.jpg", "changed bo/0.jpg"]


def test_only_a_name_in_common_holds_back_the_train_subject_and_not_the_test_subject(lab):
    for number in range(2):
        save(variant(50 + number), lab.folder / f"other/train/Ann Lee/{number}.jpg", quality=92)
    lab.build(root="other", out="b")
    (lab.run / "released.parquet").unlink()
    assert set(lab.release("2", "b", "run").query("folder == 'Ann Lee'").split) == {"test"}


def test_a_brightened_copy_under_another_label_is_found(lab, data):
    for path in sorted(data.glob("london/00[1-6]/neutral_left_profile.jpg")):
        pixels = read_pixels(path)
        save(pixels, lab.folder / f"studio/{path.parent.name}/0.jpg", quality=92)
        save((1.25 * pixels).clip(0, 255).astype(np.uint8), lab.folder / f"studio/x{path.parent.name}/0.jpg")
    lab.build(root="studio", out="b")
    groups = images_of(lab.folder / "b").groupby("copy_group").folder.agg(list).tolist()
    assert sorted(groups) == [[f"00{number}", f"x00{number}"] for number in range(1, 7)]


def test_an_exclusion_gives_a_receipt(lab):
    curate("export", lab.run, "--format", "imagefolder", "--out", lab.folder / "crops")
    assert "names no subject and no photo" in lab.exclude("subject,reason\n")
    assert not (lab.run / "removals.csv").exists()
    assert "Still held by:\n  bo: " in lab.exclude("bo # asked in May")
    lab.exclude("bo # asked in May")
    receipt = pd.read_csv(lab.run / "removals.csv").fillna("")
    own = receipt[(receipt.request == "bo # asked in May") & (receipt.state != "remains")]
    assert sorted(own.state + ": " + own.what.str.replace(r"in /.*/", "in ", regex=True)) == [
        "erased: the thumbnails of 4 photos; the crops, masks and embeddings of 8 ears",
        "held: the imagefolder export in crops",
        "held: version 1 of the release, in 1",
    ]
    assert receipt.what[receipt.state == "remains"].str.contains("embeddings and reports of verify").sum() == 1


def test_the_summary_says_whom_a_release_holds_in_place(lab):
    lab.exclude("bo/0.jpg\nbo/1.jpg\nbo/2.jpg")
    assert (
        "Final train split: 1 of the 1 subject with 2 or more kept ears in 2 or more photos, "
        "and 1 with fewer whom the last release holds in place."
    ) in lab.build("--filter-only")


def test_a_rebuild_that_lacks_a_photo_fails_until_that_is_accepted(lab):
    (lab.photos / "bo/0.jpg").unlink()
    rebuild = ("--annotations", lab.folder / "1/automatic/train.csv")
    assert "1 of the release's 8 photos is gone, such as bo/0.jpg" in lab.build(*rebuild, out="rebuilt", status=1)
    lab.build(*rebuild, "--accept-missing", out="rebuilt")
    assert len(lab.kept("rebuilt")) == 14

"""What 0.2.0 stored opens whole."""

import hashlib
import json
import shutil

import pandas as pd
import pytest

from curate import EarDataset, EarModel, open_run
from tests.kit import CLONE, curate, ears_of, face, files_of, images_of, info_of, listed, save, variant

STORED = CLONE / "tests/format_2"
VERDICTS = ["ear_id", "split", "side", "kept", "reason", "selected", "reviewed"]


@pytest.fixture
def old_run(tmp_path):
    return shutil.copytree(STORED / "run", tmp_path / "run")


@pytest.fixture
def old_photos(tmp_path):
    for index, subject in enumerate(["007", "Ann Lee", "José", "bob", "carl", "dora"]):
        for number in range(3):
            save(variant(3 * index + number), tmp_path / f"photos/{subject}/{number}.jpg", quality=92)
    return tmp_path / "photos"


def test_the_run_opens_and_is_left_as_it_was(old_run):
    run = open_run(old_run)
    pd.testing.assert_frame_equal(run.ears(VERDICTS), ears_of(STORED / "run")[VERDICTS])
    assert run.attributes().gender["dora"] == "f"
    assert len([image for image, _ in EarDataset(old_run, "all")]) == 27
    assert files_of(old_run) == files_of(STORED / "run")


def test_a_release_credits_the_version_that_really_built_the_run(old_run, tmp_path):
    curate("export", old_run, "--out", tmp_path / "release")
    assert "earcurate 0.2.0" in (tmp_path / "release/README.md").read_text()


def test_the_run_gives_its_second_release_again(old_run, tmp_path):
    assert "version 2" in curate("export", old_run, "--since", STORED / "release-1", "--out", tmp_path / "again")
    again, stored = files_of(tmp_path / "again"), files_of(STORED / "release-2")
    lists = [name for name in stored if name.endswith(".csv")]
    assert len(lists) == 12
    again["changes.csv"] = again["changes.csv"].replace(b",earlier_ear_id", b"").replace(b",\n", b"\n")
    assert {name: again[name] for name in lists} == {name: stored[name] for name in lists}


@pytest.mark.parametrize("has_its_photos", [False, True])
def test_a_new_build_keeps_its_rules_decisions_exclusions_and_places(
    old_run, old_photos, tmp_path, has_its_photos, worker
):
    curate("build", "--out", old_run, *worker, *(["--root", old_photos] if has_its_photos else ["--filter-only"]))
    pd.testing.assert_frame_equal(ears_of(old_run)[VERDICTS], ears_of(STORED / "run")[VERDICTS])
    assert info_of(old_run)["rules"] == info_of(STORED / "run")["rules"] | {"min_yaw": 0, "spread_views": False}
    assert images_of(old_run).excluded.sum() == 4
    assert ears_of(old_run).quality.isna().equals(ears_of(old_run).reason == "excluded")
    printed = curate("export", old_run, "--since", STORED / "release-2", "--out", tmp_path / "next")
    assert "No ear differs" in printed or "ears added: 0; removed: 0;" in printed


def test_its_removals_places_and_decisions_outlive_the_names_that_they_were_made_on(
    old_run, old_photos, tmp_path, worker
):
    for folder in sorted(old_photos.iterdir()):
        folder.rename(folder.with_name(f"new {folder.name}"))
    curate("build", "--out", old_run, "--root", old_photos, "--accept-missing", *worker)
    ears, stored = (ears_of(run).sort_values(["folder", "file_img", "x"]) for run in (old_run, STORED / "run"))
    assert ears[VERDICTS[1:]].fillna("").to_numpy().tolist() == stored[VERDICTS[1:]].fillna("").to_numpy().tolist()
    printed = curate("export", old_run, "--since", STORED / "release-2", "--out", tmp_path / "next")
    assert "ears added: 0; removed: 0; changed: 27." in printed


def test_a_subject_whom_a_reviewer_had_joined_to_a_removed_one_is_removed_on_opening(old_run):
    joined, record = b"subject,other,decision\nbob,carl,same\n", info_of(old_run)
    record["applied"][2] = hashlib.sha256(joined).hexdigest()  # as 0.2.0 left a run that had applied this file
    (old_run / "same_person.csv").write_bytes(joined)
    (old_run / "run.json").write_text(json.dumps(record))
    assert set(open_run(old_run).photos().query("excluded").folder) == {"Ann Lee", "bob", "carl"}


def test_its_second_release_keeps_the_removed_out_of_a_new_run(old_photos, tmp_path, worker):
    curate("build", "--source", "folder", "--root", old_photos, "--out", tmp_path / "new", *worker)
    curate("export", tmp_path / "new", "--since", STORED / "release-2", "--out", tmp_path / "next")
    columns = ["folder", "file_img", "split", "excluded"]
    pd.testing.assert_frame_equal(images_of(tmp_path / "new")[columns], images_of(STORED / "run")[columns])


def test_it_joins_a_run_of_format_1_that_has_the_same_pictures_and_no_embeddings(old_run, tmp_path):
    older = shutil.copytree(CLONE / "tests/format_1/run", tmp_path / "older")
    curate("export", old_run, older, "--out", tmp_path / "joint")
    ears = listed(tmp_path / "joint")
    assert ears.groupby(["folder", "file_img"]).run.nunique().max() == 1
    assert set(ears.folder) == {"007", "Ann Lee", "José", "bob", "dora"}


def test_the_release_rebuilds_and_can_be_verified(old_photos, tmp_path, worker):
    lists = [item for path in STORED.glob("release-2/automatic/*.csv") for item in ("--annotations", path)]
    curate("build", "--source", "folder", "--root", old_photos, "--out", tmp_path / "new", *worker, *lists)
    columns = ["ear_id", "split", "folder", "file_img", "side", "x", "y", "x2", "y2", "angle"]
    rebuilt, original = (ears_of(run).query("kept")[columns] for run in (tmp_path / "new", STORED / "run"))
    assert rebuilt.to_numpy().tolist() == original.to_numpy().tolist()
    verify = ("verify", STORED / "recogniser", "--dataset", STORED / "release-2", "--root", old_photos)
    assert "11 images" in curate(*verify, "--out", tmp_path / "results", "--no-report")


def test_the_recogniser_embeds_as_it_did_and_trains_further(old_run, tmp_path):
    embedding = EarModel(STORED / "recogniser").embed([face()[130:220, 255:310]])[0]
    assert embedding == pytest.approx(json.loads((STORED / "embedding.json").read_text()), abs=2e-4)
    assert "start fresh: none" in curate("train", old_run, "--init", STORED / "recogniser", "--out", tmp_path / "next")

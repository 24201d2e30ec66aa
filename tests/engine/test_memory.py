"""A run changes only where its user asks."""

import json
import shutil

import pandas as pd
import pyarrow.dataset as ds
import pytest

from curate.files.location import Location
from tests.kit import (
    CLONE,
    assert_same_ears,
    curate,
    ears_of,
    files_of,
    images_of,
    info_of,
    save,
    started,
    variant,
)

SUBJECTS = ["alice", "bob", "carl", "dana"]
ONE_WORKER = ("--workers", 1)


@pytest.fixture(scope="module")
def built(tmp_path_factory, worker):
    folder = tmp_path_factory.mktemp("built")
    for number in range(16):
        save(variant(number), folder / f"photos/set/{SUBJECTS[number // 4]}/{number % 4}.jpg", quality=92)
    rules = ("--seed", 5, "--test-share", 0.4, "--min-size", 20, "--search-size", 192)
    rules += ("--no-identity",)  # all four have one face
    printed = curate(
        "build", "--source", "folder", "--root", folder / "photos", "--out", folder / "run", *worker, *rules
    )
    assert "16 photos of 4 subjects: alice, bob, carl, dana" in printed
    shutil.copytree(folder / "run", folder / "as-built")
    return folder


@pytest.fixture
def lab(built, tmp_path):
    """The run and its photos, put back as they were afterwards. Files that do not move need no measuring."""
    paths = {path: path.stat().st_ino for path in (built / "photos").rglob("*")}
    backup = shutil.copytree(built / "photos", tmp_path / "backup")
    yield built
    if {path: path.lstat().st_ino for path in (built / "photos").rglob("*")} != paths:
        shutil.rmtree(built / "photos", ignore_errors=True)
        shutil.copytree(backup, built / "photos")
    shutil.rmtree(built / "run")
    shutil.copytree(built / "as-built", built / "run")


def exclude(run, text, *options, status=0):
    (run.parent / "requests.txt").write_text(text)
    return curate("build", "--out", run, "--exclude", run.parent / "requests.txt", *options, status=status)


def subjects_with_crops(run):
    rows = ds.dataset(list(map(str, run.glob("shards/*.parquet")))).to_table(["folder", "crop"]).to_pandas()
    return set(rows.dropna().folder)


@pytest.mark.parametrize("how", [["--filter-only"], ONE_WORKER])
def test_an_exclusion_changes_no_rule_and_no_split(lab, how):
    exclude(lab / "run", "bob", *how)
    before, after = info_of(lab / "as-built"), info_of(lab / "run")
    assert (after["rules"], after["search_sizes"]) == (before["rules"], [192])
    assert images_of(lab / "run").split.tolist() == images_of(lab / "as-built").split.tolist()
    assert set(images_of(lab / "run").split) == {"train", "test"}


def test_options_change_rules_aloud(lab):
    printed = curate("build", "--out", lab / "run", "--filter-only", "--min-size", 30)
    assert [line for line in printed.splitlines() if "changes from" in line] == ["--min-size changes from 20 to 30"]
    assert info_of(lab / "run")["rules"]["seed"] == 5
    printed = curate("build", "--out", lab / "run", "--filter-only", "--reset-rules", "--test-share", 0)
    assert "--seed changes from 5 to 0" in printed
    assert "subjects move to the train split" in printed


@pytest.mark.parametrize("exclusion", ["", "bob"])
def test_a_limit_does_not_shrink_a_finished_run(lab, exclusion):
    assert "--limit 14 would drop 2 of the photos" in exclude(lab / "run", exclusion, "--limit", 14, status=2)
    assert files_of(lab / "run") == files_of(lab / "as-built")


def test_an_exclusion_erases_an_unfinished_runs_other_shards_and_keeps_them(lab, worker):
    (shard,) = (lab / "run").glob("shards/*.parquet")
    for name in ("images.parquet", "ears.parquet"):
        (lab / "run" / name).unlink()
    exclude(lab / "run", "dana", "--limit", 2, *worker)
    assert shard.exists()
    assert subjects_with_crops(lab / "run") == {"alice", "bob", "carl"}


def test_vanished_photos_stop_the_build_until_they_are_accepted(lab, worker):
    for subject in ("alice", "bob"):
        shutil.rmtree(lab / "photos/set" / subject)
    message = curate("build", "--out", lab / "run", status=2)
    assert "8 of the 16 photos" in message
    assert "--accept-missing" in message
    assert files_of(lab / "run") == files_of(lab / "as-built")
    save(variant(99), lab / "photos/set/carl/new.jpg")
    assert "1 photo came and 8 went" in curate("build", "--out", lab / "run", "--accept-missing", *worker)
    assert len(images_of(lab / "run")) == 9


def test_a_link_that_has_lost_its_folder_stops_the_build(lab):
    shutil.rmtree(lab / "photos/set/bob")
    (lab / "photos/set/bob").symlink_to(lab / "unplugged")
    assert "4 of the 16 photos" in curate("build", "--out", lab / "run", status=2)


def test_other_photos_under_the_same_names_are_not_taken_for_moved_ones(lab, tmp_path):
    for number in range(16):
        save(variant(50 + number), tmp_path / f"other/set/{SUBJECTS[number // 4]}/{number % 4}.jpg", quality=60)
    shutil.rmtree(lab / "photos")
    assert "--accept-missing" in curate("build", "--root", tmp_path / "other", "--out", lab / "run", status=2)


def test_a_source_that_moves_a_subject_to_another_split_is_refused(run, people, tmp_path):
    moved = shutil.copytree(people, tmp_path / "moved")
    (run / "run.json").write_text(json.dumps(info_of(run) | {"root": str(moved)}))
    (moved / "test/n000003").rename(moved / "train/n000003")
    assert "such as n000003 into train" in curate("build", "--out", run, status=2)


def test_outputs_and_strays_in_the_source_change_nothing(lab, worker):
    run = shutil.copytree(lab / "run", lab / "photos/runs/mine")
    exclude(run, "bob", "--filter-only")
    for out in ("photos/crops", "photos/set/crops"):
        curate("export", run, "--format", "imagefolder", "--out", lab / out)
    save(variant(0), lab / "photos/teaser.jpg")
    before = shutil.copytree(run, lab / "photos/.before")
    assert "0 photos came and 0 went" in curate("build", "--out", run, *worker)
    assert_same_ears(run, before)
    save(variant(0), lab / "photos/erik/0.jpg")
    assert "erik lies outside" in curate("build", "--out", run, status=2)


REFUSING = """
import os, pathlib
plain = pathlib.Path.read_bytes
def refusing(path):
    if path.parent.name == "erik":
        raise PermissionError("the token has expired")
    return plain(path)
pathlib.Path.read_bytes = refusing
"""


def test_photos_that_were_refused_are_tried_again(lab, tmp_path, worker):
    save(variant(99), lab / "photos/set/erik/0.jpg")
    (tmp_path / "sitecustomize.py").write_text(REFUSING)
    with started("curate.build", "--out", lab / "run", *ONE_WORKER, env={"PYTHONPATH": str(tmp_path)}) as build:
        assert "the next build tries them again" in build.communicate(timeout=180)[0]
    assert images_of(lab / "run").status.value_counts().to_dict() == {"ok": 16, "unreadable": 1}
    curate("build", "--out", lab / "run", *worker)
    assert set(images_of(lab / "run").status) == {"ok"}
    assert info_of(lab / "run")["last_build"]["photos_measured"] == 1


def test_a_run_keeps_its_own_model_and_notices_a_new_graph(lab, tmp_path, worker):
    side = shutil.copytree(CLONE / "models/side", tmp_path / "side")
    curate("build", "--out", lab / "run", "--side", side, *worker)
    assert info_of(lab / "run")["last_build"]["photos_measured"] == 0
    with (side / "crop.onnx").open("ab") as graph:
        graph.write(b"\x32\x01x")  # the model's doc_string
    curate("build", "--out", lab / "run", *worker)
    assert info_of(lab / "run")["last_build"]["photos_measured"] == 16


def test_a_request_that_half_fits_changes_nothing(lab):
    for how in (["--filter-only"], ONE_WORKER):
        assert "did you mean carl?" in exclude(lab / "run", "dana\nalice, karl", *how, status=2)
    assert files_of(lab / "run") == files_of(lab / "as-built")
    assert "'Alise' (did you mean alice?)" in exclude(lab / "run", "Alise", "--filter-only")


def test_comments_and_spelling_can_be_edited_without_the_photos(lab, tmp_path):
    exclude(lab / "run", "# Monday\nalice, carl # asked\nnobody", "--filter-only")
    assert subjects_with_crops(lab / "run") == {"bob", "dana"}
    (lab / "run/exclude.txt").write_bytes("Carl\r\nalice\r\n".encode("utf-16"))
    curate("export", lab / "run", "--format", "imagefolder", "--out", tmp_path / "crops")
    assert {path.name for path in tmp_path.glob("crops/*/*/")} == {"bob", "dana"}
    exclude(lab / "run", "bob", "--filter-only")
    assert subjects_with_crops(lab / "run") == {"dana"}


@pytest.mark.parametrize(
    "text",
    [
        "Removals\nReason;Subject;Photo\nasked;alice;\nblurred;bob;1.jpg\n",
        "alice\nsubject,filename\nbob,1.jpg",
        "subject,path\nalice,\nbob,set/bob/1.jpg",
        "subject,shot,note\nalice,,asked\nbob,1,",
    ],
)
def test_a_table_of_requests(lab, text):
    exclude(lab / "run", text, "--filter-only")
    assert images_of(lab / "run").query("excluded").groupby("folder").size().to_dict() == {"alice": 4, "bob": 1}


def test_what_was_excluded_stays_out_under_other_names_whatever_else_is_lifted(lab, worker):
    exclude(lab / "run", "alice,1\nbob/0.jpg\ncarl, dana # asked", "--filter-only")
    (lab / "photos/set/alice/1.jpg").rename(lab / "photos/set/alice/renamed.jpg")
    (lab / "photos/set/carl").rename(lab / "photos/set/Carl Smith")
    (lab / "run/exclude.txt").write_text("alice,1\ncarl, dana")
    curate("build", "--out", lab / "run", *worker)
    excluded = images_of(lab / "run").query("excluded")
    assert excluded.groupby("folder").size().to_dict() == {"Carl Smith": 4, "alice": 1, "dana": 4}
    assert "renamed.jpg" in set(excluded.file_img)


def test_photos_that_go_out_of_reach_during_a_build_stay_in_the_run(lab, monkeypatch, worker):
    listing = Location.listing

    def expiring(self, folder="", stamps=True):
        if stamps and folder.endswith(("carl", "dana")):  # the first look at the source takes no stamps
            raise PermissionError
        return listing(self, folder, stamps)

    monkeypatch.setattr(Location, "listing", expiring)
    assert "8 photos went out of reach" in curate("build", "--out", lab / "run", *worker, status=2)
    assert subjects_with_crops(lab / "run") == set(SUBJECTS)
    assert len(images_of(lab / "run")) == 16


def test_a_new_wrapper_is_not_taken_for_a_person(lab, worker):
    (lab / "photos/set").rename(lab / "photos/inner")
    (lab / "photos/set").mkdir()
    (lab / "photos/inner").rename(lab / "photos/set/inner")
    curate("build", "--out", lab / "run", *worker)
    assert_same_ears(lab / "run", lab / "as-built")


def test_a_picture_in_two_splits_is_dropped_until_a_reviewer_keeps_one(tmp_path, worker):
    for name, number in {"train/a/0": 0, "train/a/both": 1, "test/b/both": 1, "test/b/2": 2}.items():
        save(variant(number), tmp_path / f"photos/{name}.png")
    run = tmp_path / "run"
    curate("build", "--source", "folder", "--root", tmp_path / "photos", "--out", run, *worker)
    copies = ears_of(run).query("file_img == 'both.png' and side == 'left'").set_index("split")
    assert copies.reason.tolist() == ["conflict", "conflict"]

    def kept_after(split, **said):
        pd.DataFrame([{"ear_id": copies.ear_id[split]} | said]).to_csv(tmp_path / "said.csv", index=False)
        curate("review", run, "--import-csv", tmp_path / "said.csv")
        return ears_of(run).query("kept and file_img == 'both.png'").split.tolist()

    assert kept_after("train", side="right") == []
    assert kept_after("train", decision="keep") == ["train"]
    assert kept_after("test", decision="keep") == ["test"]

    as_before = info_of(run)  # 0.1.0 kept such ears
    del as_before["funnel"]["dropped"]["conflict"]
    (run / "run.json").write_text(json.dumps(as_before))
    curate("export", run, "--out", tmp_path / "release")
    assert info_of(run)["funnel"]["dropped"]["conflict"] > 0


def test_one_value_serves_for_a_list_in_a_recipe(lab):
    (lab / "requests.txt").write_text("bob")
    recipe = f'# Zoë\'s\nSearch-Size = 1.92E+02\nexclude = "{lab}/requests.txt"\nfilter-only = true\n'
    for encoding in ("utf-16", "cp1252"):
        (lab / "recipe.toml").write_bytes(recipe.replace("\n", "\r\n").encode(encoding))
        curate("build", "--config", lab / "recipe.toml", "--out", lab / "run")
        assert subjects_with_crops(lab / "run") == {"alice", "carl", "dana"}

"""What 0.1.0 stored opens whole, without the photos."""

import json
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curate import EarModel, open_run
from curate.runs import schema
from tests.kit import CLONE, assert_same_ears, curate, ears_of, face, files_of, images_of, info_of, save, variant

STORED = CLONE / "tests/format_1"


@pytest.fixture
def old_run(tmp_path):
    return shutil.copytree(STORED / "run", tmp_path / "run")


@pytest.fixture
def old_photos(tmp_path):
    for index, subject in enumerate(["007", "Ann Lee", "José", "bob", "carl"]):
        for number in range(3):
            save(variant(3 * index + number), tmp_path / f"photos/{subject}/{number}.jpg", quality=92)
    return tmp_path / "photos"


def test_the_run_exports_its_release_and_is_left_as_it_was(old_run, tmp_path):
    curate("export", old_run, "--out", tmp_path / "release")
    for name in ("automatic/train.csv", "automatic/test.csv", "final/train.csv", "final/test.csv"):
        stored = pd.read_csv(STORED / "release" / name)
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "release" / name)[stored.columns], stored)
    assert "Wrote 20 ears" in curate("export", old_run, "--format", "imagefolder", "--out", tmp_path / "crops")
    (old_run / "released.parquet").unlink()
    shutil.rmtree(old_run / "exported")
    assert files_of(old_run) | {".lock": b""} == files_of(STORED / "run") | {".lock": b""}


def test_its_release_can_be_the_earlier_one_and_be_verified(old_run, old_photos, tmp_path, worker):
    assert "version 2. No ear differs" in curate(
        "export", old_run, "--since", STORED / "release", "--out", tmp_path / "2"
    )
    curate("build", "--out", old_run, "--filter-only", *worker, "--seed", 5)
    assert "No ear differs" in curate("export", old_run, "--since", STORED / "release", "--out", tmp_path / "3")
    verify = ("verify", "shipped-small", "--dataset", STORED / "release", "--root", old_photos, "--out", tmp_path / "v")
    assert "two subjects at least; it has 1" in curate(*verify, status=2)


def test_it_opens_with_the_later_columns_empty(old_run):
    ears = open_run(old_run).ears()
    assert list(ears) == schema.EARS.names
    assert ears.quality.isna().all()
    assert not ears.identity_doubtful.any()


def test_it_gains_quality_from_its_crops_and_keeps_its_rules_decisions_and_exclusions(
    old_run, old_photos, tmp_path, worker
):
    assert "--identity" in curate("build", "--out", old_run, "--filter-only", *worker)
    assert_same_ears(old_run, STORED / "run")
    assert info_of(old_run)["rules"].items() >= info_of(STORED / "run")["rules"].items()
    assert info_of(old_run)["format_version"] == 3
    assert (old_run / "decisions.csv").read_bytes() == (STORED / "run/decisions.csv").read_bytes()

    listed = [item for path in STORED.glob("release/automatic/*.csv") for item in ("--annotations", path)]
    curate("build", "--source", "folder", "--root", old_photos, "--out", tmp_path / "new", *worker, *listed)
    gained, fresh = (ears_of(run).set_index("ear_id") for run in (old_run, tmp_path / "new"))
    assert gained.quality.isna().equals(gained.reason == "excluded")
    assert gained.quality[fresh.index].to_dict() == pytest.approx(fresh.quality.to_dict(), abs=0.002)


def test_its_decisions_and_exclusions_follow_to_the_boxes_of_todays_detector(old_run, old_photos, worker):
    def decided(run):
        ears = ears_of(run).query("reviewed").fillna({"reason": ""})
        return sorted(ears[["folder", "file_img", "side", "kept", "reason"]].to_numpy().tolist())

    curate("build", "--root", old_photos, "--out", old_run, *worker)
    assert info_of(old_run)["weights"]["detector"] != info_of(STORED / "run")["weights"]["detector"]
    assert decided(old_run) == decided(STORED / "run") != []
    assert images_of(old_run).excluded.sum() == 4
    assert ears_of(old_run).query("kept")[["quality", "head_lead"]].notna().all(axis=None)


def test_a_shard_with_other_columns_is_read_and_kept(old_run, tmp_path):
    (shard,) = old_run.glob("shards/*.parquet")
    table = pq.read_table(shard)
    pq.write_table(table.drop_columns("thumbnail").append_column("later", pa.nulls(len(table))), shard)
    assert "Wrote 20 ears" in curate("export", old_run, "--format", "imagefolder", "--out", tmp_path / "crops")
    assert shard.exists()


def test_the_release_rebuilds(old_photos, tmp_path, worker):
    listed = [item for path in STORED.glob("release/automatic/*.csv") for item in ("--annotations", path)]
    curate("build", "--source", "folder", "--root", old_photos, "--out", tmp_path / "new", *worker, *listed)
    columns = ["ear_id", "split", "folder", "file_img", "side", "x", "y", "x2", "y2", "angle"]
    rebuilt, original = (ears_of(run).query("kept")[columns] for run in (tmp_path / "new", STORED / "run"))
    assert rebuilt.to_numpy().tolist() == original.to_numpy().tolist()


def test_the_recogniser_embeds_as_it_did_and_knows_its_training_people(old_run, tmp_path):
    embedding = EarModel(STORED / "recogniser").embed([face()[130:220, 255:310]])[0]
    assert embedding == pytest.approx(json.loads((STORED / "embedding.json").read_text()), abs=2e-4)
    curate("export", old_run, "--format", "imagefolder", "--out", tmp_path / "crops")
    verify = ("verify", STORED / "recogniser", "--dataset", f"x={tmp_path}/crops/train", "--out", tmp_path / "results")
    assert "share 15 images; 1 subject" in curate(*verify, "--no-report")
    assert "start fresh: none" in curate("train", old_run, "--init", STORED / "recogniser", "--out", tmp_path / "next")

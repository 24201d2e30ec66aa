import hashlib
import shutil

import numpy as np
import pandas as pd
import pytest
import webdataset

from curate.releases.reading_lists import read_lists
from tests.kit import SUBJECTS, curate, ears_of, files_of, save, spreadsheet_forms, started, variant

PAPER = "folder,file_img,num_object,score,y,x,y2,x2,height,width,ratio,mask_per,ear_nonear"
PAPERS_MINIMUMS = ("--min-train-ears", 250, "--min-test-ears", 150)
SMALL = ("--min-train-ears", 5, "--train-subjects", 4, "--min-test-ears", 5, "--test-subjects", 2, "--test-ears", 5)


@pytest.fixture(scope="module")
def release(finished, tmp_path_factory):
    out = tmp_path_factory.mktemp("release") / "csv"
    run = shutil.copytree(finished, out.with_name("run"))
    curate("build", "--out", run, "--filter-only", *PAPERS_MINIMUMS)
    assert "No final release: no train subject has 250" in curate("export", run, "--out", out)
    return out


def test_the_release(release, finished):
    files = files_of(release)
    assert set(files) == {
        "automatic/train.csv",
        "automatic/test.csv",
        *(f"protocol/{name}.csv" for name in ("folds", "gallery", "probes", "pairs_same_side", "pairs_opposite_side")),
        *(f"figures/{name}.pdf" for name in ("ears_per_subject", "height", "ratio", "quality")),
        "statistics.csv",
        "statistics_by_attribute.csv",
        "release.json",
        "fingerprints.parquet",
        "croissant/automatic_train.csv",
        "CITATION.cff",
        "croissant.json",
        "README.md",
        "SHA256SUMS",
        ".curate-export",
    }
    assert files["automatic/train.csv"].startswith(PAPER.encode() + b",")
    assert b'\n"\'=1+1",' in files["automatic/train.csv"]
    assert b"Secret_Name" not in b"".join(files.values())
    assert str(finished.parent).encode() not in b"".join(files.values())
    for line in files["SHA256SUMS"].decode().splitlines():
        assert hashlib.sha256(files[line[66:]]).hexdigest() == line[:64]
    kept = ears_of(finished).query("kept and split == 'train'")
    row = pd.read_csv(release / "statistics.csv").set_index("split").loc["train"]
    assert (row.subjects, row.ears, row.mean_height) == (6, len(kept), round(kept.height.mean(), 1))


def test_a_repeat_is_identical_and_a_final_release_is_never_lost(run, release, tmp_path):
    out = tmp_path / "csv"
    curate("build", "--out", run, "--filter-only", *SMALL)
    curate("export", run, "--out", out)
    assert pd.read_csv(out / "final/test.csv").folder.value_counts().to_dict() == {"n000003": 5, "n000004": 5}
    assert pd.read_csv(out / "final/train.csv", keep_default_na=False).folder.nunique() == 4
    curate("build", "--out", run, "--filter-only", "--reset-rules", *PAPERS_MINIMUMS)
    before = files_of(out)
    for form in ("csv", "imagefolder"):
        assert "holds a final release" in curate("export", run, "--format", form, "--out", out, status=2)
    assert files_of(out) == before
    out = tmp_path / "other"
    (run / "released.parquet").unlink()
    for _ in range(2):
        curate("export", run, "--out", out)
    assert files_of(out) == files_of(release)
    (out / "automatic/test.csv").write_text("my edits")
    assert "choose another --out" in curate("export", run, "--out", out, status=2)


def test_a_rebuild_gives_the_same_crops(release, finished, people, tmp_path, worker):
    listed = [item for split in SUBJECTS for item in ("--annotations", release / f"automatic/{split}.csv")]
    curate("build", "--root", people, "--out", tmp_path / "run", *listed, *worker)
    for option in ("--aligned", "--no-aligned"):
        for name, run in (("one", finished), ("other", tmp_path / "run")):
            curate(
                "export", run, "--format", "imagefolder", option, "--classes", "subject-side", "--out", tmp_path / name
            )
        assert files_of(tmp_path / "one") == files_of(tmp_path / "other")
        assert any((tmp_path / "other/train/=1+1_left").iterdir())


def test_the_original_form_and_photos_that_are_not_as_released(release, people, tmp_path, worker):
    table = pd.read_csv(release / "automatic/test.csv")
    original = table.iloc[:, :13].assign(
        file_img=table.file_img.str.removesuffix(".jpg"), mask_per=table.mask_per * 100
    )
    original.to_csv(
        tmp_path / "test.csv", index=False, header=PAPER.replace("x2", "x").replace("mask_", "mask ").split(",")
    )
    root = shutil.copytree(people / "test", tmp_path / "photos")
    build = ("build", "--root", root, "--out", tmp_path / "run", *worker)
    curate(*build, "--annotations", tmp_path / "test.csv")
    ears = ears_of(tmp_path / "run")
    assert (
        ears[["split", "x", "x2", "side"]].to_numpy().tolist()
        == table[["split", "x", "x2", "side"]].to_numpy().tolist()
    )
    assert np.allclose(ears.mask_per, table.mask_per)
    save(variant(0)[:-10], root / "n000003/0000_01.jpg")
    assert "1 other_size" in curate(*build, "--annotations", release / "automatic/test.csv", status=1)


def test_a_release_saved_by_a_spreadsheet_reads_the_same(release, tmp_path):
    path = release / "automatic/train.csv"
    for saved in spreadsheet_forms(pd.read_csv(path, dtype={"folder": str}, keep_default_na=False)).values():
        (tmp_path / "saved.csv").write_bytes(saved)
        pd.testing.assert_frame_equal(read_lists([tmp_path / "saved.csv"]), read_lists([path]))


def test_webdataset_reads_its_shards(finished, tmp_path):
    curate("export", finished, "--format", "webdataset", "--out", tmp_path / "out")
    samples = webdataset.WebDataset(str(tmp_path / "out/test-000000.tar"), shardshuffle=False).decode("rgb8")
    kept = ears_of(finished).query("kept and split == 'test'")
    assert {(sample["json"]["ear_id"], sample["png"].shape[0], sample["cls"]) for sample in samples} == set(
        zip(kept.ear_id, kept.height, (kept.folder == "n000004").astype(int), strict=True)
    )


def test_what_a_killed_export_leaves_is_in_sight_and_goes_with_the_next(finished, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os, shutil\nshutil.move = lambda *paths: os._exit(9)")
    export = (finished, "--format", "imagefolder", "--out", tmp_path / "exports/crops")
    with started("curate.export", *export, env={"PYTHONPATH": str(tmp_path)}) as killed:
        assert killed.wait(120) == 9
    assert any(tmp_path.glob("exports/crops.unfinished-export/**/*.png"))
    curate("export", finished, "--format", "coco", "--out", tmp_path / "exports/coco")
    assert not any(tmp_path.glob("exports/**/*.png"))

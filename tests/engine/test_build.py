import json
import os
import shutil

import cv2
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from curate.curation.columns import BOX
from curate.curation.geometry import overlaps
from curate.runs import schema
from tests.kit import (
    CLONE,
    PHOTOS,
    SUBJECTS,
    assert_same_ears,
    curate,
    ears_of,
    face,
    files_of,
    images_of,
    info_of,
    save,
    variant,
    with_gpu,
)


def test_the_demo_keeps_ears_and_nothing_else(tmp_path):
    printed = curate("build", "--source", "demo", "--out", tmp_path / "run")
    kept = ears_of(tmp_path / "run").query("kept")
    heads = {"astronaut": (150, 60, 310, 190), "camera": (160, 90, 270, 190), "grace_hopper": (150, 140, 380, 290)}
    assert len(kept) >= 2
    for ear in kept.itertuples():
        assert overlaps(np.array([ear.x, ear.y, ear.x2, ear.y2]), np.array(heads[ear.folder]), "smaller") == 1
    assert "curate review" in printed
    assert "--min-train-ears" in printed


def test_the_tables_hold_what_the_format_promises(finished):
    images, ears = images_of(finished), ears_of(finished)
    assert pq.read_schema(finished / "ears.parquet").names == schema.EARS.names
    assert len(images) == PHOTOS
    assert images.groupby("split").folder.unique().map(sorted).to_dict() == SUBJECTS
    assert images.detections.sum() == len(ears) == ears.ear_id.nunique()
    assert (ears.kept == ears.reason.isna()).all()
    assert (images.file_img[ears.photo].to_numpy() == ears.file_img).all()
    ear = ears.iloc[0]
    whole = coco_mask.decode(ear["mask"])
    assert whole.shape == (360, 360)
    assert whole.sum() == whole[ear.y : ear.y2, ear.x : ear.x2].sum() == round(ear.mask_per * ear.height * ear.width)
    kept = ears[ears.kept]
    assert len(kept) >= PHOTOS
    assert ((kept.x > 180) == (kept.side == "left")).all()
    assert "Secret_Name" not in repr(files_of(finished))


def test_the_report_is_self_contained(finished):
    page = (finished / "report.html").read_text()
    assert "Yield by gender" in page
    assert page.count("data:image/jpeg") >= 60
    assert "http://" not in page
    assert "https://" not in page


def test_odd_files_give_the_same_ear_or_a_status(tmp_path):
    root, image, exif = tmp_path / "photos", Image.fromarray(face()), Image.Exif()
    exif[274] = 6
    grey = np.asarray(image.convert("L"))
    good = {
        "clean.png": image,
        "upper.JPEG": image,
        "a.bmp": image,
        "a.WebP": image,
        "a.tiff": image,
        "alpha.png": image.convert("RGBA"),
        "palette.png": image.quantize(),
        "cmyk.jpg": image.convert("CMYK"),
        "grey.png": Image.fromarray(grey),
        "deep.png": Image.fromarray(grey.astype(np.uint16) * 257),
        "turned.jpg": image.transpose(Image.Transpose.ROTATE_90),
        "huge.jpg": image.resize((3600, 3600)),
        "tiny.png": image.resize((120, 120)),
    }
    for name, picture in good.items():
        (root / name).mkdir(parents=True)
        picture.save(root / name / name, quality=95, **({"exif": exif} if name == "turned.jpg" else {}))
    (root / "bad").mkdir()
    jpeg = (root / "upper.JPEG/upper.JPEG").read_bytes()
    for name, content in {
        "misnamed.png": jpeg,
        "empty.jpg": b"",
        "cut.jpg": jpeg[:5000],
        "notes.jpg": b"hello",
        ".DS_Store": b"x",
    }.items():
        (root / "bad" / name).write_bytes(content)
    Image.new("1", (9000, 8000)).save(root / "bad/bomb.png")
    Image.new("RGB", (3000, 1)).save(root / "bad/line.png")
    (root / "bad/gone.jpg").symlink_to("nowhere")
    save(face(), root / '<img src=x onerror="1">' / "a.png")
    curate("build", "--source", "folder", "--root", root, "--out", tmp_path / "run")

    images, ears = images_of(tmp_path / "run"), ears_of(tmp_path / "run")
    assert images[images.folder == "bad"].set_index("file_img").status.to_dict() == {
        "misnamed.png": "ok",
        "line.png": "ok",
        "empty.jpg": "empty",
        "cut.jpg": "truncated",
        "notes.jpg": "not_an_image",
        "bomb.png": "too_large",
        "gone.jpg": "unreadable",
    }
    clean = ears[ears.file_img == "clean.png"].iloc[0]
    for name in (*good, "misnamed.png"):
        found = ears[(ears.file_img == name) & (ears.side == clean.side)]
        scale = {"huge.jpg": 10, "tiny.png": 1 / 3}.get(name, 1)
        assert overlaps(found[BOX].to_numpy() / scale, clean[BOX].to_numpy(float)).max() > 0.7, name
    assert "<img src=x" not in (tmp_path / "run/report.html").read_text()


def test_a_small_head_in_twelve_megapixels(tmp_path, worker):
    photo = np.full((4000, 3000, 3), 90, np.uint8)
    photo[1300:2380, 960:2040] = cv2.resize(face(), (1080, 1080))
    save(photo, tmp_path / "photos/n000001/big.jpg")
    curate("build", "--root", tmp_path / "photos", "--out", tmp_path / "run", *worker)
    kept = ears_of(tmp_path / "run").query("kept")
    assert sorted(kept.side) == ["left", "right"]
    assert (kept.height > 120).all()


def test_a_run_without_ears_has_typed_empty_tables_and_exports(tmp_path, worker):
    save(np.zeros((50, 50, 3), np.uint8), tmp_path / "photos/a/black.png")
    curate("build", "--source", "folder", "--root", tmp_path / "photos", "--out", tmp_path / "run", *worker)
    assert pq.read_schema(tmp_path / "run/ears.parquet").field("side").type == "string"
    assert ears_of(tmp_path / "run").empty
    assert "Wrote 0 ears" in curate("export", tmp_path / "run", "--out", tmp_path / "release")


@pytest.mark.parametrize("quick", [[], ["--filter-only"]])
def test_a_new_threshold_runs_no_network(run, people, finished, quick):
    before = {path: path.stat().st_mtime_ns for path in run.glob("shards/*.parquet")}
    curate("build", "--root", people, "--out", run, "--min-size", 1000, *quick)
    assert {path: path.stat().st_mtime_ns for path in run.glob("shards/*.parquet")} == before
    assert not ears_of(run).kept.any()
    curate("build", "--root", people, "--out", run, "--reset-rules", *quick)
    assert_same_ears(run, finished)


def test_changed_photos_and_weights_are_redone(tmp_path, worker):
    paths = [save(variant(number), tmp_path / f"photos/a/{number}.bmp") for number in range(3)]
    build = ("build", "--source", "folder", "--root", tmp_path / "photos", "--out", tmp_path / "run", *worker)
    curate(*build)
    before, status = ears_of(tmp_path / "run"), paths[0].stat()
    save(np.zeros_like(face()), paths[0])  # the same size, and now the same modification time
    os.utime(paths[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    curate(*build)
    assert ears_of(tmp_path / "run").ear_id.tolist() == before.ear_id[before.file_img != "0.bmp"].tolist()

    other = shutil.copytree(CLONE / "models/ear-classifier", tmp_path / "other")
    config = json.loads((other / "config.json").read_text()) | {"calibration": {"slope": 0, "intercept": 0}}
    (other / "config.json").write_text(json.dumps(config))
    curate(*build, "--ear-classifier", other)
    assert set(ears_of(tmp_path / "run").ear_nonear) == {0.5}
    assert len(list((tmp_path / "run/shards").glob("*.parquet"))) == 1


def test_the_best_copy_is_kept_and_copies_across_subjects_are_flagged(tmp_path, worker):
    large = cv2.resize(variant(0), (500, 500))
    for name, pixels in {
        "a/small.jpg": variant(0),
        "a/large.jpg": large,
        "a/mirror.jpg": variant(0)[:, ::-1],
        "a/own.jpg": variant(1),
        "a/both.jpg": variant(2),
        "b/both.png": variant(2),
    }.items():
        save(pixels, tmp_path / "photos" / name, quality=95)
    rules = ("--min-train-ears", 1, "--train-subjects", 1, "--test-subjects", 0, "--test-share", 0)
    curate("build", "--source", "folder", "--root", tmp_path / "photos", "--out", tmp_path / "run", *worker, *rules)
    ears, images = ears_of(tmp_path / "run"), images_of(tmp_path / "run")
    assert set(ears.file_img[ears.reason == "duplicate"]) == {"small.jpg", "mirror.jpg"}
    assert set(images.file_img[images.copy_elsewhere]) == {"both.jpg", "both.png"}
    assert set(ears.file_img[ears.selected]) == {"large.jpg", "own.jpg"}


def assert_same_measurements(one, other):
    exact, scores = ["ear_id", *BOX, "side", "kept", "reason"], ["score", "ear_nonear", "side_score"]
    pd.testing.assert_frame_equal(one[exact], other[exact])
    pd.testing.assert_frame_equal(one[scores], other[scores], atol=1e-3)


def test_a_run_begins_under_one_runtime_and_goes_on_under_another(people, finished, tmp_path):
    build = ("build", "--root", people, "--out", tmp_path / "run", "--workers", 1)
    curate(*build, "--runtime", "torch", "--limit", 40)
    assert len(images_of(tmp_path / "run")) == 40
    curate(*build)
    assert info_of(tmp_path / "run")["last_build"]["photos_measured"] == PHOTOS - 40
    assert_same_measurements(ears_of(tmp_path / "run"), ears_of(finished))


def test_a_build_leaves_the_environment_as_it_was(tmp_path, monkeypatch):
    """Dask would leave OMP_NUM_THREADS=1 behind, and hold every later training of a notebook to one core."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    before = dict(os.environ)
    curate("build", "--source", "demo", "--out", tmp_path / "run", "--workers", 1)
    assert dict(os.environ) == before


BUILD = "import sys, curate.build; sys.exit(sys.modules['curate.build'].main(sys.argv[1:]))"


@pytest.mark.gpu
def test_a_gpu_gives_the_boxes_of_the_cpu(people, finished, tmp_path):
    printed = with_gpu(BUILD, "--root", people, "--out", tmp_path / "run", "--device", "cuda", "--workers", 2)
    assert "using 2 workers on 1 GPU" in printed or "using 2 workers on 2 GPUs" in printed
    assert_same_measurements(ears_of(tmp_path / "run"), ears_of(finished))


@pytest.mark.gpu
def test_a_gpu_gives_the_boxes_of_the_cpu_on_real_photos(data, tmp_path):
    build = ("--root", data / "vggface2", "--limit", 1000, "--workers", 2)
    with_gpu(BUILD, *build, "--out", tmp_path / "gpu", "--device", "cuda")
    curate("build", *build, "--out", tmp_path / "cpu")
    assert_same_measurements(ears_of(tmp_path / "gpu"), ears_of(tmp_path / "cpu"))


@pytest.mark.gpu
def test_a_small_job_leaves_the_gpu_alone(people, tmp_path):
    assert "would not repay the start of a GPU" in with_gpu(BUILD, "--root", people, "--out", tmp_path / "run")


def test_bad_input_gets_one_line_and_overwrites_nothing(people, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CURATE_DATA", raising=False)
    (tmp_path / "empty").mkdir()
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/run.json").write_text("{}")
    (tmp_path / "r.toml").write_text("min-sise = 3")
    before = files_of(tmp_path)
    for arguments, message in [
        (["--source", "vggface2"], "data/vggface2 does not exist"),
        (["--root", "empty"], "no photos in empty"),
        (["--root", people, "--out", "thesis"], "is not a run"),
        (["--root", people, "--out", "."], "holds something that is not a run"),
        (["--root", people / "test", "--out", run], "is a run of"),
        (["--root", people, "--min-ear-score", 80], "min-ear-score: Input should be less than or equal to 1"),
        (["--root", people, "--side", CLONE / "models/aligner"], "'side' is needed"),
        (["--config", "r.toml"], "min-sise is not a setting"),
    ]:
        assert message in curate("build", *arguments, status=2)
    assert files_of(tmp_path) == before
    assert not (tmp_path / "runs").exists()


def test_a_studios_other_shots_of_one_person_are_not_copies(data, tmp_path):
    curate(
        "build",
        "--source",
        "folder",
        "--root",
        data / "london",
        "--out",
        tmp_path / "run",
        "--limit",
        150,
        "--search-size",
        256,
    )
    assert images_of(tmp_path / "run").copy_group.isna().all()
    assert ears_of(tmp_path / "run").kept.sum() >= 130


def test_real_vggface2_photos(data, tmp_path):
    curate("build", "--root", data / "vggface2", "--out", tmp_path / "run", "--limit", 500)
    funnel = info_of(tmp_path / "run")["funnel"]
    assert funnel["photos"] == 500
    assert funnel["kept"] >= 0.5 * funnel["photos"]
    assert set(funnel["by_gender"]) == {"f", "m"}

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask

import curate as package
from curate import EarDataset, EarModel, InputError, find_ears, open_run
from curate.curation.columns import BOX
from curate.files.pixels import read_pixels
from curate.inference.quality import load_embedder
from tests.kit import CLONE, PHOTOS, SUBJECTS, curate, ears_of, face, info_of, save, started

TINY_MODEL = CLONE / "tests/format_1/recogniser"


def test_importing_loads_no_library():
    script = "import curate, json, sys; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=CLONE).stdout)
    assert not {"numpy", "pydantic", "torch", "pandas"} & set(loaded)


def test_every_public_name_is_itself_even_beside_a_command_of_that_name():
    from curate.build import main  # noqa: F401

    assert [name for name in package.__all__ if getattr(getattr(package, name), "__name__", name) != name] == []


def test_find_ears_gives_what_a_build_gives(people, run, tmp_path):
    least = int(ears_of(run).width.median())
    curate("build", "--out", run, "--filter-only", "--min-size", least)
    curate("export", run, "--format", "imagefolder", "--aligned", "--out", tmp_path / "aligned")
    every = ears_of(run)
    built = every[every.photo.isin([*every.photo[~every.kept][:5], *range(5)])]
    assert not built.kept.all()
    for (split, subject, name), stored in built.groupby(["split", "folder", "file_img"]):
        photo = people / split / subject / name
        found = find_ears(photo, min_size=least, rejected=True)
        assert [(*ear.box, ear.side, ear.angle, ear.kept) for ear in found] == list(
            stored[[*BOX, "side", "angle", "kept"]].itertuples(index=False, name=None)
        )
        assert [ear.box for ear in find_ears(photo, min_size=least)] == [ear.box for ear in found if ear.kept]
        for ear, row in zip(found, stored.itertuples(), strict=True):
            assert np.array_equal(ear.crop, read_pixels(photo)[row.y : row.y2, row.x : row.x2])
            assert np.array_equal(ear.mask, coco_mask.decode(row.mask)[row.y : row.y2, row.x : row.x2])
            if ear.kept:
                assert np.array_equal(
                    ear.aligned, read_pixels(tmp_path / f"aligned/{split}/{subject}/{row.ear_id}.png")
                )


def test_files_images_and_arrays_are_alike(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    turned = save(np.rot90(face()), tmp_path / "turned.png", exif=exif)
    boxes = [ear.box for ear in find_ears(face())]
    assert len(boxes) == 2
    for photo in (turned, str(turned), Image.open(turned), Image.fromarray(face()).convert("RGBA")):
        assert [ear.box for ear in find_ears(photo)] == boxes
    ear = find_ears(face())[0]
    embeddings = EarModel(TINY_MODEL).embed(
        [ear, ear.crop, Image.fromarray(ear.crop), save(ear.crop, tmp_path / "e.png")]
    )
    assert np.allclose(embeddings, embeddings[0], atol=1e-5)


def test_options_are_a_builds():
    assert [ear.reason for ear in find_ears(face(), min_size=500, rejected=True)][:2] == ["size", "size"]
    assert find_ears(np.zeros((40, 40, 3), np.uint8)) == []


@pytest.mark.parametrize(
    ("photo", "options", "message"),
    [
        ("nowhere.jpg", {}, "cannot read nowhere.jpg: No such file"),
        (CLONE / "README.md", {}, "not an image"),
        (np.zeros((9, 9, 3)), {}, "uint8 RGB array"),
        (np.zeros((9, 9, 3), np.uint8), {"min_sise": 3}, "min-sise is not a setting"),
    ],
)
def test_bad_input_is_named(photo, options, message):
    with pytest.raises(InputError, match=message):
        find_ears(photo, **options)


def test_settings_take_paths_and_name_what_is_wrong(finished, tmp_path):
    assert (
        package.export(package.ExportSettings(run=finished, out=tmp_path / "out"))[0]
        == open_run(finished).funnel["kept"]
    )
    assert package.TrainSettings(inputs=finished).inputs == (str(finished),)
    with pytest.raises(InputError, match="min-size: Input should be greater"):
        package.BuildSettings(min_size=-1)
    with pytest.raises(InputError, match=r"slurm\.jobs"):
        package.BuildSettings(slurm={"jobs": 0, "options": {}})


def test_a_runs_tables_are_the_users_to_change(finished):
    ears = open_run(finished).ears("score")
    ears.loc[ears.score > 0.5, "score"] = 0
    assert ears.score.max() <= 0.5
    with pytest.raises(InputError, match="no column 'sied'"):
        open_run(finished).ears(["ear_id", "sied"])


def test_a_run_is_opened_with_its_newest_exclusions(run):
    (run / "exclude.txt").write_text("007")
    opened = open_run(run)
    assert set(opened.ears().query("reason == 'excluded'").folder) == {"007"}
    assert len(opened.photos()) == PHOTOS
    assert opened.funnel == info_of(run)["funnel"]


@pytest.mark.parametrize("aligned", [False, True])
def test_a_dataset_of_a_run_has_the_crops_of_its_export(finished, tmp_path, aligned):
    curate(
        "export", finished, "--format", "imagefolder", f"--{'' if aligned else 'no-'}aligned", "--out", tmp_path / "x"
    )
    of_run, of_export = EarDataset(finished, "test", aligned, size=None), EarDataset(tmp_path / "x", "test", size=None)
    assert of_run.classes == of_export.classes == SUBJECTS["test"]
    assert len(of_run) == len(ears_of(finished).query("kept and split == 'test'"))
    assert {(image.numpy().tobytes(), label) for image, label in of_run} == {
        (image.numpy().tobytes(), label) for image, label in of_export
    }


def test_quality_is_the_same_whether_the_side_is_right_wrong_or_unknown():
    aligned = [ear.aligned for ear in find_ears(face())]
    unknown, *told = (load_embedder()(aligned, [side] * len(aligned)) for side in (None, "left", "right"))
    for each in told:
        assert each.quality == pytest.approx(unknown.quality, abs=0.03)
        assert (each.embeddings * unknown.embeddings).sum(1) == pytest.approx(1, abs=0.01)


def test_a_dataset_batches_in_loader_processes(finished):
    ears = EarDataset(finished, aligned=True, size=(64, 32))
    images, labels = next(iter(torch.utils.data.DataLoader(ears, 8, num_workers=1, multiprocessing_context="spawn")))
    assert (images.shape, images.dtype) == ((8, 3, 64, 32), torch.float32)
    assert torch.equal(images[3], ears[3][0])
    assert [ears.classes[label] for label in labels] == ears.table.subject[:8].tolist()


def test_a_dataset_follows_shards_that_are_written_again(run, tmp_path):
    ears = EarDataset(run, "all", size=None)
    before = [ears[index][0] for index in range(len(ears))]
    (tmp_path / "gone.txt").write_text("007")
    curate("build", "--out", run, "--filter-only", "--exclude", tmp_path / "gone.txt")
    for index, subject in enumerate(ears.table.subject):
        if subject == "007":
            with pytest.raises(InputError, match="has been erased"):
                ears[index]
        else:
            assert torch.equal(ears[index][0], before[index])


def test_a_dataset_of_a_benchmark_names_the_missing_files_that_it_leaves_out(data, caplog):
    awe = EarDataset(f"awe={data}/awe", aligned=True)
    assert awe.missing == [f"{data}/awe/034/05.png"]
    assert "left out: 1 missing file" in caplog.text
    assert (len(awe), len(awe.classes), awe[998][0].shape, awe[998][1]) == (999, 100, (3, 224, 128), 99)


PAGES = [CLONE / "README.md", *CLONE.glob("docs/*.md"), *CLONE.glob("annotations/*.md"), *CLONE.glob("models/**/*.md")]
EXAMPLES = {page: re.findall(r"(?s)```python\n(.*?)```", page.read_text()) for page in PAGES}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLES[page]], ids=lambda page: page.parent.name + page.stem
)
def test_the_python_examples_of_the_docs_run(page, people, finished, tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/vggface2").symlink_to(finished)
    for number, name in enumerate(["first.jpg", "second.jpg", "photos/ann/1.jpg", "photos/bo/1.jpg"]):
        save(read_pixels(people / f"train/007/000{number}_01.jpg"), tmp_path / name)
    for name, ear in zip(["a.png", "b.png"], find_ears(face()), strict=True):
        save(ear.crop, tmp_path / name)
    if "./release" in "".join(EXAMPLES[page]):
        copy = shutil.copytree(finished, tmp_path / "run")
        curate("build", "--out", copy, "--filter-only", "--min-train-ears", 2, "--min-test-ears", 2)
        curate("export", copy, "--out", tmp_path / "release")
    # One script for the page, as a reader would run its examples in order.
    (tmp_path / "examples.py").write_text("\n".join(EXAMPLES[page]))
    with started("examples", cwd=tmp_path) as script:
        printed = script.communicate(timeout=300)[0]
    assert script.returncode == 0, printed

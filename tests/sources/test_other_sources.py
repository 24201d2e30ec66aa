"""Manifests, flat folders, bare crops and attributes, through real builds."""

import numpy as np
import pandas as pd
import pytest

from curate import find_ears, open_run
from curate.curation.geometry import resize
from curate.errors import InputError
from curate.files.location import Location
from curate.files.pixels import read_pixels
from curate.sources import subject_attributes
from curate.sources.manifest import Manifest
from curate.sources.photos import Source
from tests.kit import curate, ears_of, images_of, save, spreadsheet_forms, variant

NAMES = [f"{subject}_{number}.jpg" for subject in ("007", "012") for number in (1, 2)]
LISTED = pd.DataFrame(
    {"path": [f"all/{name}" for name in NAMES], "subject": ["José", "José", "007", "007"], "gender": list("MMFF")}
)


@pytest.fixture
def flat(tmp_path):
    for number, name in enumerate(NAMES):
        save(variant(number), tmp_path / "set/all" / name)
    return tmp_path / "set"


@pytest.fixture
def build(worker):
    return lambda out, *options, **expected: curate("build", "--out", out, *worker, *options, **expected)


def places(run):
    return images_of(run)[["folder", "file_img", "status"]].to_numpy().tolist()


def test_a_manifest_gives_subjects_splits_and_gender_and_its_changes_are_followed(flat, tmp_path, build):
    listed = LISTED.assign(split=["Train", "train", "test", "test"])
    listed.loc[0, "path"] = str(flat / "all" / NAMES[0])
    listed.loc[4] = ["all/gone.jpg", "007", "", "test"]
    listed.to_csv(flat / "list.csv", index=False)
    assert "unreadable (1 .jpg)" in build(tmp_path / "run", "--root", flat / "list.csv")
    photos = images_of(tmp_path / "run")
    assert photos[["folder", "split", "gender"]].drop_duplicates().to_numpy().tolist() == [
        ["José", "train", "m"],
        ["007", "test", "f"],
    ]
    assert photos.file_img.tolist() == [*NAMES, "gone.jpg"]
    assert ears_of(tmp_path / "run").query("kept").photo.nunique() == 4

    listed.loc[1, ["subject", "gender", "split"]] = ["007", "F", "test"]
    listed.to_csv(flat / "list.csv", index=False)
    build(tmp_path / "run")
    assert images_of(tmp_path / "run").folder.tolist() == ["José", "007", "007", "007", "007"]


@pytest.mark.parametrize("form", spreadsheet_forms(LISTED))
def test_a_manifest_and_attributes_read_the_same_however_they_were_saved(flat, form):
    data = spreadsheet_forms(LISTED)[form]
    (flat / "list.csv").write_bytes(data)
    assert Source("folder", str(flat / "list.csv")).survey().photos.folder.tolist() == LISTED.subject.tolist()
    table = subject_attributes.read(spreadsheet_forms(LISTED.drop(columns="path"))[form], "it")
    assert table.to_dict() == {"gender": {"José": "m", "007": "f"}}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("all/./007_1.jpg,a,", "line 3: path 'all/./007_1.jpg' is listed twice"),
        ("all/007_2.jpg,../a,", "cannot be a folder's name"),
        ("all/007_2.jpg,a,f", "line 3: gender 'f' differs"),
    ],
)
def test_a_faulty_manifest_is_refused_with_its_line(flat, line, cause):
    (flat / "list.csv").write_text(f"path,subject,gender\nall/007_1.jpg,a,m\n{line}\n")
    with pytest.raises(InputError, match=cause):
        Manifest(Location(flat / "list.csv"))


def test_a_flat_folder_takes_a_pattern_and_attributes_and_remembers_them(flat, tmp_path, build):
    run, table = tmp_path / "run", tmp_path / "people.csv"
    (flat / "all/annotations.json").write_text("{}")
    table.write_text("ID;Sex;Ethnicity;Note\n7;Female;x;=1+1\n12;male;;\n")
    assert "finds no subject in all/012_1.jpg" in build(run, "--root", flat, "--subject-pattern", "^(007)", status=2)
    build(run, "--root", flat, "--subject-pattern", r"^(\d+)_", "--attributes", table)
    table.write_text("subject,age\n007,30\n")
    build(run, "--filter-only", "--attributes", table)
    build(run)
    assert places(run) == [[name[:3], f"all/{name}", "ok"] for name in NAMES]
    assert images_of(run).gender.tolist() == list("ffmm")
    assert open_run(run).attributes().loc["007"].to_dict() == {
        "gender": "f",
        "ethnicity": "x",
        "note": "=1+1",
        "age": "30",
    }
    assert "'=1+1" in (run / "attributes.csv").read_text()
    table.write_text("subject,age\nnobody,30\n")
    assert "but none of the photos'" in build(run, "--attributes", table, status=2)


@pytest.mark.parametrize("where", ["all/identity.txt", "identity.txt", "Anno/identity.txt"])
def test_a_flat_folder_with_labels_beside_it_is_not_taken_for_one_person(flat, where):
    (flat / where).parent.mkdir(exist_ok=True)
    (flat / where).write_text("".join(f"{name} {name[:3]}\n" for name in NAMES))
    with pytest.raises(InputError, match=f"{where} seems to label them"):
        Source("folder", str(flat)).survey()
    (flat / where).write_text("".join(f"{number:064x}  {name}\n" for number, name in enumerate(NAMES)))
    assert len(Source("folder", str(flat)).survey().photos) == 4


def test_a_folder_source_reads_vggface2s_table(people):
    survey = Source("folder", str(people)).survey()
    assert survey.tables.about_subjects(pd.Series(["n000001", "n000002"])).gender.tolist() == ["f", "m"]


def test_bare_crops_are_kept_whole_with_side_alignment_and_quality(tmp_path, build):
    found = [ear for number in range(3) for ear in find_ears(variant(number))]
    for number, ear in enumerate(found):
        save(ear.crop, tmp_path / f"crops/p{number}/{ear.side}.png")
    build(tmp_path / "run", "--source", "crops", "--root", tmp_path / "crops", "--no-duplicates")
    ears = ears_of(tmp_path / "run")
    assert ears[["x", "y", "y2", "x2"]].to_numpy().tolist() == [[0, 0, *ear.crop.shape[:2]] for ear in found]
    assert ears.side.tolist() == [ear.side for ear in found]
    assert ears.angle.tolist() == pytest.approx([ear.angle for ear in found], abs=0.1)
    assert ears.quality.tolist() == pytest.approx([ear.quality for ear in found], abs=0.01)
    assert set(ears.reason.dropna()) <= {"conflict"}


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda pixels: pixels[::-1, ::-1], (), "on their side or upside down"),
        (lambda pixels: pixels, ("--min-size", 200), "under --min-size"),
    ],
)
def test_when_most_photos_give_no_ear_the_summary_names_the_cause(tmp_path, change, options, cause, build):
    for number in range(5):
        save(change(variant(number)), tmp_path / f"photos/p{number}/1.jpg")
    (tmp_path / "photos/p0/raw.CR2").write_bytes(b"II*")
    printed = build(tmp_path / "run", "--source", "folder", "--root", tmp_path / "photos", *options)
    assert "Most photos gave no ear" in printed
    assert cause in printed
    assert "not_an_image (1 .cr2)" in printed


def test_wide_shots_from_one_camera_are_copies_only_if_their_ears_are(data, tmp_path, worker):
    for person in ("004", "005", "008"):
        frame = np.full((1080, 1920, 3), 128, np.uint8)
        frame[300:630, 800:1130] = resize(
            read_pixels(next(data.glob(f"london/{person}/*neutral*left*profile*"))), 330, 330
        )
        save(frame, tmp_path / f"photos/{person}/shot.png")
    save(frame, tmp_path / "photos/008/again.jpg", quality=95)
    curate("build", "--source", "folder", "--root", tmp_path / "photos", "--out", tmp_path / "run", *worker)
    ears = ears_of(tmp_path / "run").query("ear_nonear >= 0.8")
    assert sorted(ears.folder + ears.reason.fillna("")) == ["004", "005", "008", "008duplicate"]

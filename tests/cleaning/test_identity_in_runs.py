"""Quality and identity through real builds of real photos."""

import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from curate import EarDataset, EarModel, find_ears, open_run
from curate.curation import vectors
from curate.curation.geometry import resize
from curate.files.pixels import as_pixels
from curate.reviewing.queue import choose_queue
from curate.runs.run import Run
from tests.kit import curate, ears_of, files_of, images_of, info_of, save, spreadsheet_forms

ONE_MAN = "vggface2/train/n000587"
LONDON_PEOPLE = ["004", "005", "008", "012", "017", "018"]


def copy(paths, folder, prefix=""):
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        shutil.copy(path, folder / f"{prefix}{path.name}")


def built(root, *options):
    curate("build", "--source", "folder", "--root", root, "--out", root.parent / "run", *options)
    return root.parent / "run"


def copy_of(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


@pytest.fixture(scope="module")
def planted(data, tmp_path_factory):
    """A train subject and a test subject, each with photos of someone else."""
    root, london = tmp_path_factory.mktemp("planted") / "photos", data / "london"
    copy(sorted((data / ONE_MAN).iterdir())[:60], root / "train/ann")
    copy(sorted(london.glob("004/*.jpg")), root / "test/bo")
    copy(london.glob("008/neutral_*_profile.jpg"), root / "train/ann", "planted-")
    copy(london.glob("012/smiling_left_profile.jpg"), root / "test/bo", "planted-")
    return built(root)


@pytest.fixture(scope="module")
def twice(data, tmp_path_factory):
    """One man is 007 in the train split and =José in the test split."""
    root, photos = tmp_path_factory.mktemp("twice") / "photos", sorted((data / ONE_MAN).iterdir())
    copy(photos[100:140], root / "train/007")
    copy(photos[200:240], root / "test/=José")
    for number, person in enumerate(LONDON_PEOPLE):
        copy(data.glob(f"london/{person}/*.jpg"), root / ("train" if number % 2 else "test") / f"p{person}")
    return built(root)


def test_a_stranger_is_dropped_from_train_and_marked_in_test(planted, tmp_path):
    ears = ears_of(planted).query("ear_nonear >= 0.8")
    strangers = ears[ears.file_img.str.startswith("planted-")]
    assert strangers[strangers.split == "train"].reason.tolist() == ["identity"] * 2
    (suspect,) = strangers[strangers.split == "test"].itertuples()
    assert (suspect.kept, suspect.identity_doubtful, suspect.doubt) == (True, True, 1)
    assert set(ears.file_img[ears.reason == "identity"].str[:5]) <= {"plant", "0055_"}  # the latter show other men
    assert choose_queue(Run(planted), limit=1).rows[0] == suspect.Index

    run = copy_of(planted, tmp_path)

    def marked():
        curate("export", run, "--out", tmp_path / "release", "--replace")
        return pd.read_csv(tmp_path / "release/automatic/test.csv").query("identity_doubtful").ear_id.tolist()

    assert marked() == [suspect.ear_id]
    (tmp_path / "said.csv").write_text(f"ear_id,side\n{suspect.ear_id},right")
    curate("review", run, "--import-csv", tmp_path / "said.csv")
    assert marked() == [suspect.ear_id]
    (tmp_path / "said.csv").write_text("ear_id,decision\n" + "".join(f"{ear},keep\n" for ear in strangers.ear_id))
    curate("review", run, "--import-csv", tmp_path / "said.csv")
    assert marked() == []
    freed = ears_of(run).set_index("ear_id").loc[strangers.query("split == 'train'").ear_id]
    assert freed.kept.all()
    assert freed.failed.map(list).tolist() == [["identity"]] * 2


def test_the_rules_change_verdicts_and_no_measurement(planted, tmp_path):
    run, before = copy_of(planted, tmp_path), ears_of(planted)
    curate("build", "--out", run, "--filter-only", "--no-identity")
    assert ears_of(run).kept.equals(before.kept | (before.reason == "identity"))
    assert not ears_of(run).identity_doubtful.any()
    curate("build", "--out", run, "--filter-only", "--min-quality", 0.6)
    after = ears_of(run)
    assert 0 < (after.reason == "quality").sum() < before.kept.sum()
    assert after.failed.map(lambda rules: "quality" in rules).equals(after.quality < 0.6)
    pd.testing.assert_frame_equal(after[["quality", "identity_score"]], before[["quality", "identity_score"]])


def test_quality_is_of_the_crop_alone_and_falls_when_the_ear_is_spoiled(planted, data):
    photo = data / "london/004/neutral_left_profile.jpg"
    stored = ears_of(planted).query("kept and file_img == @photo.name").quality.item()
    assert find_ears(photo, search_size=224)[0].quality == pytest.approx(stored, abs=0.002)
    smeared = resize(resize(as_pixels(photo), 70, 70), 540, 540)
    assert find_ears(smeared, rejected=True)[0].quality < stored - 0.1
    assert find_ears(smeared, min_quality=stored - 0.1) == []


def test_the_stored_embedding_is_that_of_shipped_small(planted):
    rows = pq.read_table(list(planted.glob("shards/*.parquet")), columns=["ear_id", "embedding"]).to_pandas()
    ear = ears_of(planted).merge(rows).query("kept").iloc[0]
    crop = as_pixels(planted.parent / "photos" / ear.split / ear.folder / ear.file_img)[ear.y : ear.y2, ear.x : ear.x2]
    assert EarModel("shipped-small").embed([crop])[0] @ vectors.unit(np.frombuffer(ear.embedding, np.int8)) > 0.99


def test_exclusion_erases_embeddings_and_no_export_holds_one(twice, tmp_path):
    run = copy_of(twice, tmp_path)
    stored = pq.read_table(list(run.glob("shards/*.parquet")), columns=["folder", "embedding"]).to_pandas().dropna()
    for form in ("csv", "coco", "webdataset"):
        curate("export", run, "--format", form, "--out", tmp_path / form)
        exported = b"".join(files_of(tmp_path / form).values())
        assert b"embedding" not in exported
        assert not any(each in exported for each in stored.embedding)

    (tmp_path / "asked.txt").write_text("007")
    curate("build", "--out", run, "--filter-only", "--exclude", tmp_path / "asked.txt")
    everything = b"".join(files_of(run).values())
    assert [each in everything for each in stored.embedding] == (stored.folder != "007").tolist()
    assert ears_of(run).query("folder == '007'")[["quality", "identity_score"]].isna().all(axis=None)
    assert info_of(run)["lookalikes"] == []
    assert "007" not in (run / "same_person.csv").read_text()
    assert ears_of(run).query("folder == '=José'").kept.any()


def test_one_person_in_two_splits_stays_out_of_training_until_a_reviewer_decides(twice, tmp_path):
    run = copy_of(twice, tmp_path)
    listed = pd.read_csv(run / "same_person.csv", dtype=str)
    assert listed[["subject", "other", "other_split"]].to_numpy().tolist() == [["007", "'=José", "test"]]
    report = (run / "report.html").read_text()
    assert "Their most alike" in report
    assert "<b>Undecided:</b> the ears of 007 are dropped" in report
    assert "<b>Same:</b> the ears of =José are dropped" in report

    def held_back():
        return set(open_run(run).ears().query("reason == 'same_person'").folder)

    assert held_back() == {"007"}
    as_excel_saves_it = listed.assign(subject="7", other="=José", decision="Different", note="twins?")
    for name, saved in spreadsheet_forms(as_excel_saves_it).items():
        (run / "same_person.csv").write_bytes(saved)
        assert held_back() == set(), name
    curate("build", "--out", run)
    assert held_back() == set()
    assert pd.read_csv(run / "same_person.csv").note.tolist() == ["twins?"]

    (tmp_path / "said.csv").write_text("subject,other,decision\n=José,007,same")
    curate("review", run, "--import-csv", tmp_path / "said.csv")
    curate("build", "--out", run, "--filter-only", "--no-identity")
    assert held_back() == {"=José"}


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("007,=José,maybe", "is not same or different"),
        ("007,nobody,same", "is no subject of the run"),
        ("007,7,same", "is the line's own subject"),
        ("007,p004,same\np004,007,different", "is contradicted"),
        ("007,p004,same\np004,p008,same\n007,p008,different", "other lines make them the same"),
        ("007,p004,,different", "belongs in the column decision"),
    ],
)
def test_a_bad_decision_on_two_subjects_is_refused(twice, tmp_path, lines, cause):
    run = copy_of(twice, tmp_path)
    (tmp_path / "said.csv").write_text(f"subject,other,decision,verdict\n{lines}")
    assert cause in curate("review", run, "--import-csv", tmp_path / "said.csv", status=2)
    assert files_of(run) == files_of(twice)


def test_two_folders_of_one_person_are_one_class(twice, tmp_path):
    run = copy_of(twice, tmp_path)
    (tmp_path / "said.csv").write_text("subject,other,decision\np012,p005,same\n007,=José,different")
    curate("review", run, "--import-csv", tmp_path / "said.csv")
    curate("export", run, "--format", "imagefolder", "--out", tmp_path / "crops")
    assert sorted(path.name for path in tmp_path.glob("crops/train/*/")) == ["007", "p005", "p018"]
    assert len(EarDataset(run, split="train").classes) == 3

    curate("export", run, "--out", tmp_path / "release")
    released = pd.read_csv(tmp_path / "release/automatic/train.csv", dtype=str).query("folder != '007'")
    released.loc[released.index[0], "identity_doubtful"] = "true"
    released.to_csv(tmp_path / "train.csv", index=False)
    listed = ("--annotations", tmp_path / "train.csv", "--workers", 1)
    curate("build", "--source", "folder", "--root", twice.parent / "photos", "--out", tmp_path / "rebuilt", *listed)
    rebuilt = ears_of(tmp_path / "rebuilt")
    assert set(rebuilt.dropna(subset="same_as").folder) == {"p012"}
    assert rebuilt.query("identity_doubtful").file_img.tolist() == [released.file_img.iloc[0]]


def test_a_pair_that_a_person_adds_stays_and_drops_no_one(twice, tmp_path):
    run = copy_of(twice, tmp_path)
    with (run / "same_person.csv").open("a") as file:
        file.write("p004,p005,\n")
    for _ in range(2):
        curate("build", "--out", run, "--filter-only")
    assert "p004,p005," in (run / "same_person.csv").read_text()
    assert set(ears_of(run).query("reason == 'same_person'").folder) == {"007"}


def test_a_subject_is_found_in_a_benchmark_and_excluded(twice, data, tmp_path):
    run, out = copy_of(twice, tmp_path), tmp_path / "found"
    strangers = sorted((data / "vggface2/train").iterdir())[:12]
    for number, folder in enumerate([data / ONE_MAN, *strangers]):
        for photo in sorted(folder.iterdir())[-30:]:
            for ear in find_ears(photo, search_size=192)[:1]:
                save(ear.crop, tmp_path / f"bench/<i>{number}/{photo.stem}.png")
    assert "--exclude" in curate("overlap", run, "--dataset", f"bench={tmp_path}/bench", "--out", out)
    assert pd.read_csv(out / "matches.csv").other.tolist() == ["<i>0"] * 2
    assert "<i>" not in (out / "report.html").read_text()
    assert (out / "report.html").read_text().count("Their most alike") == 2
    assert "choose another --out" in curate("overlap", run, "--dataset", tmp_path / "bench", "--out", out, status=2)
    curate("build", "--out", run, "--filter-only", "--exclude", out / "exclude.csv")
    assert set(images_of(run).query("excluded").folder) == {"007", "=José"}


def test_a_picture_cut_differently_is_a_copy_and_the_next_shot_is_not(data, tmp_path):
    copy(data.glob("london/005/*.jpg"), tmp_path / "photos/ann")
    whole = as_pixels(data / "london/005/neutral_left_profile.jpg")
    save(resize(whole[30:450, 110:500], 336, 312), tmp_path / "photos/ann/closer.jpg", quality=80)
    save(whole[:460, :470][:, ::-1], tmp_path / "photos/ann/mirrored.jpg", quality=80)
    run = built(tmp_path / "photos", "--workers", 1)
    copies = {"closer.jpg", "mirrored.jpg", "neutral_left_profile.jpg"}
    assert set(images_of(run).dropna(subset="copy_group").file_img) == copies
    assert set(ears_of(run).query("reason == 'duplicate'").file_img) == copies - {"neutral_left_profile.jpg"}

"""A head that turns, as a video and as a folder of its frames."""

import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest

import curate as api
from curate.files.pixels import decode, read_pixels
from curate.reviewing.pictures import Pictures
from curate.runs.run import Run
from curate.sources.photos import Source
from tests.kit import curate, ears_of, files_of, images_of, listed, save, save_video, started, variant

VIEWS = ("left_profile", "left_3quarter", "front", "right_3quarter", "right_profile")


def turn(person, mood="neutral", count=101):
    """Return frames that fade from each of a London person's views to the next."""
    views = [read_pixels(person / f"{mood}_{view}.jpg") for view in VIEWS]
    frames = []
    for place in np.linspace(0, len(views) - 1, count):
        first = min(int(place), len(views) - 2)
        frames.append(cv2.addWeighted(views[first], first + 1 - place, views[first + 1], place - first, 0))
    return frames


@pytest.fixture(scope="module")
def people(data):
    return sorted(data.glob("london/*/"))[-2:]


@pytest.fixture(scope="module")
def filmed(people, worker, tmp_path_factory):
    """A run of two clips of each person, who are both in the test split."""
    home = tmp_path_factory.mktemp("filmed")
    for person in people:
        for mood in ("neutral", "smiling"):
            save_video(turn(person, mood), home / f"clips/{person.name}/{mood}.mp4")
    curate("build", "--source", "folder", "--root", home / "clips", "--out", home / "run", "--test-share", 1, *worker)
    return home


def assert_keeps_a_few_ears_and_both_profiles(ears, turn_column):
    kept = ears.query("kept")
    assert kept.groupby(turn_column).size().max() <= 30
    assert (kept.groupby([*turn_column, "side"]).yaw.max().unstack() >= 70).all(axis=None)


def test_a_clip_keeps_a_few_ears_and_both_profiles(filmed):
    ears = ears_of(filmed / "run")
    assert_keeps_a_few_ears_and_both_profiles(ears, ["folder", "session"])
    assert ears.file_img.str.fullmatch(r"(neutral|smiling)\.mp4@\d{7}ms").all()
    assert ears.session.equals(ears.file_img.str.partition("@")[0])


def test_frames_do_not_chain_into_one_copy(people, worker, tmp_path):
    for number, frame in enumerate(turn(people[0])):
        save(frame, tmp_path / f"frames/ann/{number:03d}.jpg", quality=92)
    curate("build", "--source", "folder", "--root", tmp_path / "frames", "--out", tmp_path / "run", *worker)
    assert_keeps_a_few_ears_and_both_profiles(ears_of(tmp_path / "run"), ["folder"])


def test_a_release_of_clips_rebuilds_and_pairs_no_ears_of_one_clip(filmed, worker, tmp_path):
    run = shutil.copytree(filmed / "run", tmp_path / "run")
    curate("export", run, "--out", tmp_path / "release")
    lists = ("--annotations", tmp_path / "release/automatic/test.csv")
    curate("build", "--source", "folder", "--root", filmed / "clips", "--out", tmp_path / "again", *lists, *worker)
    for name in ("run", "again"):
        curate("export", tmp_path / name, "--format", "imagefolder", "--out", tmp_path / f"{name}-crops")
    assert files_of(tmp_path / "run-crops") == files_of(tmp_path / "again-crops")

    ears = listed(tmp_path / "release")
    pairs = pd.read_csv(tmp_path / "release/protocol/pairs_same_side.csv").query("genuine == 1")
    assert len(pairs)
    assert (ears.session[pairs.ear_id_1].to_numpy() != ears.session[pairs.ear_id_2].to_numpy()).all()
    between_clips = ears.groupby(["folder", "session"]).size().groupby("folder").prod().sum()
    sets = [f"{name}={tmp_path / name}" for name in ("run", "release", "run-crops")]
    options = {"root": filmed / "clips", "out": tmp_path / "out", "report": False}
    results = api.verify(api.VerifySettings(model="shipped-small", dataset=sets, **options))
    assert results.query("protocol == 'all'").genuine.tolist() == [between_clips] * 3
    assert "yaw" in set(pd.read_csv(tmp_path / "out/groups.csv").attribute)


def test_a_frame_is_fetched_for_a_review_and_written_for_coco(filmed, tmp_path):
    run = shutil.copytree(filmed / "run", tmp_path / "run")
    curate("export", run, "--format", "coco", "--out", tmp_path / "coco")
    image = json.loads((tmp_path / "coco/test.json").read_text())["images"][-1]
    path = images_of(run).path[image["id"] - 1]
    ((_, data),) = Source("folder", str(filmed / "clips")).fetch([path])
    assert np.array_equal(decode(data), read_pixels(tmp_path / "coco" / image["file_name"]))
    assert decode(data).shape == (540, 540, 3)
    frames = images_of(run)[:3]
    pictures = Pictures(Run(run), tmp_path)
    pictures.write_photos(frames)
    assert all(pictures.photo_path(frame).exists() for frame in frames.content_hash)


def test_a_rerun_measures_nothing_and_a_clip_or_a_frame_can_be_excluded(filmed, people, worker, tmp_path):
    run, name = shutil.copytree(filmed / "run", tmp_path / "run"), people[0].name
    frame = images_of(run).query("folder == @name and session == 'smiling.mp4'").file_img.iloc[0]
    (tmp_path / "gone.txt").write_text(f"{name}/neutral.mp4\n{name}/{frame}")
    assert "0 photos came and 0 went" in curate("build", "--out", run, "--exclude", tmp_path / "gone.txt", *worker)
    assert json.loads((run / "run.json").read_text())["last_build"]["photos_measured"] == 0
    own = images_of(run).query("folder == @name")
    assert own.excluded.equals((own.session == "neutral.mp4") | (own.file_img == frame))


def test_yaw_follows_the_view_of_unseen_people_and_can_be_a_rule(data):
    found = pd.DataFrame(
        (degrees, ear.yaw, ear.reason)
        for person in sorted(data.glob("london/*/"))[-8:]
        for view, degrees in zip(VIEWS, (90, 45, 0, 45, 90), strict=True)
        for ear in api.find_ears(person / f"neutral_{view}.jpg", rejected=True, min_yaw=30)
        if ear.reason in (None, "yaw")
    ).set_axis(["degrees", "yaw", "reason"], axis=1)
    assert (found.yaw - found.degrees).abs().median() < 15
    assert (found.reason == "yaw").equals(found.yaw < 30)


def test_a_build_that_can_read_nothing_fails_and_names_packed_sets(tmp_path, worker):
    (tmp_path / "photos/ann").mkdir(parents=True)
    (tmp_path / "photos/ann/clip.mp4").write_text("not a video")
    build = ("build", "--source", "folder", *worker, "--root")
    assert "could be read (1 not_an_image)" in curate(*build, tmp_path / "photos", "--out", tmp_path / "run", status=2)
    (tmp_path / "packed").mkdir()
    (tmp_path / "packed/train.rec").write_bytes(bytes(64))
    assert "train.rec is an MXNet RecordIO set" in curate(
        *build, tmp_path / "packed", "--out", tmp_path / "b", status=2
    )


def test_a_script_needs_no_main_guard(tmp_path):
    save(variant(0), tmp_path / "photos/ann/1.jpg")
    build = "curate.build(curate.BuildSettings(source='folder', root='photos', workers=1))"
    (tmp_path / "script.py").write_text(f"import curate\nprint({build}['funnel']['kept'])")
    with started("script", cwd=tmp_path) as script:
        assert script.communicate(timeout=120)[0] == "2\n"

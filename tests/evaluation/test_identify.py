"""`identify`: a name for the subjects of a gallery, and none for strangers."""

import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import curate as api
from curate.curation.vectors import unit
from curate.evaluation.scoring import gallery
from curate.evaluation.scoring.gallery import Gallery, PhotoEars
from tests.kit import curate, save

ENROLLED = 12


def one_ear_each(embeddings):
    count = len(embeddings)
    return PhotoEars(np.arange(count), unit(embeddings), np.zeros(count, bool), np.full(count, 0.5))


def scores_of(enrolled, ears):
    return np.vstack([scores for _, scores in enrolled.scores(ears)])


@pytest.mark.parametrize(("subjects", "wanted", "supported"), [(60, 0.1, 0.1), (200, 0.02, 0.02), (9, 0.01, 0.1)])
def test_strangers_are_named_as_often_as_the_threshold_says(subjects, wanted, supported):
    rates = []
    for seed in range(40):
        rng, owners = np.random.default_rng(seed), np.arange(3 * (subjects + 200)) // 3
        embeddings = rng.normal(size=(subjects + 200, 24))[owners] + rng.normal(0.3, 0.6, (len(owners), 24))
        known, strangers = one_ear_each(embeddings[owners < subjects]), one_ear_each(embeddings[owners >= subjects])
        enrolled = Gallery.of(known, owners[owners < subjects])
        threshold = enrolled.threshold(known, owners[owners < subjects], wanted)
        rates.append((scores_of(enrolled, strangers).max(axis=1) > threshold.score).mean())
    assert threshold.false_alarms == pytest.approx(supported)
    assert (wanted / 2 if wanted == supported else 0) < np.mean(rates) < 1.15 * supported


def test_better_ears_and_those_of_the_same_side_count_for_more():
    directions = np.eye(5, dtype=np.float32)
    is_left, quality = np.array([False, False, True, False, False]), np.array([1, 0, 1, 1, 1])
    enrolled = Gallery.of(PhotoEars(np.arange(5), directions, is_left, quality), np.array([0, 0, 0, 1, 2]))
    good, poor, other_side = enrolled.templates[0, 0, :3]
    assert (poor / good, other_side / good) == pytest.approx((1 / 3, 1 / 2))

    both_ears = PhotoEars(np.zeros(2, int), directions[3:], np.array([False, True]), np.ones(2))
    _, by_right_ear, by_left_ear = scores_of(enrolled, both_ears)[0]
    assert by_right_ear - by_left_ear == pytest.approx(2 / 3 - 1 / 3)


@given(st.integers(0, 10**6), st.integers(1, 30))
def test_the_size_of_the_blocks_changes_no_score(seed, block):
    rng = np.random.default_rng(seed)
    photos = np.sort(np.append(np.arange(12), rng.integers(12, size=6)))
    ears = PhotoEars(photos, unit(rng.normal(size=(18, 8))), rng.random(18) < 0.5, rng.random(18))
    enrolled = Gallery.of(ears, np.arange(12) // 3)
    whole = scores_of(enrolled, ears)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gallery, "_SCORES_PER_BLOCK", block)
        assert scores_of(enrolled, ears) == pytest.approx(whole, abs=1e-6)


@pytest.fixture(scope="module")
def lab(data, tmp_path_factory):
    """Enrol some of London's held-out people from their neutral profiles. The probes are everyone's smiling ones."""
    home = tmp_path_factory.mktemp("lab")
    for number, person in enumerate(sorted(data.glob("london/*/"))[-20:]):
        for photo in person.glob("*_profile.jpg"):
            if "smiling" in photo.name or number < ENROLLED:
                folder = home / ("probes" if "smiling" in photo.name else "gallery") / person.name
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copy(photo, folder)
    return home


def identify(photos, known, **options):
    table = api.identify(api.IdentifySettings(photos=photos, gallery=known, model="shipped-small", **options))
    return table.assign(person=table.path.str.split("/").str[-2])


def test_the_enrolled_are_named_and_strangers_are_not_from_a_folder_or_a_run(lab, worker, tmp_path):
    found = identify(lab / "probes", lab / "gallery", false_alarms=0.1)
    is_enrolled = found.person.isin([folder.name for folder in (lab / "gallery").iterdir()])
    assert (found.subject == found.person)[is_enrolled].sum() >= 22
    assert found.subject[~is_enrolled].notna().sum() <= 3
    assert found.subject.notna().equals(found.score > found.threshold)

    curate("build", "--source", "folder", "--root", lab / "gallery", "--out", tmp_path / "run", *worker)
    from_run = identify(lab / "probes", tmp_path / "run", false_alarms=0.1)
    assert from_run.score.tolist() == pytest.approx(found.score.tolist(), abs=0.02)


def test_every_image_gets_a_row_and_a_small_gallery_says_what_it_supports(lab, tmp_path):
    person = min((lab / "gallery").iterdir()).name
    save(api.find_ears(lab / "probes" / person / "smiling_left_profile.jpg")[0].crop, tmp_path / "in/1 crop.png")
    save(np.full((300, 300, 3), 90, np.uint8), tmp_path / "in/2 wall.png")
    (tmp_path / "in/3 text.jpg").write_text("not a picture")
    command = ("identify", tmp_path / "in", "--model", "shipped-small", "--out")
    printed = curate(*command, tmp_path / "out.csv", "--gallery", lab / "gallery")
    assert "too small for a false-alarm rate of 1%, which needs 99 subjects. It supports 7.7%" in printed
    assert "3 photos: 1 named, 0 of nobody known, 2 without a usable ear.\nThis is a research tool" in printed
    table = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)
    assert table[["subject", "ears", "note"]].to_numpy().tolist() == [
        [person, "1", ""],
        ["", "0", "no usable ear"],
        ["", "0", "cannot be read: not an image"],
    ]
    one_person = ("--gallery", lab / "gallery" / person)
    assert "has 1 subject; a gallery needs 3" in curate(*command, tmp_path / "out.csv", *one_person, status=2)
    assert "is not a result of identify" in curate(*command, tmp_path / "in/2 wall.png", *one_person, status=2)

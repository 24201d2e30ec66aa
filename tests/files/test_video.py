import io
from fractions import Fraction

import numpy as np
import pytest

from curate.files import video
from curate.files.pixels import UnreadableError
from tests.kit import face, save_video


def numbered(count):
    return [np.full((32, 48, 3), 2 * number, np.uint8) for number in range(count)]


def sampled(path, per_second=5):
    with path.open("rb") as file:
        return list(video.sampled_frames(file, per_second))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".mts"])
def test_frames_are_sampled_evenly_and_found_again_by_name(suffix, tmp_path):
    path = save_video(numbered(125), tmp_path / f"clip{suffix}")
    frames = sampled(path)
    assert [frame.milliseconds for frame in frames] == list(range(0, 5000, 200))
    assert [frame.pixels.mean() for frame in frames] == pytest.approx(list(range(0, 250, 10)), abs=2.5)
    wanted = {
        video.frame_name("clip", frame.milliseconds): frame.pixels for frame in (frames[22], frames[0], frames[23])
    }
    with path.open("rb") as file:
        found = dict(video.named_frames(file, [*wanted, "clip@0000001ms", "clip@0009000ms"]))
    assert found.keys() == wanted.keys()
    assert all(np.array_equal(found[name], wanted[name]) for name in wanted)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_phones_clip_is_turned_as_a_player_turns_it(turns, mirrored, tmp_path):
    shown = face()[:200]
    stored = np.rot90(shown[:, ::-1] if mirrored else shown, -turns)
    (frame,) = sampled(save_video([stored], tmp_path / "clip.mov", rotation=90 * turns, mirrored=mirrored))
    assert np.abs(frame.pixels.astype(int) - shown).mean() < 6


def test_a_clip_whose_tags_are_not_utf_8_is_read(tmp_path):
    path = save_video(numbered(3), tmp_path / "clip.avi")
    path.write_bytes(path.read_bytes().replace(b"Lavf", "Caf\u00e9".encode("latin-1")))
    assert b"Caf\xe9" in path.read_bytes()
    assert len(sampled(path, per_second=25)) == 3


def test_a_clip_over_the_limit_is_refused_before_decoding(tmp_path):
    with pytest.raises(UnreadableError, match="too_large"):
        sampled(save_video(numbered(3), tmp_path / "clip.mp4", rate=Fraction(1, 3000)))


def test_a_playlist_is_not_followed_to_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_video(numbered(3), tmp_path / "private.mp4")
    with pytest.raises(UnreadableError, match="not_an_image"):
        list(video.sampled_frames(io.BytesIO(b"ffconcat version 1.0\nfile private.mp4\n"), 5))

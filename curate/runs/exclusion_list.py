"""A run's exclusion list as it applies to its photos, with what the run remembers of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from curate.curation.removals import Names, Removal, is_comment, understand
from curate.runs import exclusion_file
from curate.runs.run import IMAGES, Run

_MOST_SUGGESTIONS = 20


@dataclass(frozen=True)
class ExclusionList:
    """A line keeps the meaning that it first had. Otherwise `ann,1` would remove all of Ann once photo 1 had gone."""

    lines: list[str]
    understood: dict[str, list[Removal]]  # by line
    pictures: set[tuple[str, str]]  # subject and content hash of single photos, which stay out under any name
    is_shorter: bool  # than when it was last applied

    @classmethod
    def read(cls, run: Run, info: dict[str, Any], photos: pd.DataFrame, new: Sequence[str] = ()) -> "ExclusionList":
        """The run's list and `new` lines, as they apply to photos of these names. A line that half fits is refused."""
        lines = list(dict.fromkeys([*exclusion_file.read(run), *new]))
        if not lines and not info["exclusions"]:
            return cls([], {}, set(), is_shorter=False)
        names = Names(photos)
        before, pictures = _as_last_applied(run, info, names)
        meanings = {line: before.get(line) or understand(line, names) for line in lines}
        understood = {line: removals for line, removals in meanings.items() if removals}
        is_shorter = not _all_removals(before) <= _all_removals(understood)
        return cls(lines, understood, set() if is_shorter else pictures, is_shorter)

    def named(self, photos: pd.DataFrame) -> np.ndarray:
        """Which photos the list names or remembers. `photos` has `folder`, `file_img` and `content_hash`."""
        excluded = np.zeros(len(photos), bool)
        if self.understood:
            excluded[Names(photos).rows(_all_removals(self.understood))] = True
        if self.pictures:
            rows = np.flatnonzero(photos.content_hash.isin({content for _, content in self.pictures}))
            pictures = zip(photos.folder.iloc[rows], photos.content_hash.iloc[rows], strict=True)
            excluded[rows[[picture in self.pictures for picture in pictures]]] = True
        return excluded

    def excluded(self, photos: pd.DataFrame) -> np.ndarray:
        """A subject's copies of an excluded photo go with it, or one of them would take its place."""
        excluded = self.named(photos)
        copies = photos[["copy_group", "folder"]].assign(excluded=excluded)[photos.copy_group.notna()]
        excluded[copies.index] = copies.groupby(["copy_group", "folder"]).excluded.transform("any")
        return excluded

    def memory(self) -> dict[str, Any]:
        """What `run.json` keeps of the list."""
        return {"exclusions": self.lines, "understood": self.understood, "excluded_pictures": sorted(self.pictures)}

    def outcome(self, photos: pd.DataFrame) -> dict[str, Any]:
        """That, and how the list fared, for `photos` with their column `excluded`."""
        unmatched = [line for line in self.lines if line not in self.understood and not is_comment(line)]
        if not unmatched and not self.understood:
            return self.memory() | {"unmatched_exclusions": [], "nearest_names": {}}
        names = Names(photos)
        single = photos.excluded.to_numpy(copy=True)
        single[names.rows(removal for removal in _all_removals(self.understood) if not removal.photo)] = False
        return self.memory() | {
            "excluded_pictures": sorted(self.pictures | _pictures(photos[single])),
            "unmatched_exclusions": unmatched,
            "nearest_names": {line: names.nearest(line) for line in unmatched[:_MOST_SUGGESTIONS]},
        }


def _as_last_applied(
    run: Run, info: dict[str, Any], names: Names
) -> tuple[dict[str, list[Removal]], set[tuple[str, str]]]:
    if "understood" in info:
        understood = {line: [Removal(*each) for each in removals] for line, removals in info["understood"].items()}
        return understood, {(subject, content) for subject, content in info["excluded_pictures"]}
    # A run from 0.1.0 has only its lines, which may hold notes. Whatever they removed there stays removed.
    understood = {line: understand(line, names, forgiving=True) for line in info["exclusions"]}
    if not info["erased_shards"] or not run.exists(IMAGES):
        return understood, set()
    photos = run.frame(IMAGES, ["folder", "content_hash", "excluded"])
    return understood, _pictures(photos[photos.excluded.fillna(False).to_numpy(bool)])


def _all_removals(understood: dict[str, list[Removal]]) -> set[Removal]:
    return {removal for removals in understood.values() for removal in removals}


def _pictures(photos: pd.DataFrame) -> set[tuple[str, str]]:
    readable = photos.dropna(subset="content_hash")
    return set(zip(readable.folder, readable.content_hash, strict=True))

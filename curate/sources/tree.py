"""The shape of a source's folders, as far as finding its layout needs it."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import PurePosixPath

from curate.files.location import Location
from curate.files.outputs import is_output
from curate.files.pixels import SUFFIXES, is_litter
from curate.files.video import VIDEO_SUFFIXES, is_photo_or_video

# A folder of pictures that cannot be read is still somebody's.
_PICTURE_SUFFIXES = {*SUFFIXES, *VIDEO_SUFFIXES, ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"}
_NOTE_NAMES = ("readme", "license", "licence", "copying", "notice")
_MAX_FOLDER_DEPTH = 32  # a link back up the tree has no end
Entries = dict[str, bool]  # by name, whether it is a folder


class Tree:
    """The folders and files of a source, without litter and earcurate's own outputs.

    Paths are relative to the root, whose path is empty text.
    """

    def __init__(self, entries: Callable[[str], Entries], top_folder: str = "") -> None:
        self._all_entries, self._top_folder = cache(entries), top_folder

    @classmethod
    def of_folder(cls, root: Location) -> "Tree":
        """Return the tree of a folder. Each subfolder is listed only when it is needed."""

        def entries(path: str) -> Entries:
            if path and root.is_local and _leads_back_up(root.join(path)):
                return {}
            try:
                return {name: entry is None for name, entry in root.listing(path, stamps=False).items()}
            except PermissionError:
                return {"unread.jpg": False}  # it may well be a person's

        return cls(entries)

    @classmethod
    def of_paths(cls, paths: Iterable[str]) -> "Tree":
        """Return the tree of a list of files, such as an archive's members."""
        folders: dict[str, Entries] = defaultdict(dict)
        for path in paths:
            parts = path.split("/")
            for depth, part in enumerate(parts, 1):
                folders["/".join(parts[: depth - 1])][part] = depth < len(parts)
        top = [name for name in folders[""] if not is_litter(name)]
        return cls(lambda path: folders.get(path, {}), top_folder=top[0] if len(top) == 1 else "")

    def is_in_output(self, path: str) -> bool:
        """Return whether a file lies in a folder that earcurate wrote."""
        parts = path.split("/")
        return any(self._is_output("/".join(parts[:depth])) for depth in range(1, len(parts)))

    def _is_output(self, path: str) -> bool:
        """Return whether a folder is an earcurate output to leave out.

        The root and an archive's top folder are never left out, since the user asked for them.
        """
        return bool(path) and is_output(self._all_entries(path)) and path != self._top_folder

    def _entries(self, path: str) -> Entries:
        if self._is_output(path):
            return {}
        return {name: is_folder for name, is_folder in sorted(self._all_entries(path).items()) if not is_litter(name)}

    def has_folder(self, path: str) -> bool:
        parent, _, name = path.rpartition("/")
        return not path or (self.has_folder(parent) and name in self.folders(parent))

    def folders(self, path: str) -> list[str]:
        return [name for name, is_folder in self._entries(path).items() if is_folder]

    def files(self, path: str) -> list[str]:
        return [name for name, is_folder in self._entries(path).items() if not is_folder]

    def loose_photos(self, path: str) -> list[str]:
        """Return the names of the photos that lie directly in `path`."""
        return list(filter(is_photo_or_video, self.files(path)))

    def picture_folders(self, path: str) -> Iterator[str]:
        """Yield the names of the folders in `path` that have a picture anywhere below them."""
        return (name for name in self.folders(path) if self._holds_a_picture(f"{path}/{name}".lstrip("/")))

    def _holds_a_picture(self, path: str) -> bool:
        if any(not is_folder and _may_be_a_picture(name) for name, is_folder in self._entries(path).items()):
            return True
        return path.count("/") < _MAX_FOLDER_DEPTH and any(self.picture_folders(path))


def _may_be_a_picture(name: str) -> bool:
    suffix = PurePosixPath(name).suffix.lower()
    return suffix in _PICTURE_SUFFIXES if suffix else name.lower() not in _NOTE_NAMES


def _leads_back_up(path: str) -> bool:
    """Return whether a path is a link to one of the folders above it."""
    return os.path.islink(path) and PurePosixPath(os.path.realpath(os.path.dirname(path))).is_relative_to(
        os.path.realpath(path)
    )

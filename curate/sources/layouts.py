"""What a file's path says: its split, its subject and its name."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from curate.sources.pixels import has_photo_suffix

_SPLIT = re.compile(
    r"(?:vggface2[_-])?(train|training|test|testing|val|valid|validation)(?:\.tar\.gz|\.tgz|\.tar|\.zip)?"
)
_IDENTITY = re.compile(r"n\d{6}", re.IGNORECASE)


class Place(NamedTuple):
    split: str | None
    folder: str
    file_img: str


# From the parts of a path below the root to its place; None for a file that is not one of the photos.
Layout = Callable[[Sequence[str]], Place | None]


def split_named(name: str) -> str | None:
    match = _SPLIT.fullmatch(name.lower())
    return match and ("val" if match[1].startswith("val") else match[1].removesuffix("ing"))


@dataclass(frozen=True)
class VGGFace2Layout:
    """The subject is the folder that holds the photo. The nearest split name above it is the split."""

    root_name: str

    def __call__(self, parts: Sequence[str]) -> Place | None:
        *above, folder, name = self.root_name, *parts
        in_identity = _IDENTITY.fullmatch(folder) or (above and split_named(above[-1]) and folder != "bb_landmark")
        if not (in_identity or (above and has_photo_suffix(name))):
            return None
        split = next(filter(None, map(split_named, reversed(above))), None)
        return Place("test" if split == "val" else split, folder, name)


@dataclass(frozen=True)
class FolderLayout:
    """The subject is the first folder below any wrappers and split folders."""

    root_name: str
    wrappers: int

    @classmethod
    def find(cls, root_name: str, children: Callable[[str], tuple[list[str], bool]]) -> "FolderLayout":
        """`children` gives a folder's subfolders and whether it has photos. A lone folder of folders is a wrapper."""
        path, wrappers = "", 0
        while True:
            folders, has_photos = children(path)
            if has_photos or len(folders) != 1:
                break
            path = f"{path}/{folders[0]}".lstrip("/")
            inner, has_photos = children(path)
            if has_photos or not inner or split_named(folders[0]):
                break
            wrappers += 1
        return cls(root_name, wrappers)

    def __call__(self, parts: Sequence[str]) -> Place | None:
        parts = parts[self.wrappers :]
        split = split_named(parts[0]) if len(parts) > 2 else None
        if len(parts) < 2:  # loose photos are one subject's; other loose files are notes about the set
            return Place(None, self.root_name, parts[0]) if parts and has_photo_suffix(parts[0]) else None
        if len(parts) == 2 and split_named(parts[0]) and not has_photo_suffix(parts[1]):
            return None
        folder, *rest = parts[1:] if split else parts
        return Place(split, folder, "/".join(rest))

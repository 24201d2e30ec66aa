"""Find a photo's split, subject and name from its path. A tree that can be read in two ways is refused.

A *wrapper* is a folder between the root and the subjects' folders, such as `lfw` in `lfw/alice/1.jpg`.
"""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from curate.errors import InputError
from curate.files.location import printable
from curate.files.video import is_photo_or_video
from curate.sources.tree import Tree

_SPLIT = re.compile(
    r"(?:vggface2[_-])?(train|training|test|testing|val|valid|validation)(?:\.tar\.gz|\.tgz|\.tar|\.zip)?"
)
SPLIT_WORDS = {  # in a table's column
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_DEV = ("dev", "devel", "development")  # a split only beside another, since Dev is also a name
_CONTAINERS = re.compile(r"(all[_ -]?)?(images?|imgs?|photos?|pictures?|pics|faces|data|dataset|raw|aligned|cropped)")
_METADATA_FOLDERS = re.compile(
    r"meta(data)?|docs?|labels?|annotations?|splits?|lists?|protocols?|figures|assets|scripts"
)
_VGGFACE2_ID = re.compile(r"n\d{6}", re.IGNORECASE)
WHOLE_FOLDER = "."  # the file name in the row of a folder that cannot be listed
_GIVE_ROOT = "give --root the folder that holds a folder per person"


class PhotoName(NamedTuple):
    """A photo's split, its subject (`folder`), and its name among that subject's photos (`file_img`)."""

    split: str | None
    folder: str
    file_img: str


@dataclass(frozen=True)
class EarlierReading:
    """How an earlier build of the run read the tree of folders. It is used again for as long as it fits the tree."""

    wrappers: tuple[str, ...] | None = None
    loose_subject: str | None = None
    subjects: frozenset[str] = frozenset()


class Layout(Protocol):
    """A rule that names each photo from its path."""

    def __call__(self, parts: Sequence[str]) -> PhotoName | None:
        """Return the name of the photo with these parts of a path below the root, or None if it is not a photo."""


def split_named(name: str) -> str | None:
    """Return the split (train, val or test) that a folder's or an archive's name stands for, or None."""
    match = _SPLIT.fullmatch(name.lower())
    return SPLIT_WORDS[match[1]] if match else None


@dataclass
class VGGFace2Layout:
    """A layout in which the subject is the photo's own folder, and the split is the nearest split name above it."""

    root_name: str
    first_named: Sequence[str] = ()  # the first photo of a subject that has no VGGFace2 id

    def __call__(self, parts: Sequence[str]) -> PhotoName | None:
        *above, folder, name = self.root_name, *parts
        if len(above) > 1 and above[-1].lower() in _DEV:
            above[-1] = "val"
        has_id = _VGGFACE2_ID.fullmatch(folder)
        in_split = above and split_named(above[-1]) and folder != "bb_landmark"
        is_photo_in_subfolder = above and (is_photo_or_video(name) or name == WHOLE_FOLDER)
        if not (has_id or in_split or is_photo_in_subfolder):
            return None
        if not has_id and name != WHOLE_FOLDER:
            self._check_is_a_person(parts)
        split = next(filter(None, map(split_named, reversed(above))), None)
        return PhotoName("test" if split == "val" else split, folder, name)

    def _check_is_a_person(self, parts: Sequence[str]) -> None:
        """Refuse a photo whose folder does not lie beside the other subjects' folders.

        In `alice/2019` and `bob/2019`, the folders that hold the photos are albums, not people.
        """

        def wrappers(path: Sequence[str]) -> list[str]:
            return [part for part in path[:-2] if not split_named(part) and part.lower() not in _DEV]

        self.first_named = self.first_named or parts
        if wrappers(parts) != wrappers(self.first_named):
            raise InputError(
                f"{'/'.join(self.first_named)} and {'/'.join(parts)} are not laid out as VGGFace2 is, so whose they "
                "are is unclear; for a folder per person with anything below it, give --source folder"
            )


@dataclass(frozen=True)
class FolderLayout:
    """A layout in which the subject is the first folder below the wrappers and any split folder."""

    root_name: str  # the subject of the photos that lie loose
    wrappers: tuple[str, ...]
    splits: dict[str, str]  # by the name of their folder

    @classmethod
    def find(cls, tree: Tree, root_name: str, earlier: EarlierReading) -> "FolderLayout":
        """Return the layout of a tree. Raise InputError if the tree is ambiguous."""
        if earlier.wrappers is not None and _still_fits(tree, earlier.wrappers, earlier.subjects):
            wrappers = earlier.wrappers
            _check_nobody_is_outside(tree, wrappers)
        else:
            wrappers = _find_wrappers(tree)
        top = "/".join(wrappers)
        splits = _find_splits(tree, top)
        for parent in (top, *(_join(top, name) for name in splits)):
            _check_no_container(tree, parent)
        _check_no_wrapper_in_splits(tree, [_join(top, name) for name in splits])
        return cls(earlier.loose_subject or root_name, tuple(map(printable, wrappers)), splits)

    def __call__(self, parts: Sequence[str]) -> PhotoName | None:
        if tuple(parts[: len(self.wrappers)]) != self.wrappers:
            return None
        parts = parts[len(self.wrappers) :]
        if len(parts) < 2:  # loose photos are one subject's; other loose files are notes about the set
            return PhotoName(None, self.root_name, parts[0]) if parts and is_photo_or_video(parts[0]) else None
        split = self.splits.get(parts[0])
        if split and len(parts) == 2:
            return None
        folder, *rest = parts[1:] if split else parts
        return PhotoName(split, folder, "/".join(rest))


def _join(parent: str, name: str) -> str:
    return f"{parent}/{name}".lstrip("/")


def _holds_only_folders(tree: Tree, path: str) -> bool:
    return not tree.loose_photos(path) and any(tree.picture_folders(path))


def _still_fits(tree: Tree, wrappers: tuple[str, ...], subjects: frozenset[str]) -> bool:
    """Return whether an earlier build's wrappers still fit the tree.

    They do not if they are gone, or if none of the folders in them is one of the run's subjects or a split.
    """
    top = "/".join(wrappers)
    if not tree.has_folder(top):
        return False
    return not tree.folders(top) or any(name in subjects or split_named(name) for name in tree.folders(top))


def _find_wrappers(tree: Tree) -> tuple[str, ...]:
    """Return the names of the wrappers, outermost first.

    A folder is a wrapper if it is alone and holds folders. Folders without any picture, such as one of labels, do not
    count.
    """
    path = ""
    while inner := _only_candidate_folder(tree, path):
        if not _looks_like_a_wrapper(tree, inner):
            break
        # Any of these would make it one person's folder.
        others = [name for name in tree.picture_folders(path) if _join(path, name) != inner]
        beside = [_join(path, name) for name in [*tree.loose_photos(path), *others]]
        inside = [_join(inner, name) for name in tree.loose_photos(inner)]
        if strays := beside or inside:
            raise InputError(
                f"{strays[0]} lies {'beside' if beside else 'in'} {inner}, which may be one person's or hold a folder "
                f"per person; move it away, or {_GIVE_ROOT}"
            )
        path = inner
    return tuple(path.split("/")) if path else ()


def _only_candidate_folder(tree: Tree, path: str) -> str | None:
    """Return the path of the only folder in `path` that could be a person's or hold people, or None."""
    candidates = (name for name in tree.picture_folders(path) if not _METADATA_FOLDERS.fullmatch(name.lower()))
    first_two = list(itertools.islice(candidates, 2))
    return _join(path, first_two[0]) if len(first_two) == 1 and not split_named(first_two[0]) else None


def _looks_like_a_wrapper(tree: Tree, path: str) -> bool:
    """Return whether a folder seems to hold people. One with photos beside a single album is a person's."""
    folders = list(itertools.islice(tree.picture_folders(path), 2))
    if len(folders) == 1 and tree.loose_photos(path):
        return _holds_only_folders(tree, _join(path, folders[0]))
    return bool(folders)


def _check_nobody_is_outside(tree: Tree, wrappers: tuple[str, ...]) -> None:
    """Refuse a tree with a folder of pictures beside a wrapper, since its photos would be left out."""
    for depth, wrapper in enumerate(wrappers):
        parent = "/".join(wrappers[:depth])
        if other := next((name for name in tree.picture_folders(parent) if name != wrapper), None):
            raise InputError(
                f"this run's subjects are the folders in {'/'.join(wrappers)}, and {_join(parent, other)} lies outside "
                "that; move it in or away, or choose another --out"
            )


def _find_splits(tree: Tree, top: str) -> dict[str, str]:
    """Return the split that each split folder in `top` stands for, by the folder's name."""
    named = {name: split for name in tree.folders(top) if (split := split_named(name))}
    splits = {name: split for name, split in named.items() if any(tree.picture_folders(_join(top, name)))}
    for name in named:
        if (loose := tree.loose_photos(_join(top, name))) and (splits or len(named) > 1):
            raise InputError(
                f"{_join(top, name)}/{loose[0]} is in a split, but in no person's folder; put it into one, or remove it"
            )
    if not splits:
        return {}
    others = [name for name in tree.picture_folders(top) if name not in splits]
    for name in others:
        if name.lower() in _DEV and _holds_only_folders(tree, _join(top, name)):
            splits[name] = "val"
        elif _holds_only_folders(tree, _join(top, name)) or set(splits.values()) == {"val"}:
            raise InputError(
                f"{_join(top, name)} lies beside {_join(top, next(iter(splits)))}, so either may be a split or a "
                "person; call the splits train, val and test, and put each person into one"
            )
    return splits


def _check_no_container(tree: Tree, parent: str) -> None:
    """Refuse a folder of folders with a name such as `images`, which would count as one person."""
    for name in tree.folders(parent):
        if _CONTAINERS.fullmatch(name.lower()) and any(tree.picture_folders(_join(parent, name))):
            raise InputError(f"everyone in {_join(parent, name)} would count as one person; {_GIVE_ROOT}")


def _check_no_wrapper_in_splits(tree: Tree, splits: list[str]) -> None:
    """Refuse splits that each hold only one folder of the same name, such as `train/lfw` and `test/lfw`."""
    lone = [
        path for split in splits if (path := _only_candidate_folder(tree, split)) and _holds_only_folders(tree, path)
    ]
    if len(lone) > 1 and len({path.rpartition("/")[2] for path in lone}) == 1:
        raise InputError(
            f"everyone in {lone[0]} and {lone[1]} would count as one person; put people right in the splits"
        )

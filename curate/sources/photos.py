"""The photos of a source, lazily: as references in a folder, or as bytes out of an archive."""

import itertools
import os
import unicodedata
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from curate.errors import InputError
from curate.files.location import NOT_A_FILE, Location, printable
from curate.files.outputs import is_output
from curate.files.pixels import is_litter
from curate.sources import archives, demo
from curate.sources.layouts import WHOLE_FOLDER, FolderLayout, Layout, Place, VGGFace2Layout, split_named
from curate.sources.tree import Tree

METADATA = ("identity_meta.csv", "loose_bb_train.csv", "loose_bb_test.csv")
_SURVEY_CHUNK = 100_000


@dataclass(frozen=True)
class PhotoFile:
    path: str  # below the root
    place: Place
    size: int  # -1 if it is not a regular file
    stamp: str  # changes when the file does
    data: bytes | None = None  # None: read it from the root
    released: tuple[dict[str, Any], ...] | None = None  # its ears in a release, when rebuilding


@dataclass(frozen=True)
class _File:
    path: str
    size: int
    stamp: str
    read: Callable[[], bytes]
    streamed: bool


def plain(name: str) -> str:
    """A name as any file system or spreadsheet may store it."""
    return unicodedata.normalize("NFC", name).strip()


class _Spellings:
    """Refuses two names that look the same: a release could not tell them apart."""

    def __init__(self) -> None:
        self._subjects: dict[str, str] = {}
        self._photos: dict[tuple[str, str], str] = {}

    def check(self, place: Place) -> None:
        twins = [(self._subjects.setdefault(plain(place.folder), place.folder), place.folder)]
        if not place.file_img.isascii():
            key = (place.folder, plain(place.file_img))
            twins.append((self._photos.setdefault(key, place.file_img), place.file_img))
        for one, other in twins:
            if one != other:
                raise InputError(
                    f"the source has both {one!a} and {other!a}, which are one name with its accents or spaces stored "
                    "in two ways; merge them, or rename one"
                )


class Source:
    """Iterating yields the photos, and fills `metadata` with VGGFace2's tables as they are met."""

    def __init__(
        self, kind: str, root: str | None, wrappers: Sequence[str] | None = None, loose_subject: str | None = None
    ) -> None:
        """`wrappers` and `loose_subject` are the layout that a run has recorded."""
        self.kind, self._wrappers, self._loose_subject = kind, wrappers, loose_subject
        self.root = Location(root) if root and kind != "demo" else None
        self.metadata: dict[str, bytes] = {}
        self.archive_share = 0.0  # how much of the current archive has been read
        self.name = self.root.path.rsplit("/", 1)[-1] if self.root else kind
        self.is_archive = False
        if self.root is None:
            return
        if not self.root.exists():
            raise InputError(f"{self.root} does not exist; put the {kind} photos there, or give --root")
        self.is_archive = not self.root.fs.isdir(self.root.path)
        if self.is_archive and archives.stem(self.name) is None:
            raise InputError(f"{self.root} is neither a folder nor a {', '.join(archives.SUFFIXES)} archive")

    def __iter__(self) -> Iterator[PhotoFile]:
        for file, place in self._placed(stamps=True):
            data = file.read() if file.streamed else None
            yield PhotoFile(file.path, place, file.size, file.stamp if data is None else str(zlib.crc32(data)), data)

    @property
    def is_packed(self) -> bool:
        """Whether listing the photos takes a pass through an archive."""
        if self.is_archive or self.root is None:
            return self.is_archive
        return any(map(self._is_vggface2_archive, self.root.names()))

    def _is_vggface2_archive(self, name: str) -> bool:
        return self.kind == "vggface2" and name.lower().startswith("vggface2") and archives.stem(name) is not None

    def survey(self, sizes: bool = False) -> pd.DataFrame:
        """`path`, `split`, `folder` and `file_img` of each photo, none of which is read.

        `bytes` is -1 for what is not a file. Otherwise it is only sure to be the size if `sizes` is asked for.
        """
        rows = ((printable(file.path), *place, file.size) for file, place in self._placed(sizes))
        types = dict.fromkeys(("path", *Place._fields), "str") | {"bytes": "int64"}
        parts = [pd.DataFrame(columns=list(types)).astype(types)]
        while chunk := list(itertools.islice(rows, _SURVEY_CHUNK)):
            parts.append(pd.DataFrame(chunk, columns=list(types)).astype(types))
        self.archive_share = 0.0
        return pd.concat(parts, ignore_index=True)

    def _placed(self, stamps: bool) -> Iterator[tuple[_File, Place]]:
        self._metadata_beside_archive()
        spellings = _Spellings()
        for file in self._files(stamps):
            parts = printable(file.path).split("/")
            if self.kind == "vggface2" and parts[-1].lower() in METADATA:
                self.metadata[parts[-1].lower()] = file.read()
            elif place := self._place(parts, file):
                spellings.check(place)
                yield file, place

    def _place(self, parts: list[str], file: _File) -> Place | None:
        place = self.layout(parts)
        if place is None and file.size < 0 and parts[-1] != WHOLE_FOLDER:  # a broken link may have led to a folder
            return self.layout([*parts, WHOLE_FOLDER])
        return place

    def fetch(self, paths: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """The bytes of those of these photos that are still there. An archive is read once, as far as needed."""
        wanted = set(paths)
        if self.root and not self.is_archive:
            packed = {path for path in wanted if any(map(archives.stem, path.split("/")[:-1]))}
            yield from ((path, self.root.read(path)) for path in wanted - packed if self.root.exists(path))
            wanted = packed
        for file in self._files() if wanted else ():
            if (path := printable(file.path)) in wanted:
                yield path, file.read()
                wanted.remove(path)
                if not wanted:
                    return

    @cached_property
    def layout(self) -> Layout:
        if self.kind == "vggface2":
            return VGGFace2Layout(self.name)
        loose_subject = self._loose_subject or printable(archives.stem(self.name) or self.name)
        return FolderLayout.find(self._tree, loose_subject, self._wrappers)

    @cached_property
    def _tree(self) -> Tree:
        if self.root is None or self.is_archive:
            return Tree.of_paths(printable(file.path) for file in self._files())
        return Tree.of_folder(self.root)

    def _metadata_beside_archive(self) -> None:
        if self.root and self.is_archive and self.kind == "vggface2":
            beside = Location(self.root.url.rsplit("/", 1)[0] or "/")
            for name in METADATA:
                path = name if name == METADATA[0] else f"bb_landmark/{name}"
                if beside.exists(path):
                    self.metadata[name] = beside.read(path)

    def _files(self, stamps: bool = True) -> Iterator[_File]:
        root = self.root
        if root is None:
            for name, data in demo.portraits().items():
                yield _File(name, len(data), "", data.__bytes__, True)
        elif self.is_archive:
            yield from self._members(root, "")
        else:
            for path, (size, stamp), is_archive in self._walk("", stamps):
                if is_archive:
                    yield from self._members(root, path)
                else:
                    yield _File(path, size, stamp, lambda path=path: root.read(path), False)  # type: ignore[misc]

    def _members(self, root: Location, path: str) -> Iterator[_File]:
        with root.open(path) as file:
            for member in archives.members(file, path or self.name, root.fs.size(root.join(path))):
                self.archive_share = member.position
                if not is_litter(member.name):
                    yield _File(f"{path}/{member.name}".lstrip("/"), member.size, "", member.read, True)

    def _walk(
        self, folder: str, stamps: bool = True, above: tuple[str, ...] = ()
    ) -> Iterator[tuple[str, tuple[int, str], bool]]:
        """Files in name order, each with its size and stamp and whether it is an archive to read."""
        assert self.root is not None
        real = os.path.realpath(self.root.join(folder)) if self.root.is_local else folder
        try:
            listing = None if real in above else self.root.listing(folder, stamps)
        except PermissionError:
            if not folder:
                raise
            listing = None
        if listing is None:  # closed, or a link back up the tree
            yield f"{folder}/{WHOLE_FOLDER}", NOT_A_FILE, False
            return
        if folder and is_output(listing):
            return
        entries = {name: entry for name, entry in listing.items() if not is_litter(name)}
        unpacked = {split_named(name) or name.lower() for name, entry in entries.items() if entry is None}
        for name, entry in sorted(entries.items(), key=lambda item: item[0]):
            path = f"{folder}/{name}".lstrip("/")
            packed = self._is_vggface2_archive(name) and archives.stem(name)
            if entry is None:
                yield from self._walk(path, stamps, (*above, real))
            elif not packed:
                yield path, entry, False
            elif (content := split_named(name) or packed.lower()) not in unpacked:
                unpacked.add(content)
                yield path, entry, True

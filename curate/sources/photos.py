"""The photos of a source, lazily: as references in a folder, or as bytes out of an archive."""

import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from curate.errors import InputError
from curate.sources import archives, demo
from curate.sources.layouts import FolderLayout, Layout, Place, VGGFace2Layout, split_named
from curate.sources.location import Location
from curate.sources.pixels import has_photo_suffix, is_litter

METADATA = ("identity_meta.csv", "loose_bb_train.csv", "loose_bb_test.csv")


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


def printable(name: str) -> str:
    """A file name as text, with any bytes that are not UTF-8 written as escapes."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


class Source:
    """Iterating yields the photos, and fills `metadata` with VGGFace2's tables as they are met."""

    def __init__(self, kind: str, root: str | None) -> None:
        self.kind = kind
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
        layout = self._layout()
        self._metadata_beside_archive()
        for file in self._files():
            parts = printable(file.path).split("/")
            if self.kind == "vggface2" and parts[-1].lower() in METADATA:
                self.metadata[parts[-1].lower()] = file.read()
            elif place := layout(parts):
                data = file.read() if file.streamed else None
                yield PhotoFile(
                    file.path, place, file.size, file.stamp if data is None else str(zlib.crc32(data)), data
                )

    def count(self) -> int | None:
        """The number of photos, unless an archive would have to be read to know it."""
        if self.root is None or self.is_archive:
            return None
        layout, total = self._layout(), 0
        for path, _, is_archive in self._walk("", stamps=False):
            if is_archive:
                return None
            total += layout(path.split("/")) is not None
        return total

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

    def _layout(self) -> Layout:
        if self.kind == "vggface2":
            return VGGFace2Layout(self.name)
        if self.root is None or self.is_archive:
            tree: dict[str, dict[str, Any]] = defaultdict(dict)
            for file in self._files():
                *folders, name = file.path.split("/")
                for depth, folder in enumerate(folders):
                    tree["/".join(folders[:depth])][folder] = None
                if has_photo_suffix(name):
                    tree["/".join(folders)]["a.jpg"] = ()
            listing: Callable[[str], dict[str, Any]] = tree.__getitem__
        else:
            listing = self.root.listing

        def children(path: str) -> tuple[list[str], bool]:
            entries = {name: stamp for name, stamp in listing(path).items() if not is_litter(name)}
            return [name for name, stamp in entries.items() if stamp is None], any(
                stamp is not None and has_photo_suffix(name) for name, stamp in entries.items()
            )

        return FolderLayout.find(archives.stem(self.name) or self.name, children)

    def _metadata_beside_archive(self) -> None:
        if self.root and self.is_archive and self.kind == "vggface2":
            beside = Location(self.root.url.rsplit("/", 1)[0] or "/")
            for name in METADATA:
                path = name if name == METADATA[0] else f"bb_landmark/{name}"
                if beside.exists(path):
                    self.metadata[name] = beside.read(path)

    def _files(self) -> Iterator[_File]:
        root = self.root
        if root is None:
            for name, data in demo.portraits().items():
                yield _File(name, len(data), "", data.__bytes__, True)
        elif self.is_archive:
            yield from self._members(root, "")
        else:
            for path, (size, stamp), is_archive in self._walk(""):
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
        if real in above:  # a link back up the tree
            return
        entries = {name: entry for name, entry in self.root.listing(folder, stamps).items() if not is_litter(name)}
        if entries.get("run.json") and "shards" in entries:  # a run kept among the photos
            return
        unpacked = {split_named(name) or name.lower() for name, entry in entries.items() if entry is None}
        for name, entry in sorted(entries.items(), key=lambda item: item[0]):
            path = f"{folder}/{name}".lstrip("/")
            packed = self.kind == "vggface2" and name.lower().startswith("vggface2") and archives.stem(name)
            if entry is None:
                yield from self._walk(path, stamps, (*above, real))
            elif not packed:
                yield path, entry, False
            elif (content := split_named(name) or packed.lower()) not in unpacked:
                unpacked.add(content)
                yield path, entry, True

"""The photos of a source, lazily: as references in a folder, or as bytes out of an archive."""

import contextlib
import io
import itertools
import posixpath
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import pandas as pd

from curate.errors import InputError
from curate.files import video
from curate.files.location import Location, printable
from curate.files.names import portable_name
from curate.files.pixels import UnreadableError, is_litter, is_note, to_png
from curate.files.spreadsheet import ColumnNames
from curate.sources import archives, flat, walking
from curate.sources.layouts import WHOLE_FOLDER, EarlierReading, FolderLayout, Layout, PhotoName, VGGFace2Layout
from curate.sources.manifest import Manifest, is_manifest, may_be_a_table
from curate.sources.tree import Tree
from curate.sources.vggface2_tables import VGGFace2Tables
from curate.sources.walking import File

_RECORD_IO_SUFFIX = ".rec"
_SURVEY_CHUNK_ROWS = 100_000
ReleasedEar = dict[str, Any]  # a release's line, by the names of a shard's columns; those it lacks are left out


@dataclass(frozen=True)
class PhotoFile:
    """A photo of a source, with its bytes if they come from an archive."""

    path: str  # below the root
    place: PhotoName
    size: int  # -1 if it is not a regular file
    stamp: str  # changes when the file does
    data: bytes | None = None  # None: read it from the root
    archive_share: float | None = None  # how much of its archive lies before it
    released: tuple[ReleasedEar, ...] | None = None  # when rebuilding
    session: str | None = None  # from a manifest or a release

    def open(self, root: Location | None) -> IO[bytes]:
        """Open the file for reading. `root` is the folder that its path leads from, unless it has its bytes."""
        return io.BytesIO(self.data or b"") if root is None or self.data is not None else root.open(self.path)

    @property
    def split(self) -> str | None:
        """Return the photo's split in the release that is being rebuilt, or else its split in the source."""
        return (self.released[-1].get("split") if self.released else None) or self.place.split


@dataclass(frozen=True)
class Survey:
    """What a source holds, known without reading a photo."""

    photos: pd.DataFrame  # `path`, `split`, `folder`, `file_img` and `bytes`, which is -1 for what is not a file
    tables: VGGFace2Tables


class Source:
    """The photos under `--root`: a folder, an archive, a manifest, or the demo portraits."""

    def __init__(
        self,
        kind: str,
        root: str | None,
        earlier: EarlierReading | None = None,
        subject_pattern: str | None = None,
        columns: ColumnNames | None = None,
    ) -> None:
        self.columns = columns or ColumnNames()
        self.record_io_file: str | None = None  # one that listing the photos has come across
        self.kind, self._earlier, self._subject_pattern = kind, earlier or EarlierReading(), subject_pattern
        self.root = Location(root) if root and kind != "demo" else None
        self.name = self.root.name if self.root else kind
        if self.root and not self.root.exists():
            raise InputError(f"{self.root} does not exist; put the {kind} photos there, or give --root")
        is_file = self.root is not None and not self.root.fs.isdir(self.root.path)
        self.is_archive = is_file and archives.stem(self.name) is not None
        self.is_manifest = is_file and is_manifest(self.name)
        if is_file and not (self.is_archive or self.is_manifest):
            raise InputError(f"{self.root} is not a folder, a CSV file or a {', '.join(archives.SUFFIXES)} archive")
        if self.is_manifest and subject_pattern:
            raise InputError(f"{self.root} names the subjects; leave out --subject-pattern")

    @property
    def folder(self) -> Location | None:
        """Return the folder that the photos' paths are relative to, or None if the photos are in an archive."""
        if self.root is None or self.is_archive:
            return None
        return self.root.parent if self.is_manifest else self.root

    @property
    def is_packed(self) -> bool:
        """Return whether listing the photos needs a pass through an archive."""
        if self.is_archive or self.root is None:
            return self.is_archive
        return self.kind == "vggface2" and any(map(walking.is_vggface2_archive, self.root.names()))

    @cached_property
    def layout(self) -> Layout:
        """Return the rule that gives each photo's split, subject and name."""
        if self.is_manifest:
            return self._manifest.place
        if self._subject_pattern:
            return flat.PatternLayout.of(self._subject_pattern)
        if self.kind == "vggface2":
            return VGGFace2Layout(self.name)
        layout = FolderLayout.find(self._tree, printable(archives.stem(self.name) or self.name), self._earlier)
        if not self._earlier.subjects:
            flat.check_is_not_labelled(self._tree, "/".join(layout.wrappers), self.fetch)
        return layout

    def photos(self, tables: VGGFace2Tables | None = None) -> Iterator[PhotoFile]:
        """Yield every photo in a fixed order.

        An archive is read only once, so VGGFace2's own tables are added to `tables` when the pass reaches them.
        """
        sessions = self._manifest.sessions if self.is_manifest else {}
        for file, place in self._named_files(tables, stamps=True):
            if file.archive_share is None:
                yield PhotoFile(file.path, place, file.size, file.stamp, session=sessions.get(file.path))
            else:
                data = file.read()
                yield PhotoFile(file.path, place, file.size, str(zlib.crc32(data)), data, file.archive_share)

    def survey(self, sizes: bool = False) -> Survey:
        """List the photos without reading them. Unless `sizes` is true, a file's size may be given as 0."""
        tables = VGGFace2Tables()
        rows = ((printable(file.path), *place, file.size) for file, place in self._named_files(tables, stamps=sizes))
        types = dict.fromkeys(("path", *PhotoName._fields), "str") | {"bytes": "int64"}
        parts = [pd.DataFrame(columns=list(types)).astype(types)]
        while chunk := list(itertools.islice(rows, _SURVEY_CHUNK_ROWS)):
            parts.append(pd.DataFrame(chunk, columns=list(types)).astype(types))
        return Survey(pd.concat(parts, ignore_index=True), tables)

    def without_a_photo(self, problem: str) -> InputError:
        """Return the error for a source that gave no photo. `problem` says why, unless the photos are packed."""
        if self.record_io_file:
            problem = f"{self.record_io_file} is an MXNet RecordIO set, so unpack it into a folder per person first"
        return InputError(f"no photos in {self.root}; {problem}")

    def unused_tables(self) -> list[str]:
        """Return the paths of the tables that lie beside the subjects' folders, and that nothing here reads."""
        if self.root is None or self.is_manifest or not isinstance(self.layout, FolderLayout):
            return []
        folders = itertools.accumulate(self.layout.wrappers, posixpath.join, initial="")
        paths = (posixpath.join(folder, name) for folder in folders for name in self._tree.files(folder))
        return [
            path for path in paths if may_be_a_table(path) and not VGGFace2Tables.is_table(posixpath.basename(path))
        ]

    def fetch(self, paths: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Yield the path and bytes of each of these photos that still exists. A frame of a clip comes as a PNG file.

        An archive is read once, and only as far as needed.
        """
        by_file = defaultdict(list)
        for path in paths:
            by_file[video.file_of(path)].append(path)
        for path, opened in self._opened(by_file):
            with opened, contextlib.suppress(UnreadableError):
                if by_file[path] == [path]:
                    yield path, opened.read()
                else:
                    yield from ((name, to_png(pixels)) for name, pixels in video.named_frames(opened, by_file[path]))

    def _opened(self, paths: Collection[str]) -> Iterator[tuple[str, IO[bytes]]]:
        """Yield each of these files that still exists, opened for reading."""
        wanted = set(paths)
        if folder := self.folder:
            packed = {path for path in wanted if any(map(archives.stem, path.split("/")[:-1]))}
            yield from ((path, folder.open(path)) for path in wanted - packed if folder.exists(path))
            wanted = packed
        for file in self._files(stamps=False) if wanted else ():
            if (path := printable(file.path)) in wanted:
                yield path, io.BytesIO(file.read())
                wanted.remove(path)
                if not wanted:
                    return

    def _named_files(self, tables: VGGFace2Tables | None, stamps: bool) -> Iterator[tuple[File, PhotoName]]:
        """Yield each photo's file with its name, and add any of VGGFace2's tables to `tables`."""
        tables = tables or VGGFace2Tables()
        tables.may_be_from_another_set = self.kind != "vggface2"
        if self.root and (self.is_manifest or (self.kind == "vggface2" and self.is_archive)):
            tables.add_from(self.root.parent)
        if self.is_manifest:
            tables.add_genders(self._manifest.genders)
        spellings = _SpellingCheck()
        for file in self._files(stamps):
            path = printable(file.path)
            parts = path.split("/")
            if file.archive_share is not None and self._is_left_out_of_archive(path):
                continue
            if path.lower().endswith(_RECORD_IO_SUFFIX):
                self.record_io_file = path
            if tables.is_table(parts[-1]):
                tables.add(parts[-1], file.read())
            elif not is_note(path) and (place := self._place(parts, file)):
                spellings.check(place)
                yield file, place

    def _is_left_out_of_archive(self, path: str) -> bool:
        """Return whether a member is litter or an earcurate output, which a walk through folders also skips."""
        return is_litter(path) or (self.kind != "vggface2" and self._tree.is_in_output(path))

    def _place(self, parts: list[str], file: File) -> PhotoName | None:
        """Return a file's split, subject and name, or None if it is not a photo."""
        place = self.layout(parts)
        if place is None and file.size < 0 and parts[-1] != WHOLE_FOLDER:  # a broken link may have led to a folder
            return self.layout([*parts, WHOLE_FOLDER])
        return place

    @cached_property
    def _manifest(self) -> Manifest:
        assert self.root is not None
        return Manifest(self.root, self.columns)

    @cached_property
    def _tree(self) -> Tree:
        if self.root is None or self.is_archive:
            return Tree.of_paths(printable(file.path) for file in self._files(stamps=False))
        return Tree.of_folder(self.root)

    def _files(self, stamps: bool) -> Iterator[File]:
        if self.root is None:
            return walking.demo_files()
        if self.is_manifest:
            return self._manifest.files(stamps)
        if self.is_archive:
            return walking.archive_files(self.root)
        return walking.FolderWalk(self.root, opens_archives=self.kind == "vggface2", stamps=stamps).files()


class _SpellingCheck:
    """A check that refuses two names that look the same, because a release could not tell them apart."""

    def __init__(self) -> None:
        self._subjects: dict[str, str] = {}
        self._photos: dict[tuple[str, str], str] = {}

    def check(self, place: PhotoName) -> None:
        spellings = [(self._subjects.setdefault(portable_name(place.folder), place.folder), place.folder)]
        if not place.file_img.isascii():
            key = (place.folder, portable_name(place.file_img))
            spellings.append((self._photos.setdefault(key, place.file_img), place.file_img))
        for one, other in spellings:
            if one != other:
                raise InputError(
                    f"the source has both {one!a} and {other!a}, which are one name with its accents or spaces stored "
                    "in two ways; merge them, or rename one"
                )

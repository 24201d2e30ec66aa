"""A path or an fsspec URL, and the one way of writing a file there safely."""

import contextlib
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import fsspec
from fsspec.implementations.local import LocalFileSystem

from curate.errors import CurateError, InputError

PARTIAL = ".partial"  # the suffix of a file that is still being written
_STAMP_KEYS = ("ETag", "etag", "mtime", "LastModified", "created")  # each remote back end gives some of these


class FileInfo(NamedTuple):
    """What a folder's listing says of one file."""

    size: int  # in bytes
    stamp: str  # changes when the file does


NOT_A_FILE = FileInfo(-1, "")


def printable(name: str) -> str:
    """Return a file name as text, with any bytes that are not UTF-8 written as escapes."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


class Location:
    """A file or folder, given as a local path or an fsspec URL. The methods take names relative to it."""

    def __init__(self, url: str | Path) -> None:
        self.given = str(url)
        self.is_local = "://" not in self.given or self.given.startswith("file://")
        if self.is_local:
            self.fs: Any = LocalFileSystem()
            self.url = self.path = Path(self.given.removeprefix("file://")).expanduser().resolve().as_posix()
            return
        try:
            self.fs, self.path = fsspec.url_to_fs(self.given, use_listings_cache=False)
            self.fs.exists(self.path)
        except Exception as error:  # each back end has its own error for a missing package, login or connection
            raise InputError(f"cannot open {self.given}: {error}") from error
        self.url, self.path = self.given.rstrip("/"), self.path.rstrip("/")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.given!r})"

    def __str__(self) -> str:
        return self.given

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.url.rpartition("/")[0] or "/")

    def join(self, name: str) -> str:
        return f"{self.path}/{name}" if name else self.path

    def exists(self, name: str = "") -> bool:
        return self.fs.exists(self.join(name))

    def open(self, name: str = "") -> IO[bytes]:
        return self.fs.open(self.join(name), "rb")

    def read(self, name: str) -> bytes:
        return Path(self.join(name)).read_bytes() if self.is_local else self.fs.cat_file(self.join(name))

    def read_part(self, name: str, offset: int, length: int) -> bytes:
        """Return `length` bytes of a file, starting at `offset`."""
        if not self.is_local:
            return self.fs.cat_file(self.join(name), offset, offset + length)
        with open(self.join(name), "rb", buffering=0) as file:
            file.seek(offset)
            return file.read(length)

    def write(self, name: str, data: bytes) -> None:
        """Write a file atomically."""
        with self.replacing(name) as file:
            file.write(data)

    def write_together(self, files: Mapping[str, bytes]) -> None:
        """Write several files, by name. None is replaced until all are on the disk, and the first is replaced last."""
        with contextlib.ExitStack() as stack:
            for name, data in files.items():
                file = stack.enter_context(self.replacing(name))
                file.write(data)
                self._flush(file)

    def _flush(self, file: IO[bytes]) -> None:
        if self.is_local:
            file.flush()
            os.fsync(file.fileno())

    @contextlib.contextmanager
    def replacing(self, name: str) -> Iterator[IO[bytes]]:
        """Open a file for an atomic write: a reader sees all of it or none of it, even after a crash."""
        parent, slash, base = name.rpartition("/")
        partial = self.join(f"{parent}{slash}.{base}.{uuid.uuid4().hex[:8]}{PARTIAL}")
        try:
            with self.fs.open(partial, "wb") as file:
                yield file
                self._flush(file)
            self.fs.mv(partial, self.join(name))
        except BaseException as error:
            with contextlib.suppress(OSError):
                self.fs.rm_file(partial)
            if isinstance(error, OSError):
                cause = error.strerror or error
                raise CurateError(
                    f"cannot write {name} in {self}: {cause}; mend that and run the command again"
                ) from error
            raise

    def remove_partials(self, folder: str = "", except_for: str | None = None) -> None:
        """Remove the partial files that killed writers have left in a folder.

        The partial files of the file `except_for` stay, because a running process may be writing them.
        """
        for name in self.names(folder):
            if name.endswith(PARTIAL) and not (except_for and name.startswith(f".{except_for}.")):
                self.fs.rm_file(self.join(f"{folder}/{name}".lstrip("/")))

    def names(self, folder: str = "") -> list[str]:
        """Return the sorted names in a folder, or an empty list if it is not a folder."""
        return sorted(self.listing(folder, stamps=False)) if self.fs.isdir(self.join(folder)) else []

    def listing(self, folder: str = "", stamps: bool = True) -> dict[str, FileInfo | None]:
        """Return a folder's entries by name: the size and stamp of each file, and None for each folder.

        Without `stamps`, a local listing is faster, and gives every regular file a size of 0 and an empty stamp.
        """
        if self.is_local:
            with os.scandir(self.join(folder)) as entries:
                return {entry.name: _size_and_stamp(entry, stamps) for entry in entries}
        return {
            entry["name"].rsplit("/", 1)[-1]: _remote_size_and_stamp(entry)
            for entry in self.fs.ls(self.join(folder), detail=True)
            if entry["name"].rstrip("/") != self.join(folder)
        }


def _remote_size_and_stamp(entry: dict[str, Any]) -> FileInfo | None:
    """Return the size and stamp of an entry in an fsspec listing, or None for a folder."""
    if entry["type"] == "directory":
        return None
    return FileInfo(entry["size"], str([entry.get(key) for key in _STAMP_KEYS]))


def _size_and_stamp(entry: os.DirEntry, stamp: bool) -> FileInfo | None:
    """Return the size and stamp of a local entry, or None for a folder.

    The stamp includes the change time, because copying tools can restore the modification time.
    """
    try:
        if entry.is_dir():
            return None
        if not entry.is_file():  # a broken link, a pipe or a device
            return NOT_A_FILE
        if not stamp:
            return FileInfo(0, "")
        status = entry.stat()
    except OSError:  # a link to itself, or into a folder without read permission
        return NOT_A_FILE
    return FileInfo(status.st_size, f"{status.st_mtime_ns}:{status.st_ctime_ns}")

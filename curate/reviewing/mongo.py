"""A private MongoDB on loopback that ends when this process does, however it ends."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from curate.errors import CurateError, InputError


def find_mongod(fiftyone: Path) -> str:
    found = shutil.which("mongod", path=fiftyone / "db" / "bin") or shutil.which("mongod")
    if found is None:
        raise InputError(
            "the App needs MongoDB; run: micromamba install -c conda-forge mongodb (or give --database-uri)"
        )
    return found


@contextlib.contextmanager
def server(fiftyone: Path, folder: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "db").mkdir()
    log = folder / "mongod.log"
    command = [
        find_mongod(fiftyone),
        "--dbpath",
        str(folder / "db"),
        "--bind_ip",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    command += ["--wiredTigerCacheSizeGB", "0.5", *(["--nounixsocket"] if os.name == "posix" else [])]
    # In its own session, so that Ctrl-C leaves the database up for the last sweep of tags.
    with (
        log.open("wb") as output,
        subprocess.Popen(
            [sys.executable, "-m", __name__, *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as keeper,
    ):
        while not _listening(port):
            if keeper.poll() is not None:
                raise CurateError(f"{command[0]} did not start: {log.read_text(errors='replace').strip()[-300:]}")
            time.sleep(0.1)
        yield f"mongodb://127.0.0.1:{port}"


def check(uri: str) -> None:
    from pymongo import MongoClient, errors

    try:
        client: MongoClient
        with MongoClient(uri, serverSelectionTimeoutMS=5000) as client:
            client.admin.command("ping")
    except (errors.PyMongoError, ValueError) as error:  # the URI may hold a password, so it is not repeated
        raise InputError(f"MongoDB does not answer ({type(error).__name__}); check --database-uri") from error


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _keep(command: list[str]) -> None:
    """Run mongod until the pipe from the review closes. Its data is scratch, so it need not stop gracefully."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as mongod:

        def stop_at_end_of_input() -> None:
            os.read(0, 1)
            mongod.kill()

        threading.Thread(target=stop_at_end_of_input, daemon=True).start()


if __name__ == "__main__":
    _keep(sys.argv[1:])

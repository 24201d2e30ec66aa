import contextlib
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import pytest
from distributed import Client

from tests.kit import (
    CLONE,
    alive,
    assert_same_ears,
    curate,
    free_port,
    images_of,
    info_of,
    listening,
    make_people,
    started,
    wait_for,
)


class Build(NamedTuple):
    photos: Path
    run: Path


@pytest.fixture(scope="module")
def large_build(tmp_path_factory):
    """Return enough photos for several shards, and their undisturbed run."""
    folder = tmp_path_factory.mktemp("large_build")
    curate("build", "--root", make_people(folder / "photos", each=50), "--out", folder / "run")
    return Build(folder / "photos", folder / "run")


def shards_of(run):
    return sorted(run.glob("shards/*.parquet"))


def test_the_driver_killed_at_random_moments(large_build, tmp_path):
    build, moments = ("--root", large_build.photos, "--out", tmp_path / "run"), random.Random(0)
    for attempt in range(3):
        with started("curate.build", *build) as driver:
            wait_for(lambda: shards_of(tmp_path / "run") if attempt == 2 else (tmp_path / "run/.lock").exists())  # noqa: B023
            delay = moments.uniform(0, 2.5)
            if attempt != 2:
                time.sleep(delay)
            children = driver.children(recursive=True)
            driver.kill()
            wait_for(lambda: not alive(children))  # noqa: B023
    curate("build", *build)
    assert info_of(tmp_path / "run")["last_build"]["photos_measured"] < 400
    assert_same_ears(tmp_path / "run", large_build.run)
    assert not list((tmp_path / "run").rglob("*.partial"))


def test_a_killed_worker_and_a_second_build(large_build, tmp_path):
    build = ("--root", large_build.photos, "--out", tmp_path / "run")
    with started("curate.build", *build, "--workers", 2) as driver:
        wait_for(lambda: shards_of(tmp_path / "run"))
        assert listening(driver) == {"127.0.0.1"}
        max(driver.children(recursive=True), key=lambda child: child.memory_info().rss).kill()
        assert "another process is writing" in curate("build", *build, status=2)
        assert driver.wait(180) == 0, driver.stdout.read()
    assert_same_ears(tmp_path / "run", large_build.run)


def test_ctrl_c(large_build, tmp_path):
    with started("curate.build", "--root", large_build.photos, "--out", tmp_path / "run", "--workers", 1) as driver:
        wait_for(lambda: shards_of(tmp_path / "run"))
        children = driver.children(recursive=True)
        os.killpg(driver.pid, signal.SIGINT)
        assert driver.wait(60) == 130
        wait_for(lambda: not alive(children))
        assert "Traceback" not in driver.stdout.read()
    assert len(shards_of(tmp_path / "run")) < len(shards_of(large_build.run))
    assert "not finished" in curate("export", tmp_path / "run", "--out", tmp_path / "release", status=2)


CRASH = """
import os
from PIL import Image
plain = Image.open
def crashing(file, *args, **options):
    if file.getvalue().endswith(b"poison"):
        os.kill(os.getpid(), 9)
    return plain(file, *args, **options)
Image.open = crashing
"""


def test_a_photo_that_crashes_every_worker_is_isolated(people, tmp_path):
    shutil.copytree(people / "test", tmp_path / "photos")
    with (tmp_path / "photos/n000003/0005_01.jpg").open("ab") as photo:
        photo.write(b"poison")
    (tmp_path / "sitecustomize.py").write_text(CRASH)
    with started(
        "curate.build", "--root", tmp_path / "photos", "--out", tmp_path / "run", env={"PYTHONPATH": str(tmp_path)}
    ) as driver:
        assert driver.wait(180) == 0, driver.stdout.read()
    images = images_of(tmp_path / "run")
    assert images.status.value_counts().to_dict() == {"ok": 27, "crashed": 1}
    assert images.path[images.status == "crashed"].tolist() == ["n000003/0005_01.jpg"]
    assert (images.detections > 0).sum() == 27


def test_a_disk_that_takes_no_more(people, finished, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    build = ("--root", people, "--out", tmp_path / "run")
    with started("curate.build", *build, preexec_fn=limit_file_size) as driver:
        assert driver.wait(120) == 1
        _subjects, _workers, line = driver.stdout.read().splitlines()
    assert line.startswith("error: cannot write shards/")
    curate("build", *build)
    assert_same_ears(tmp_path / "run", finished)


def test_damaged_shards_are_found_and_redone(large_build, tmp_path):
    run = shutil.copytree(large_build.run, tmp_path / "run")
    cut, flipped = shards_of(run)[:2]
    cut.write_bytes(cut.read_bytes()[:1000])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    assert "run curate build again" in curate(
        "export", run, "--format", "imagefolder", "--out", tmp_path / "crops", status=1
    )
    assert not (tmp_path / "crops").exists()
    assert cut.exists()
    assert flipped.exists()
    curate("build", "--root", large_build.photos, "--out", run)
    assert info_of(run)["last_build"]["photos_measured"] == images_of(run).shard.isin([cut.stem, flipped.stem]).sum()
    assert_same_ears(run, large_build.run)


@pytest.fixture
def cluster(tmp_path):
    """Yield a scheduler's address, and a function that starts a worker for it."""
    port = free_port()
    address, local = (
        f"tcp://127.0.0.1:{port}",
        ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
    )
    with contextlib.ExitStack() as stack:

        def dask(*arguments, **options):
            return stack.enter_context(started("dask", *arguments, *local, stdout=subprocess.DEVNULL, **options))

        dask("scheduler", "--port", port)
        client = stack.enter_context(Client(address, timeout=60, set_as_default=False))

        def worker(**options):
            count = len(client.nthreads())
            process = dask("worker", address, "--nthreads", 1, "--no-nanny", **{"cwd": tmp_path} | options)
            wait_for(lambda: len(client.nthreads()) > count)
            return process

        yield address, worker


def test_workers_join_and_leave_a_running_cluster(large_build, cluster, tmp_path):
    address, worker = cluster
    first = worker()
    with started(
        "curate.build", "--root", large_build.photos, "--out", tmp_path / "run", "--scheduler", address
    ) as driver:
        wait_for(lambda: shards_of(tmp_path / "run"))
        first.suspend()
        worker()
        first.kill()
        assert driver.wait(180) == 0, driver.stdout.read()
    assert_same_ears(tmp_path / "run", large_build.run)


def test_workers_that_cannot_do_the_job_are_reported_first(people, cluster, tmp_path):
    address, worker = cluster
    build = ("build", "--root", people, "--out", tmp_path / "run", "--scheduler", address)
    (tmp_path / "blind").mkdir()
    (tmp_path / "blind/sitecustomize.py").write_text(
        "import os\nplain = os.stat\n"
        f"os.stat = lambda path, **k: plain('/nowhere' if str(path) == {str(people)!r} else path, **k)"
    )
    worker(env={"PYTHONPATH": str(tmp_path / "blind")})
    assert "cannot see the photos" in curate(*build, status=2)
    shutil.copytree(CLONE / "curate", tmp_path / "old/curate")
    (tmp_path / "old/curate/__init__.py").write_text('__version__ = "0.0.1"')
    worker(cwd=tmp_path / "old")
    assert "has earcurate 0.0.1" in curate(*build, status=2)
    assert not shards_of(tmp_path / "run")

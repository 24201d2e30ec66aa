import importlib.util
import os
import shutil
from pathlib import Path
from unittest import mock

# Before any library reads these. The tests see no GPU, so they do the same on every machine; those that are marked
# `gpu` give it back to a process of their own. Test processes that run side by side share the cores.
os.environ.setdefault("CURATE_TEST_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
os.environ["CUDA_VISIBLE_DEVICES"] = ""
if side_by_side := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, os.cpu_count() // int(side_by_side))))

import dask
import pytest
from hypothesis import HealthCheck, settings

from curate.engine.cluster.head_start import start_importing
from tests.kit import curate, has_gpu, make_people, need

settings.register_profile(
    "seeded", derandomize=True, max_examples=40, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("detectron2"):
        need(importlib.util.find_spec("detectron2"), "detectron2 is not installed; see environment.yml")
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def workers_that_have_imported_already():
    """Fork the workers of this process's many builds from one server, as the command does. It saves seconds each."""
    with mock.patch.dict(os.environ):
        start_importing()
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        yield


@pytest.fixture(scope="module")
def worker():
    """The options of a build that uses a worker in this process, which loads the models only once."""
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp", "processes": False}
    with LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        yield ("--scheduler", cluster.scheduler_address)


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("CURATE_TEST_DATA")
    need(folder and Path(folder).is_dir(), "set CURATE_TEST_DATA to the folder of real photos")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    return make_people(tmp_path_factory.mktemp("people") / "photos")


@pytest.fixture(scope="session")
def built_once(people, tmp_path_factory):
    out = tmp_path_factory.mktemp("built") / "run"
    curate("build", "--root", people, "--out", out)
    return out


@pytest.fixture(scope="module")
def finished(built_once, tmp_path_factory):
    """A run of `people`. Each module has its own copy, since even an export leaves a trace in its run."""
    return Path(shutil.copytree(built_once, tmp_path_factory.mktemp("finished") / "run"))


@pytest.fixture
def run(finished, tmp_path):
    return Path(shutil.copytree(finished, tmp_path / "run"))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    need(shutil.which("chromium"), "chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))

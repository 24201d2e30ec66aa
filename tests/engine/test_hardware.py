"""GPUs and Slurm as their documentation describes them, on stand-ins where the real ones are absent."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from distributed import Client

from curate.engine.cluster import slurm
from curate.engine.cluster.hardware import Machine, plan_workers
from curate.engine.job import Job
from curate.engine.settings import Slurm
from curate.engine.worker_side import tasks
from curate.engine.worker_side.loaded_models import models_for
from curate.errors import InputError
from curate.inference import models
from curate.nets.runtimes import devices, eager
from curate.training.placement import half_precision
from tests.kit import curate, info_of, started, wait_for


@pytest.fixture
def old_driver(monkeypatch):
    monkeypatch.setattr(devices, "may_have_gpu", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    devices._probe.cache_clear()
    yield
    devices._probe.cache_clear()


def test_a_gpu_that_cannot_be_used_leaves_the_cpu(old_driver, finished, tmp_path):
    assert "on the CPU: PyTorch sees a GPU but cannot use it" in str(plan_workers(Machine.here(), 10**8))
    refusal = curate("build", "--source", "demo", "--out", tmp_path / "run", "--device", "cuda", status=2)
    assert "cannot use it" in refusal
    small = ("--backbone", "iresnet18", "--size", "32x32", "--steps", 1, "--batch-size", 2)
    printed = curate("train", finished, *small, "--out", tmp_path / "model")
    assert "arcface-cpu.toml" in printed
    assert "using the CPU: PyTorch sees a GPU" in printed


NVIDIA_SMI = """#!/bin/sh
echo "GPU-aa, 1024, Default"; echo "GPU-bb, 80000, Exclusive_Process"; echo "GPU-cc, [N/A], Default"
"""


def test_the_gpus_are_found_with_their_free_memory_and_their_mode(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0,2")
    seen = [
        SimpleNamespace(uuid=uuid, total_memory=5 * 2**30, multi_processor_count=132) for uuid in ("bb", "aa", "cc")
    ]
    monkeypatch.setattr(devices, "gpu_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "get_device_properties", seen.__getitem__)
    machine = Machine(16, 2**37, True, devices.find_gpus)
    assert sorted(plan_workers(machine, 10**7).gpu_of_each_worker) == ["1", "2", "2"]
    with pytest.raises(InputError, match="there is no cuda:3"):
        devices.torch_device("cuda:3")


def test_a_gpus_single_precision_leaves_the_callers_settings_as_they_were(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    before = torch.backends.cudnn.conv.fp32_precision
    with eager._without_tensor_float_or_tuning():
        assert (torch.backends.cudnn.conv.fp32_precision, torch.backends.cudnn.benchmark) == ("ieee", False)
    assert (torch.backends.cudnn.conv.fp32_precision, torch.backends.cudnn.benchmark) == (before, True)


def test_a_gpu_that_only_emulates_bfloat16_takes_float16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation)
    assert half_precision() == torch.float16


def job_for(run, root):
    choice = models.ModelChoice()
    weights, graphs = tuple(choice.weight_digests().values()), tuple(choice.graph_digests().values())
    info = info_of(run)
    version = info["versions"]["earcurate"]
    place = (version, str(run), info["id"], str(root))
    return Job(*place, choice, weights, graphs, info["embedder"], models.Boxes.DETECTED, (), 1, "cpu", "onnx")


def test_a_workers_threads_share_one_detector(finished, tmp_path, monkeypatch):
    loads, load = [], models.load_detector
    monkeypatch.setattr(models, "load_detector", lambda *arguments: loads.append(1) or load(*arguments))
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(models_for, [job_for(finished, tmp_path)] * 8))
    assert len(loads) == 1


def test_a_worker_looks_again_for_photos_that_it_could_not_see(finished, tmp_path):
    job = job_for(finished, tmp_path / "mounted")
    assert "cannot see the photos" in tasks.problem(job)
    (tmp_path / "mounted/ann").mkdir(parents=True)
    assert tasks.problem(job) is None


SBATCH = """#!/bin/sh
setsid sh -c "$(grep -v '^#' "$1")" >/dev/null 2>&1 &
echo "$!" >> "$(dirname "$0")/jobs"
echo "Submitted batch job $!"
"""


def test_a_slurm_job_that_ends_is_replaced(tmp_path, monkeypatch):
    for name, script in {"sbatch": SBATCH, "scancel": '#!/bin/sh\n/bin/kill -9 -- "-$1"; true\n'}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "CHECK_SECONDS", 0.1)
    options = {
        "cores": 2,
        "processes": 2,
        "memory": "2GB",
        "python": sys.executable,
        "local_directory": str(tmp_path),
        "worker_extra_args": ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        "scheduler_options": {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        slurm.slurm_cluster(Slurm(jobs=1, options=options)) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        first = wait_for(lambda: len(workers := set(client.nthreads())) == 2 and workers)
        time.sleep(0.5)
        os.killpg(int((tmp_path / "jobs").read_text()), signal.SIGKILL)
        wait_for(lambda: len(set(client.nthreads()) - first) == 2)
    assert len((tmp_path / "jobs").read_text().split()) == 2


CTRL_C = """
import os, signal, sys, time
class Interrupting:
    def find_spec(self, name, *rest):
        if name == "LIBRARY" and os.getpid() == os.getpgid(0):  # the driver; like a terminal, it signals the group
            os.killpg(0, signal.SIGINT)
            time.sleep(60)
sys.meta_path.insert(0, Interrupting())
"""


@pytest.mark.parametrize("module", [("curate", "build"), ("curate.build",)])
@pytest.mark.parametrize("library", ["pydantic_core", "pyarrow"])
def test_ctrl_c_while_libraries_load(people, tmp_path, module, library):
    (tmp_path / "sitecustomize.py").write_text(CTRL_C.replace("LIBRARY", library))
    with started(*module, "--root", people, "--out", tmp_path / "run", env={"PYTHONPATH": str(tmp_path)}) as driver:
        printed = driver.communicate(timeout=60)[0]
    assert (driver.returncode, printed) == (130, "interrupted; the same command continues from here\n")

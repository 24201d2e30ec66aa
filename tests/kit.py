"""Real commands, and photos made from the demo's freely licensed portraits."""

import contextlib
import importlib
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np
import pandas as pd
import psutil
import pytest
from PIL import Image

from curate.files.pixels import decode
from curate.sources.demo import portraits

CLONE = Path(__file__).parents[1]
SUBJECTS = {"train": ["007", "=1+1", "José Ñ", "NA", "n000001", "n000002"], "test": ["n000003", "n000004"]}
PHOTOS_EACH = 14
PHOTOS = 8 * PHOTOS_EACH


def need(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def outside(program, *arguments, **options):
    """Run someone else's program, which must succeed. Returns what it printed."""
    need(shutil.which(program), f"{program} is not on the PATH; .ci/run shows how to install it")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def curate(command, *arguments, status=0):
    """Run a command in this process. Returns what it printed; for a failure, its one line of error."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        result = importlib.import_module(f"curate.{command}").main(list(map(str, arguments)))
    assert result == status, out.getvalue() + err.getvalue()
    if not status:
        return out.getvalue()
    lines = [line for line in err.getvalue().splitlines() if not line.endswith((" left", " photos"))]  # progress
    assert len(lines) == 1, lines
    return lines[0]


@contextlib.contextmanager
def started(module, *arguments, env=None, **options):
    """A process in its own group, which is gone afterwards."""
    paths = os.pathsep.join(filter(None, [(env or {}).get("PYTHONPATH"), str(CLONE)]))
    process = psutil.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        env=os.environ | (env or {}) | {"PYTHONPATH": paths},
        start_new_session=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options,
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, 9)
        process.wait()


def with_gpu(script, *arguments):
    """Run Python code in a process that sees the machine's GPUs. Returns what it printed."""
    env = os.environ | {"CUDA_VISIBLE_DEVICES": os.environ["CURATE_TEST_GPUS"], "PYTHONPATH": str(CLONE)}
    return outside(sys.executable, "-c", script, *arguments, env=env)


@cache
def has_gpu():
    return "True" in with_gpu("from curate.nets.runtimes.devices import gpu_count; print(gpu_count() > 0)")


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def alive(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] * (process.status() != psutil.STATUS_ZOMBIE)
    return found


def listening(process):
    """The addresses on which a process and its children listen."""
    sockets = [each for member in (process, *process.children(recursive=True)) for each in member.net_connections()]
    return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@cache
def face():
    """A loose face crop with both ears in view."""
    return decode(portraits()["grace_hopper/grace_hopper.jpg"])[40:400, 85:445]


def ear_crop():
    return face()[130:220, 255:310]


def variant(number):
    """The face turned, scaled and shifted, over blotches that make it another picture."""
    rng = np.random.default_rng(number)
    matrix = cv2.getRotationMatrix2D((180, 180), rng.uniform(-12, 12), rng.uniform(0.95, 1.1))
    matrix[:, 2] += rng.uniform(-12, 12, 2)
    pixels = cv2.warpAffine(face(), matrix, (360, 360), borderMode=cv2.BORDER_REPLICATE)
    pixels[:60], pixels[-60:] = cv2.resize(rng.integers(0, 255, (4, 12, 3), np.uint8), (360, 120)).reshape(
        2, 60, 360, 3
    )
    return pixels


def save(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.ascontiguousarray(pixels)).save(path, **options)
    return path


def save_video(frames, path, rate=25, rotation=0, mirrored=False, codec="libx264"):
    """Write RGB frames as a clip. A player turns them counter-clockwise by `rotation`, and then may mirror them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, {"preset": "veryfast", "crf": "20"} if codec == "libx264" else {})
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for number, pixels in enumerate(frames):
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")))
        container.mux(stream.encode())
    return path


def make_people(root, each=PHOTOS_EACH):
    folders = [root / split / name for split, names in SUBJECTS.items() for name in names]
    for index, folder in enumerate(folders):
        for number in range(each):
            save(variant(index * each + number), folder / f"{number:04d}_01.jpg", quality=92)
    rows = [f'n00000{n}, "Secret_Name, {n}", 14, {int(n < 3)}, {"mf"[n % 2]}' for n in range(1, 5)]
    (root / "identity_meta.csv").write_text("\n".join(["Class_ID, Name, Sample_Num, Flag, Gender", *rows]))
    return root


def ears_of(run):
    return pd.read_parquet(f"{run}/ears.parquet")


def images_of(run):
    return pd.read_parquet(f"{run}/images.parquet")


def info_of(run):
    return json.loads((run / "run.json").read_bytes())


def listed(release, place="automatic"):
    """The ears of a release's automatic or final lists, indexed by id."""
    tables = [pd.read_csv(path, dtype={"folder": str}) for path in sorted((release / place).glob("*.csv"))]
    return pd.concat(table for table in tables if len(table)).set_index("ear_id")


def assert_same_ears(one, other):
    """In the columns that `other` has."""
    columns = ears_of(other).columns.drop(["photo", "shard"])
    tables = [ears_of(run)[columns].sort_values("ear_id", ignore_index=True) for run in (one, other)]
    for table in tables:
        table["mask"] = table["mask"].str["counts"]
    assert tables[0].kept.sum() > 0
    pd.testing.assert_frame_equal(*tables)


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def spreadsheet_forms(table):
    """The same table as spreadsheets save it."""
    plain = table.to_csv(index=False)
    header, body = plain.split("\n", 1)
    european = table.to_csv(index=False, sep=";", decimal=",")
    empty = "," * (len(table.columns) - 1)
    small = [name for name in table.select_dtypes("integer") if table[name].abs().max() < 1000]
    texts = {
        "plain": plain,
        "scientific": table.assign(**{name: table[name].map("{:.2E}".format) for name in small}).to_csv(index=False),
        "semicolons and decimal commas": european,
        "tabs": table.to_csv(index=False, sep="\t"),
        "bom and crlf": "\ufeff" + plain.replace("\n", "\r\n"),
        "old mac": plain.replace("\n", "\r"),
        "blank rows": f"\n{header}\n\n{empty}\n{body}{empty}\n\n",
        "title": f"My ears, checked{empty}\n\n{plain}",
        "separator hint": "sep=;\n" + european,
        "upper-case header": header.upper().replace("_", " ") + "\n" + body,
        "spaces": plain.replace(",", " , "),
        "spare column": plain.replace("\n", ",\n"),
    }
    return {name: text.encode() for name, text in texts.items()} | {
        "windows-1252": european.encode("cp1252"),
        "unicode text": texts["tabs"].replace("\n", "\r\n").encode("utf-16"),
    }

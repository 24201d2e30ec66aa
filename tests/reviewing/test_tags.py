import shutil
import subprocess
import sys

from curate.runs import decisions
from curate.runs.run import Run
from tests.kit import CLONE, need

# FiftyOne connects once per process, so this runs in its own.
SCRIPT = """
import os, sys
from pathlib import Path
from curate.reviewing import mongo
from curate.reviewing.queue import load_queue
from curate.runs.run import Run

run, scratch = Run(sys.argv[1]), Path(sys.argv[2])
with mongo.server(scratch, scratch) as uri:
    os.environ.update(FIFTYONE_DATABASE_URI=uri, FIFTYONE_DO_NOT_TRACK="true")
    from curate.reviewing import dataset, recording

    samples = dataset.create(run, *load_queue(run, 12), scratch)
    crops = samples.load_saved_view("all ears")
    crops[0:1].tag_samples("Reject")
    crops[1:2].tag_labels("left")
    crops.to_patches("ears")[2:3].tag_samples("keep")
    crops[3:4].tag_samples("interesting")
    recording.sweep_tags(samples)
    recording.sweep_tags(samples)
    print(*crops[:3].values("ear_id"), crops.values("verdict")[0], *samples.distinct("tags"), flush=True)
os._exit(0)
"""


def test_tags_on_samples_labels_and_patches_are_recorded_once(run, tmp_path):
    need(shutil.which("mongod"), "mongod is not on PATH")
    done = subprocess.run([sys.executable, "-c", SCRIPT, run, tmp_path], capture_output=True, text=True, cwd=CLONE)
    assert done.returncode == 0, done.stderr
    a, b, c, verdict, tag = done.stdout.splitlines()[-1].split()
    lines = decisions.read(Run(run))[["ear_id", "decision", "side"]].to_numpy().tolist()
    assert sorted(lines) == sorted([[a, "reject", ""], [b, "", "left"], [c, "keep", ""]])
    assert (verdict, tag) == ("rejected", "interesting")

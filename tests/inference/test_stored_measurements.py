"""A shard that exists is not measured again. So a change to any measurement must raise a version.

After raising it, store the new measurements with `python -m tests.inference.test_stored_measurements`.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from curate.curation import crops, vectors
from curate.engine.job import MEASURE_VERSION
from curate.files.pixels import decode
from curate.inference.quality import EMBED_VERSION
from curate.sources.demo import portraits
from tests.kit import curate, face, save

STORED = Path(__file__).with_name("demo_measurements.json")
# How far other processors and library versions may move each number. Whatever is not here must be equal.
TOLERANCES = {
    "score ear_nonear side_score head_gap head_lead mask_per ratio": 0.005,
    "head_x head_y crop_brightness": 0.3,
    "angle axis_top_x axis_top_y axis_bottom_x axis_bottom_y aligned_x aligned_y aligned_width aligned_height": 0.3,
    "quality embedding": 0.02,
    "yaw": 2,
}
OF_THE_EMBEDDER = ["quality", "yaw", "embedding"]


def measured(folder):
    """Return the measurements, by column, of the demo portraits and of four altered views of one of them."""
    photos = {Path(name).stem: decode(data) for name, data in portraits().items()}
    photos |= {"small": face()[::2, ::2], "mirrored": face()[:, ::-1], "close-up": face()[110:240, 240:330]}
    photos["wide"] = np.pad(face(), ((400, 400), (700, 700), (0, 0)), "edge")
    for name, pixels in photos.items():
        save(pixels, folder / f"photos/{name}/0.png")
    curate("build", "--source", "folder", "--root", folder / "photos", "--out", folder / "run", "--workers", 1)
    rows = pd.read_parquet(next(folder.glob("run/shards/*.parquet"))).dropna(subset="ear_id")
    rows["crop_brightness"] = [crops.from_png(png).mean() for png in rows.crop]
    rows["embedding"] = [vectors.unit(np.frombuffer(packed, np.int8))[:16].round(3) for packed in rows.embedding]
    rows = rows.drop(columns=["crop", "mask", "thumbnail", "embedder", "content_hash", "bytes", "path", "erased"])
    return {name: json.loads(values.to_json(orient="values", double_precision=4)) for name, values in rows.items()}


def test_the_measurements_are_those_that_the_versions_stand_for(tmp_path):
    stored, now = json.loads(STORED.read_text()), measured(tmp_path)
    assert stored.pop("versions") == [MEASURE_VERSION, EMBED_VERSION], __doc__
    assert now.keys() == stored.keys()
    tolerances = {name: tolerance for names, tolerance in TOLERANCES.items() for name in names.split()}
    for name, expected in stored.items():
        version = "EMBED_VERSION" if name in OF_THE_EMBEDDER else "MEASURE_VERSION"
        advice = f"{name} has changed. Unless the weights have, raise {version}. {__doc__}"
        if name in tolerances:
            assert np.array(now[name]) == pytest.approx(np.array(expected), abs=tolerances[name]), advice
        else:
            assert now[name] == expected, advice


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        columns = {"versions": [MEASURE_VERSION, EMBED_VERSION]} | measured(Path(scratch))
    lines = [f" {json.dumps(name)}: {json.dumps(values)}" for name, values in columns.items()]
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")

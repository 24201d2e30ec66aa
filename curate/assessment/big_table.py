"""A run the size of all VGGFace2, generated from a small real one."""

import os

import numpy as np
import pandas as pd
import pyarrow as pa

from curate.cleaning import gathering
from curate.cleaning.duplicates import by_ear
from curate.engine.building import workers_without_models
from curate.engine.cluster.workers import Workers
from curate.engine.settings import BuildSettings
from curate.options import validate
from curate.runs import embeddings, schema, shards, tables
from curate.runs.run import BATCH_ROWS, EARS, IMAGES, Run
from curate.sources.vggface2_tables import VGGFace2Tables

PHOTOS_PER_SUBJECT = 363
EARS_PER_PHOTO = 3 / 3.3
TEST_SHARE = 500 / 9131
_HASH_BYTES = 32
_PHOTOS_PER_COPY = 50
_STAGED = "generated.parquet"
_REJECTED_SHARE = 0.05


def generate(real: Run, run: Run, count: int) -> None:
    """Write a run of `count` photos by repeating a real run's rows under new subjects.

    The perceptual hashes are random, and 2% of them are near copies. Each repetition has its own links to the real
    shards, so crops are as scattered as in a run of this size.
    """
    rng = np.random.default_rng(0)
    os.makedirs(run.join(shards.FOLDER))
    with real.parquet(IMAGES) as images, real.parquet(EARS) as found:
        photos, ears = images.read(), found.read()
    best = np.argsort(-ears["ear_nonear"].to_numpy(), kind="stable")[: round(EARS_PER_PHOTO * len(photos))]
    ears = ears.take(np.sort(best))
    names = [name.removeprefix("photo_") for name in schema.PHOTO_MEASURES.names] + ["shard"]
    with run.writer(_STAGED, photos.select(names).schema) as photo_writer, run.writer(EARS, schema.EARS) as ear_writer:
        waiting: list[pa.Table] = []
        for start in range(0, count, len(photos)):
            numbers = np.arange(start, start + len(photos))
            hashes = rng.integers(0, 256, (len(photos), _HASH_BYTES), np.uint8)
            originals, copies = hashes[0::_PHOTOS_PER_COPY], hashes[1::_PHOTOS_PER_COPY]
            one_bit = np.eye(_HASH_BYTES, dtype=np.uint8)[3]
            copies[:] = originals[: len(copies)] ^ one_bit
            subjects = numbers // PHOTOS_PER_SUBJECT
            placed = {
                "split": pa.array(np.where(subjects < TEST_SHARE * count / PHOTOS_PER_SUBJECT, "test", "train")),
                "folder": pa.array([f"n{subject:06d}" for subject in subjects]),
                "file_img": pa.array([f"{number % PHOTOS_PER_SUBJECT:04d}_01.jpg" for number in numbers]),
                "shard": pa.array([f"{start}-{name}" for name in photos["shard"].to_pylist()]),
            }
            for name in set(photos["shard"].to_pylist()):
                os.link(real.join(f"shards/{name}.parquet"), run.join(f"shards/{start}-{name}.parquet"))
            own_hashes = {
                "perceptual_hash": pa.array([row.tobytes().hex() for row in hashes]),
                "content_hash": pa.array([f"{number:032x}"[::-1] for number in numbers]),
            }
            photo_writer.write_table(_with(photos.select(names), placed | own_hashes))
            of_ear = {name: column.take(ears["photo"]) for name, column in placed.items()}
            waiting.append(_with(ears, of_ear | {"photo": pa.array(ears["photo"].to_numpy() + start, pa.int32())}))
            if sum(map(len, waiting)) >= BATCH_ROWS // 4 or start + len(photos) >= count:
                ear_writer.write_table(pa.concat_tables(waiting))
                waiting = []
    run.write_record(real.record().replace(lookalikes=None))


def find_copies(run: Run, worker_count: int | None) -> None:
    """Find duplicate photos by their hashes, as a build does after measuring."""
    with run.parquet(_STAGED) as file, _workers(run, worker_count) as workers:
        gathering.write_photos(run, file.read(), VGGFace2Tables(), workers.map)


def find_copies_by_ears(run: Run, worker_count: int | None) -> None:
    """Find duplicate photos by their ears' embeddings, as a build does."""
    with _workers(run, worker_count) as workers:
        by_ear.add_to_photos(run, embeddings.read(run, workers.map), workers.map)


def _workers(run: Run, count: int | None) -> Workers:
    return workers_without_models(run, run.record(), validate(BuildSettings, {"workers": count}))


def give_own_ids(run: Run) -> None:
    """Give each ear a unique id, since releases are compared by ear ids. After this the crops cannot be found."""
    count = len(run.arrow(EARS, ["photo"]))
    numbers = np.random.default_rng(0).integers(0, 2**63, count)
    tables.replace_columns(run, EARS, pd.DataFrame({"ear_id": [f"e{number:016x}" for number in numbers]}))


def reject_some(run: Run) -> None:
    """Reject a few kept ears, so that the next release differs."""
    ears = run.frame(EARS, ["kept", "selected", "reason"])
    rejected = ears.kept & (np.random.default_rng(0).random(len(ears)) < _REJECTED_SHARE)
    ears.loc[rejected, ["kept", "selected", "reason"]] = [False, False, "review"]
    tables.replace_columns(run, EARS, ears)


def _with(table: pa.Table, columns: dict[str, pa.Array]) -> pa.Table:
    """Return the table with these columns replaced."""
    return pa.table({name: columns.get(name, table[name]) for name in table.column_names}).cast(table.schema)

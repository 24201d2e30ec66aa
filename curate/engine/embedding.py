"""Give finished shards the embeddings that they lack. It needs neither the photos nor a detector."""

import logging
import time
from collections.abc import Sequence

from curate.command import PROGRESS_LOG
from curate.engine.job import Job
from curate.engine.settings import BuildSettings
from curate.errors import CurateError
from curate.runs.embeddings import shard_lacks_some
from curate.runs.run import Run

log = logging.getLogger(__name__)
progress = logging.getLogger(PROGRESS_LOG)

_LINE_SECONDS = 10


def embed_missing(job: Job, settings: BuildSettings, names: Sequence[str]) -> None:
    run = Run(job.run)
    lacking = [name for name in names if shard_lacks_some(run, name, job.embedder)]
    if not lacking:
        return
    from distributed import KilledWorker, as_completed

    from curate.engine.cluster import connect
    from curate.engine.worker import embed_shard

    log.info(f"adding quality and embeddings from the stored crops of {len(lacking):,} shards")
    with connect(settings, job) as client:
        futures = [client.submit(embed_shard, job, name, pure=False) for name in lacking]
        printed = time.monotonic()
        for done, future in enumerate(as_completed(futures, loop=client.loop), 1):
            if future.status == "cancelled" or isinstance(future.exception(), KilledWorker):
                raise CurateError("a worker or the scheduler was lost; the same command continues from here")
            future.result()
            if time.monotonic() - printed > _LINE_SECONDS:
                progress.info(f"{done:,} of {len(lacking):,} shards")
                printed = time.monotonic()

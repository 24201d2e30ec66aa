"""Write an export as WebDataset shards: tar files with a crop, a class number and a JSON file for each ear."""

import contextlib
import io
import itertools
import json
import math
import tarfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from curate.exports import contents
from curate.exports.contents import RunPart
from curate.exports.imagefolder import class_name
from curate.files.pixels import to_png
from curate.runs.ear_crops import ear_pixels
from curate.runs.schema import StoredEar

EARS_PER_TAR = 10_000
_METADATA = ("ear_id", "subject", "folder", "file_img", "side", "angle", "x", "y", "x2", "y2", "score", "ear_nonear")


def write_webdataset(parts: Sequence[RunPart], out: Path, final: bool, aligned: bool, classes: str) -> int:
    """Write the tar files of each split and `classes.json`, and return the number of ears."""
    labels = contents.frame(parts, ["split", "subject", "side"], final).drop_duplicates()
    class_names = {
        split: sorted({class_name(ear.subject, ear.side, classes) for ear in group.itertuples()})
        for split, group in labels.groupby("split")
    }
    (out / "classes.json").write_text(json.dumps(class_names, indent=1) + "\n")
    class_numbers = {(split, name): number for split, names in class_names.items() for number, name in enumerate(names)}
    counts: Counter[str] = Counter()
    tars: dict[str, tarfile.TarFile] = {}
    with contextlib.ExitStack() as stack:
        for ear, png in itertools.chain.from_iterable(part.crops(final) for part in parts):
            index, position = divmod(counts[ear.split], EARS_PER_TAR)
            if position == 0:
                if index:
                    tars[ear.split].close()
                tars[ear.split] = stack.enter_context(tarfile.open(out / f"{ear.split}-{index:06d}.tar", "w"))
            for suffix, data in (
                ("png", to_png(ear_pixels(ear, png, aligned))),
                ("cls", str(class_numbers[ear.split, class_name(ear.subject, ear.side, classes)]).encode()),
                ("json", json.dumps(_metadata(ear)).encode()),
            ):
                member = tarfile.TarInfo(f"{ear.ear_id}.{suffix}")
                member.size = len(data)
                tars[ear.split].addfile(member, io.BytesIO(data))
            # A TarFile keeps an entry for each file that it has written, which only costs memory here.
            tars[ear.split].members.clear()  # type: ignore[attr-defined]
            counts[ear.split] += 1
    return counts.total()


def _metadata(ear: StoredEar) -> dict[str, object]:
    """Return the content of an ear's JSON file."""
    quality = None if math.isnan(ear.quality) else ear.quality
    marks = {"quality": quality, "identity_doubtful": ear.identity_doubtful}
    return {name: getattr(ear, name) for name in _METADATA} | marks

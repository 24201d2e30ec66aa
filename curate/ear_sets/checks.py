"""Open the sets of a command that scores or learns ears, and check that they are what it takes them for."""

import logging
import shlex
from collections import Counter
from collections.abc import Sequence

import numpy as np

from curate.ear_sets.ear_set import EarSet
from curate.ear_sets.reading import PUBLISHED
from curate.ear_sets.resolving import Split, open_set
from curate.errors import InputError
from curate.files.location import printable
from curate.files.spreadsheet import ColumnNames
from curate.inference.portraits import MAX_SAMPLE_IMAGES, Shown, what_is_shown

log = logging.getLogger(__name__)


def open_checked(
    specs: Sequence[str], split: Split, columns: ColumnNames, final: bool = False, labelled: bool = True
) -> list[EarSet]:
    """Return one split of each set, after both checks of this module."""
    sets = [open_set(spec, split, final, labelled, columns) for spec in specs]
    for ears in sets:
        check_are_ears(ears)
        name_unused_tables(ears)
    return sets


def check_are_ears(ears: EarSet) -> None:
    """Refuse a set of files if most of a sample of them are photos of whole heads. Warn if they seem to be no ears."""
    if ears.has_model_labelled_sides:  # a build has cut them out
        return
    positions = np.unique(np.linspace(0, len(ears.table) - 1, MAX_SAMPLE_IMAGES).astype(int))
    sample = ears.subset(ears.table.index[positions].tolist())
    shown: Counter[Shown] = sum((what_is_shown(batch.crops) for batch in sample.batches()), Counter())
    folder = shlex.quote(printable(str(ears.folder)))
    if 2 * shown[Shown.HEAD] > shown.total():
        raise InputError(
            f"{folder} holds photos of heads, not crops of ears ({shown[Shown.HEAD]} of {shown.total()} looked at); "
            f"find the ears first, with curate build --source folder --root {folder} --out RUN, and give RUN instead"
        )
    if 2 * shown[Shown.EAR] < shown.total() and ears.origin not in PUBLISHED:
        log.warning(
            f"{folder} may not hold ears: the ear classifier knows {shown[Shown.EAR]} of {shown.total()} images as one"
        )


def name_unused_tables(ears: EarSet) -> None:
    """Warn of the tables in a set's folder that are not read."""
    if unused := ears.unused_tables:
        log.warning(
            f"not used: {', '.join(map(printable, unused))} in {printable(str(ears.folder))}; give a table of the "
            "images in place of the folder, or a list of pairs to verify as --pairs"
        )

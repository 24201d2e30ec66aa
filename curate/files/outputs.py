"""The folders that earcurate writes, and how to tell them from a user's own folders."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from curate.errors import InputError
from curate.files.location import Location
from curate.files.pixels import is_litter

EXPORT_MARK = ".curate-export"
TRAINING_MARK = ".curate-training"
EXPERIMENT_MARK = ".curate-experiment"
VERIFICATION_MARK = ".curate-verification"  # it lists the files that the next verification may remove


@dataclass(frozen=True)
class Output:
    """A kind of output folder.

    A folder of this kind has all the entries of at least one set in `signs`. If `only` is given, it has no entries
    outside `only`.
    """

    name: str
    signs: tuple[set[str], ...]
    only: set[str] | None = None

    def fits(self, entries: Collection[str]) -> bool:
        """Return whether a folder with these entries is of this kind."""
        has_nothing_else = self.only is None or all(name in self.only or is_litter(name) for name in entries)
        return any(all(name in entries for name in sign) for sign in self.signs) and has_nothing_else


RUN = Output("a run", ({"run.json", "shards"}, {"run.json", ".lock"}, {"run.json", "ears.parquet"}))
EXPORT = Output("an export", ({EXPORT_MARK},))
MODEL = Output("a model in training", ({TRAINING_MARK},))
VERIFICATION_FILES = {
    *(
        f"{name}.csv"
        for name in ("results", "groups", "unread", "discard", "models", "comparisons", "symmetry", "folds")
    ),
    *("table.tex", "report.html"),
}
VERIFICATION = Output(
    "a verification",
    ({VERIFICATION_MARK}, {"embeddings", "results.csv"}),
    only={"embeddings", "figures", "scores", *VERIFICATION_FILES},
)
OVERLAP = Output("a list of shared people", ({"matches.csv", "exclude.csv"},))
EXPERIMENT = Output("an experiment", ({"models", "verifications"}, {"models", "trials.csv"}, {EXPERIMENT_MARK}))
ASSESSMENT = Output("an assessment", ({"builds"},))


def is_output(entries: Collection[str]) -> bool:
    """Return whether a folder with these entries was written by earcurate, and so is not a subject's folder."""
    return any(kind.fits(entries) for kind in (RUN, EXPORT, MODEL, VERIFICATION, OVERLAP))


def claim(out: Location | Path, kind: Output) -> bool:
    """Return whether the folder holds an earlier output of this kind. Raise InputError if it holds anything else."""
    folder = out if isinstance(out, Location) else Location(out)
    if not folder.exists():
        return False
    entries = folder.names()
    if kind.fits(entries):
        return True
    if not folder.fs.isdir(folder.path) or not all(map(is_litter, entries)):
        raise InputError(f"{folder} holds something that is not {kind.name}; choose another --out")
    return False

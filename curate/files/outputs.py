"""The folders that earcurate writes, and how they are told from people's own."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from curate.errors import InputError
from curate.files.location import Location
from curate.files.pixels import is_litter

EXPORT_MARK, TRAINING_MARK, EXPERIMENT_MARK = ".curate-export", ".curate-training", ".curate-experiment"
VERIFICATION_MARK = ".curate-verification"  # it lists the files that the next one may remove


@dataclass(frozen=True)
class Output:
    """A kind of folder. It has all the entries of one of its `signs`, and if `only` is given, nothing but those."""

    name: str
    signs: tuple[set[str], ...]
    only: set[str] | None = None

    def fits(self, entries: Collection[str]) -> bool:
        has_nothing_else = self.only is None or all(name in self.only or is_litter(name) for name in entries)
        return any(all(name in entries for name in sign) for sign in self.signs) and has_nothing_else


RUN = Output("a run", ({"run.json", "shards"}, {"run.json", ".lock"}, {"run.json", "ears.parquet"}))
EXPORT = Output("an export", ({EXPORT_MARK},))
MODEL = Output("a model in training", ({TRAINING_MARK},))
VERIFICATION_FILES = {
    *(f"{name}.csv" for name in ("results", "groups", "unread", "discard", "models", "comparisons", "folds")),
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
    """Whether a folder with these entries is one of ours, and so not a person's."""
    return any(kind.fits(entries) for kind in (RUN, EXPORT, MODEL, VERIFICATION, OVERLAP))


def claim(out: Location | Path, kind: Output) -> bool:
    """Refuse a folder that holds anything but an earlier output of this kind. Returns whether it holds one."""
    folder = out if isinstance(out, Location) else Location(out)
    if not folder.exists():
        return False
    entries = folder.names()
    if kind.fits(entries):
        return True
    if not folder.fs.isdir(folder.path) or not all(map(is_litter, entries)):
        raise InputError(f"{folder} holds something that is not {kind.name}; choose another --out")
    return False

"""Open a training's inputs as sets of ears, and match the people who are in several of them."""

import logging
from dataclasses import replace
from pathlib import Path

import pandas as pd

from curate.ear_sets.checks import open_checked
from curate.ear_sets.ear_set import EarSet
from curate.ear_sets.name_files import read_names
from curate.ear_sets.people import identities, people
from curate.errors import InputError
from curate.files.spreadsheet import ColumnNames
from curate.files.text import counted
from curate.training.train_settings import TrainSettings

log = logging.getLogger(__name__)


def open_inputs(settings: TrainSettings, columns: ColumnNames) -> list[EarSet]:
    """Return a set of ears for each input. A person in one input's test split is left out of all of them."""
    specs = list(dict.fromkeys(settings.inputs))
    opened = dict(zip(specs, open_checked(specs, "train", columns, settings.final, not settings.teacher), strict=True))
    names = {
        spec: read_names(path, [*opened[spec].table.subject.unique(), *opened[spec].test_subjects])
        for spec, path in _name_files(settings).items()
    }
    every_name = [name for by_subject in names.values() for name in by_subject.values()]
    sets, tested = [], set()
    for spec, ears in opened.items():
        own_names = names.get(spec, {})
        sets.append(replace(ears, table=ears.table.assign(person=people(ears.table, own_names, every_name))))
        test = pd.DataFrame({"subject": ears.test_subjects}, dtype="str")
        test["identity"] = identities(test.subject, ears.origin)
        tested |= {*test.identity, *people(test, own_names, every_name)}
    _one_person_per_identity(sets)
    return _without(tested, sets)


def _name_files(settings: TrainSettings) -> dict[str, Path]:
    """Return the file of names that `--names` gives for each input."""
    files = {}
    for given in settings.names:
        matching = [spec for spec in settings.inputs if given.startswith(f"{spec}=")]
        if not matching:
            raise InputError(f"--names {given} should be INPUT=FILE, with INPUT written as it is among the inputs")
        spec = max(matching, key=len)
        files[spec] = Path(given.removeprefix(f"{spec}=")).expanduser()
    return files


def _one_person_per_identity(sets: list[EarSet]) -> None:
    """Give each identity the same `person` in all sets, in place.

    For example, a name that one input gives to a VGGFace2 id also holds for that id in the other inputs.
    """
    every = pd.concat([ears.table[["identity", "person"]].drop_duplicates() for ears in sets])
    named = every[every.person != every.identity].drop_duplicates("identity").set_index("identity").person
    for ears in sets:
        ears.table["person"] = ears.table.identity.map(named).astype("str").fillna(ears.table.person)
    inputs_per_person = pd.concat([ears.table.person.drop_duplicates() for ears in sets]).value_counts()
    if shared := (inputs_per_person > 1).sum():
        log.info(f"{counted(shared, 'person is', 'people are')} in more than one input; each counts once")


def _without(tested: set[str], sets: list[EarSet]) -> list[EarSet]:
    """Return the sets without the people and identities in `tested`."""
    left_out, remaining = set(), []
    for ears in sets:
        is_tested = ears.table.person.isin(tested) | ears.table.identity.isin(tested)
        left_out |= set(ears.table.person[is_tested])
        remaining.append(ears.subset(ears.table.index[~is_tested].tolist()))
    if left_out:
        log.info(f"left out: {counted(len(left_out), 'person who is', 'people who are')} in an input's test split")
    return remaining

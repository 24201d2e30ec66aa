"""`--without`: leave out the people who may be in another set, and record that search with the model."""

import logging

from curate.ear_sets.ear_set import EarSet
from curate.errors import InputError
from curate.evaluation.provenance import Search, fingerprint, searches_of
from curate.evaluation.shared_people import people_who_may_be_in
from curate.files.text import counted
from curate.training.train_settings import TrainSettings

log = logging.getLogger(__name__)


def leave_out(sets: list[EarSet], others: list[EarSet], settings: TrainSettings) -> tuple[list[EarSet], list[Search]]:
    """Return the sets without the people who may be in the `others`, and the searches that hold for the model.

    Someone who is found in one input is left out of all of them.
    """
    left_out: set[str] = set()
    searches = []
    for other in others:
        found = {person for ears in sets if len(ears.table) for person in people_who_may_be_in(ears, other)}
        log.info(f"left out: {counted(len(found), 'person', 'people')} who may be in {other.name}")
        left_out |= found
        search = Search(other.name, fingerprint(other), len(found))
        if _holds_for_earlier_models(search, settings):
            searches.append(search)
    remaining = [ears.subset(ears.table.index[~ears.table.person.isin(left_out)].tolist()) for ears in sets]
    if left_out and not any(len(ears.table) for ears in remaining):
        raise InputError("--without leaves no one to train on; is its set one of the inputs?")
    return remaining, searches


def _holds_for_earlier_models(search: Search, settings: TrainSettings) -> bool:
    """Return whether the initial model and the teacher, if there are any, were also trained without these people."""
    subjects = set(search.fingerprint.split())
    for model in settings.earlier_models:
        if not any(subjects <= set(earlier.fingerprint.split()) for earlier in searches_of(model)):
            log.warning(f"{model.path.name} may have learned people of {search.name}, so this search is not recorded")
            return False
    return True

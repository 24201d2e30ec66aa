"""A run's stored settings are the baseline of its next build. Options change them, and each change is logged."""

import logging
from typing import Any

from curate.engine.settings import RULES_BY_SOURCE, BuildSettings
from curate.files.location import Location
from curate.options import validate
from curate.runs import migrations
from curate.runs.record import RunRecord
from curate.runs.run import IMAGES, Run
from curate.runs.settings import Rules
from curate.sources.layouts import EarlierReading

log = logging.getLogger(__name__)


def remembered(settings: BuildSettings, record: RunRecord | None) -> BuildSettings:
    """Return the settings, with the run's stored values for the options that were not given."""
    given = {name: getattr(settings, name) for name in settings.model_fields_set} | {"out": settings.out_url}
    source = given.get("source") or (record.source if record else settings.meant_source)
    baseline: dict[str, Any] = validate(Rules, RULES_BY_SOURCE[source]).model_dump()
    baseline["source"] = source
    if record is None:
        return validate(BuildSettings, baseline | given)
    baseline["subject_pattern"] = record.subject_pattern
    if not settings.reset_rules:
        baseline |= record.rules.model_dump() | {"search_size": record.search_sizes} | (record.model_folders or {})
        baseline["frames_per_second"] = record.frames_per_second
    if not (settings.root or settings.filter_only) and _is_still_at_its_root(settings, record):
        given["root"] = record.root
    result = validate(BuildSettings, baseline | given)
    _log_changes(record.rules, result.rules)
    return result


def earlier_reading(run: Run, record: RunRecord | None, has_tables: bool) -> EarlierReading:
    """Return how the last build interpreted the source's folders."""
    if record is None or not has_tables:
        return EarlierReading()
    layout = record.layout or migrations.layout_of_format_1(record, run.rows(IMAGES, [0]).iloc[0])
    subjects = frozenset(run.frame(IMAGES, ["folder"]).folder.unique())
    return EarlierReading(layout.wrappers, layout.loose_subject, subjects)


def _is_still_at_its_root(settings: BuildSettings, record: RunRecord) -> bool:
    """Return whether to keep the run's stored root.

    If that root is gone and the default folder exists, the photos may have moved there.
    """
    default_root = settings.model_copy(update={"source": record.source}).root_url
    return record.root is not None and (Location(record.root).exists() or not Location(default_root).exists())


def _log_changes(before: Rules, after: Rules) -> None:
    for name, value in after:
        if value != getattr(before, name):
            log.info(f"--{name.replace('_', '-')} changes from {getattr(before, name)!r} to {value!r}")

"""A run's stored settings are the baseline of its next build. Options change them, and each change is said."""

import logging
from typing import Any

import pandas as pd

from curate.curation.settings import Rules
from curate.engine.settings import MODEL_OPTIONS, BuildSettings
from curate.files.location import Location
from curate.options import validate
from curate.runs.run import IMAGES, Run
from curate.sources import archives
from curate.sources.layouts import FolderLayout
from curate.sources.photos import Source

log = logging.getLogger(__name__)


def remembered(settings: BuildSettings, info: dict[str, Any] | None) -> BuildSettings:
    """`settings`, with what the run has stored wherever they are silent."""
    given = {name: getattr(settings, name) for name in settings.model_fields_set} | {"out": settings.out_url}
    stored: dict[str, Any] = {}
    if info is not None:
        stored["source"] = info["source"]
        if not (settings.root or settings.filter_only) and _is_still_at_its_root(settings, info):
            given["root"] = info["root"]
        if not settings.reset_rules:
            stored |= info["rules"] | {"search_size": info["search_sizes"]} | info.get("model_folders", {})
    result = validate(BuildSettings, validate(Rules, {}).model_dump() | stored | given)
    if info is not None:
        _log_changes(Rules(**info["rules"]), result.rules)
    return result


def model_folders(settings: BuildSettings) -> dict[str, str | None]:
    """By option; None for a shipped model."""
    folders = {name: getattr(settings, name) for name in MODEL_OPTIONS}
    return {name: str(folder.expanduser().resolve()) if folder else None for name, folder in folders.items()}


def _is_still_at_its_root(settings: BuildSettings, info: dict[str, Any]) -> bool:
    """If not, and the default folder exists, the photos may have moved there."""
    default_root = settings.model_copy(update={"source": info["source"]}).root_url
    return bool(info["root"]) and (Location(info["root"]).exists() or not Location(default_root).exists())


def _log_changes(before: Rules, after: Rules) -> None:
    for name, value in after:
        if value != getattr(before, name):
            log.info(f"--{name.replace('_', '-')} changes from {getattr(before, name)} to {value}")


def layout_to_record(source: Source) -> dict[str, Any]:
    layout = source.layout
    return {"wrappers": layout.wrappers, "loose_subject": layout.root_name} if isinstance(layout, FolderLayout) else {}


def recorded_layout(run: Run, info: dict[str, Any] | None, has_tables: bool) -> dict[str, Any]:
    """Arguments of `Source`. A run from 0.1.0 has not recorded them, but shows them in the path of any photo."""
    if info is None or "layout" in info:
        return info["layout"] if info else {}
    if info["source"] != "folder" or info["as_released"] or not has_tables:
        return {}
    photo = run.rows(IMAGES, [0], ["path", "source_split", "folder", "file_img"]).iloc[0]
    above = photo.path.removesuffix(photo.file_img).split("/")[:-1]
    if above[-1:] == [photo.folder]:
        above = above[: -1 if pd.isna(photo.source_split) else -2]
    root_name = info["root"].rpartition("/")[2]
    return {"wrappers": above, "loose_subject": archives.stem(root_name) or root_name}

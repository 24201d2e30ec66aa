"""How the App first looks: its colours and its sidebar."""

import itertools

import fiftyone as fo
from fiftyone.core.odm.dataset import ActiveFields

from curate.reviewing.ear_cards import status
from curate.runs.reasons import REASONS

# By whether an ear is kept, and whether a person has decided that.
_CHIP_COLOURS = {(True, False): "#3c5a48", (False, False): "#6b4347", (True, True): "#00a152", (False, True): "#e5173f"}
_BOX_COLOURS = {True: "#00e676", False: "#ff1744"}  # by whether an ear is kept
_SIDEBAR = {
    "review": ["verdict", "reason", "subject", "side", "quality", "yaw", "reviewed", "identity_score", "doubt"],
    "labels": ["ears", "status"],
    "measurements": ["ear_nonear", "side_score", "height", "width", "ratio", "mask_per", "angle"],
    "photo": ["split", "file_img", "kind", "views"],
    "tags": ["tags", "_label_tags"],
}
_OPEN_GROUPS = ("review", "labels")


def apply(dataset: fo.Dataset) -> None:
    """Save the review's colours and sidebar groups in the dataset."""
    config, fields = dataset.app_config, dataset.get_field_schema()
    boxes, chips = {}, {}
    for reason, side, decided in itertools.product([None, *REASONS], ["left", "right"], [False, True]):
        kept = reason is None
        label = status(kept, reason, side, decided)
        boxes[label] = _BOX_COLOURS[kept]
        chips[label.partition(": ")[0]] = _CHIP_COLOURS[kept, decided]
    config.color_scheme = fo.ColorScheme(
        color_by="value",
        color_pool=["#56647a"],
        opacity=1,
        fields=[
            {"path": "ears", "colorByAttribute": "label", "valueColors": _by_value(boxes)},
            {"path": "status", "valueColors": _by_value(chips)},
        ],
    )
    config.active_fields = ActiveFields(paths=["ears", "status"], exclude=False)
    placed = {path for paths in _SIDEBAR.values() for path in paths}
    groups = {name: [path for path in paths if path in fields or name == "tags"] for name, paths in _SIDEBAR.items()}
    groups["metadata"] = [f"metadata.{name}" for name in ("size_bytes", "mime_type", "width", "height", "num_channels")]
    groups["metadata"] += [path for path in fields if path not in placed and path != "metadata"]
    config.sidebar_groups = [
        fo.SidebarGroupDocument(name=name, paths=paths, expanded=name in _OPEN_GROUPS) for name, paths in groups.items()
    ]
    dataset.save()


def _by_value(colours: dict[str, str]) -> list[dict[str, str]]:
    """Return the colours in the form of FiftyOne's `valueColors`."""
    return [{"value": value, "color": colour} for value, colour in colours.items()]

"""From a button or a tag in the App to the run's decisions file, and back to what the App shows."""

from collections.abc import Iterable
from typing import Any

import fiftyone as fo
import pandas as pd
from fiftyone.core.odm import get_db_conn

from curate.reviewing.dataset import status
from curate.runs import decisions
from curate.runs.run import Run

WORDS = ("keep", "reject", "left", "right", "undo")
_SIDES = ("left", "right")
_TAGS = [form for word in WORDS for form in (word, word.title(), word.upper())]


def record(dataset: fo.Dataset, ear_ids: Iterable[str], word: str) -> int:
    """Write the decision to disk first, then show it. Returns the number of ears."""
    wanted = set(ear_ids)
    samples = get_db_conn()[dataset._sample_collection_name]
    holding = {"ears.detections.ear_id": {"$in": list(wanted)}}
    ears = {
        ear["ear_id"]: ear
        for sample in samples.find(holding)
        for ear in sample["ears"]["detections"]
        if ear["ear_id"] in wanted
    }
    if not ears:
        return 0
    said = {"decision": "" if word in _SIDES else word, "side": word if word in _SIDES else ""}
    decisions.append(Run(dataset.info["run"]), pd.DataFrame(ears.values()).assign(**said))
    for ear_id, ear in ears.items():
        shown = _shown(ear, word)
        label = status(shown["verdict"], shown["side"])
        changes = {f"ears.detections.$.{name}": value for name, value in (shown | {"label": label}).items()}
        samples.update_many({"ears.detections.ear_id": ear_id}, {"$set": changes})
        samples.update_one({"ears.detections.ear_id": ear_id, "kind": "ear"}, {"$set": shown | {"status": label}})
    return len(ears)


def _shown(ear: dict[str, Any], word: str) -> dict[str, Any]:
    now = {
        "verdict": ear["verdict"],
        "reason": ear.get("reason"),
        "side": ear["side"],
        "reviewed": word != "undo",
    }
    changes: dict[str, dict[str, Any]] = {
        "keep": {"verdict": "kept", "reason": None},
        "reject": {"verdict": "rejected", "reason": "review"},
        "undo": {"verdict": "undone", "reason": None, "side": ear["model_side"]},
    }
    return now | changes.get(word, {"side": word})


def sweep_tags(dataset: fo.Dataset) -> None:
    """Record and clear the tags that are decisions: on samples, on labels, and on the patches of a patches view."""
    database = get_db_conn()
    patches = database.list_collection_names(filter={"name": {"$regex": r"^patches\."}})
    tagged = {}
    for name in (dataset._sample_collection_name, *patches):
        labels = "ears" if name in patches else "ears.detections"
        found = list(database[name].find({"$or": [{"tags": {"$in": _TAGS}}, {f"{labels}.tags": {"$in": _TAGS}}]}))
        if found and name in patches:  # a shared database holds other datasets' patches too
            own = set(dataset.values("id"))
            found = [patch for patch in found if str(patch.get("_sample_id")) in own]
        tagged[name] = found
    for tag in _TAGS:
        hits = [
            (name, sample["_id"], ids)
            for name in tagged
            for sample in tagged[name]
            if (ids := _tagged_ears(sample, tag))
        ]
        if hits:
            record(dataset, [ear_id for *_, ids in hits for ear_id in ids], tag.lower())
        for name, key, _ in hits:
            nested = "ears.tags" if name in patches else "ears.detections.$[].tags"
            database[name].update_one({"_id": key}, {"$pull": {"tags": tag, nested: tag}})


def _tagged_ears(sample: dict[str, Any], tag: str) -> list[str]:
    ears = sample["ears"].get("detections", [sample["ears"]])
    # One side cannot be meant for all the ears of a photo; such a tag stays where it is, for the reviewer to see.
    whole = tag in sample["tags"] and (len(ears) == 1 or tag.lower() not in _SIDES)
    return [ear["ear_id"] for ear in ears if "ear_id" in ear and (whole or tag in ear["tags"])]

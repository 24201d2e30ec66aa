"""Keep the App's database and the review in step: verdicts go to the samples, and tags come back as decisions."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import fiftyone as fo
from fiftyone.core.odm import get_db_conn
from pymongo import UpdateMany, UpdateOne
from pymongo.collection import Collection

from curate.reviewing.dataset import of_detection, of_sample
from curate.reviewing.ear_cards import EarCard
from curate.reviewing.review_session import SIDES, ReviewSession, Word

_WORD_OF_TAG: dict[str, Word] = {
    **{"keep": "keep", "kept": "keep", "reject": "reject", "rejected": "reject"},
    **{"left": "left", "right": "right", "undo": "undo"},
}
_DECISION_TAG = re.compile(rf"^\s*({'|'.join(_WORD_OF_TAG)})\s*$", re.IGNORECASE)


class _Tagged(NamedTuple):
    """A sample or patch that carries a decision tag, and the collection that holds it."""

    collection: Collection
    sample: dict[str, Any]
    label_tags: str  # the path at which to update its labels' tags


class Mirror:
    """The link between the FiftyOne dataset in MongoDB and the review session."""

    def __init__(self, dataset: fo.Dataset, session: ReviewSession) -> None:
        self._dataset, self._session, self._database = dataset, session, get_db_conn()
        self._samples = self._database[dataset._sample_collection_name]

    def show(self, changed: list[EarCard]) -> None:
        """Write the verdicts of these cards to the samples and patches that hold their ears."""
        now = {card["ear_id"]: of_detection(card) for card in changed}
        updates = []
        for sample in self._samples.find({"ears.detections.ear_id": {"$in": list(now)}}):
            ears = [ear | now.get(ear.get("ear_id"), {}) for ear in sample["ears"]["detections"]]
            fields = {
                f"ears.detections.{place}.{name}": value
                for place, ear in enumerate(ears)
                for name, value in now.get(ear.get("ear_id"), {}).items()
            }
            fields |= of_sample(sample["kind"], _without_drawn_boxes(ears))
            updates.append(UpdateOne({"_id": sample["_id"]}, {"$set": fields}))
        if not updates:
            return
        self._samples.bulk_write(updates)
        for name in self._patch_collections():
            self._database[name].bulk_write(
                [
                    UpdateMany(
                        {"ears.ear_id": ear_id}, {"$set": {f"ears.{key}": value for key, value in fields.items()}}
                    )
                    for ear_id, fields in now.items()
                ]
            )

    def remove(self, ear_ids: list[str]) -> None:
        """Delete the samples and patches that hold these ears."""
        self._samples.delete_many({"ears.detections.ear_id": {"$in": ear_ids}})
        for name in self._patch_collections():
            self._database[name].delete_many({"ears.ear_id": {"$in": ear_ids}})

    def sweep_tags(self) -> None:
        """Record and clear the tags that are decisions: on samples, on labels, and on the patches of a patches view."""
        tagged = list(self._tagged(self._samples, "ears.detections"))
        for name in self._patch_collections():
            tagged += self._tagged(self._database[name], "ears")
        for tag in sorted({tag for each in tagged for tag in _tags(each.sample) if _DECISION_TAG.match(tag)}):
            word = _WORD_OF_TAG[tag.strip().lower()]
            hits = [each for each in tagged if _tagged_ears(each.sample, tag, word)]
            if hits:
                self._session.decide({ear_id for each in hits for ear_id in _tagged_ears(each.sample, tag, word)}, word)
            for each in hits:
                each.collection.update_one({"_id": each.sample["_id"]}, {"$pull": {"tags": tag, each.label_tags: tag}})

    @staticmethod
    def _tagged(collection: Collection, labels: str) -> Iterator[_Tagged]:
        """Yield the samples with a decision tag on themselves or on one of their `labels`."""
        label_tags = "ears.tags" if labels == "ears" else f"{labels}.$[].tags"
        for sample in collection.find({"$or": [{"tags": _DECISION_TAG}, {f"{labels}.tags": _DECISION_TAG}]}):
            yield _Tagged(collection, sample, label_tags)

    def _patch_collections(self) -> list[str]:
        """Return the names of this dataset's patch collections. A shared database holds other datasets' too."""
        names = self._database.list_collection_names(filter={"name": {"$regex": r"^patches\."}})
        first_patches = {name: self._database[name].find_one({}, ["_sample_id"]) for name in names}
        return [
            name
            for name, patch in first_patches.items()
            if patch and self._samples.find_one(patch.get("_sample_id"), [])
        ]


def _without_drawn_boxes(ears: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the detections that are the run's ears, without any box that the reviewer has drawn."""
    return [ear for ear in ears if "ear_id" in ear]


def _ears(sample: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the ears of a sample, or the one ear of a patch."""
    return _without_drawn_boxes(sample["ears"].get("detections", [sample["ears"]]))


def _tags(sample: dict[str, Any]) -> list[str]:
    """Return the tags of a sample and of its ears."""
    return [tag for holder in (sample, *_ears(sample)) for tag in holder["tags"]]


def _tagged_ears(sample: dict[str, Any], tag: str, word: Word) -> list[str]:
    """Return the ids of the sample's ears that this tag applies to."""
    ears = _ears(sample)
    # One side cannot be meant for all the ears of a photo; such a tag stays where it is, for the reviewer to see.
    whole = tag in sample["tags"] and (len(ears) == 1 or word not in SIDES)
    return [ear["ear_id"] for ear in ears if whole or tag in ear["tags"]]

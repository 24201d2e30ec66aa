"""The FiftyOne dataset of a queue: a sample per crop, and a sample per photo with boxes and outlines."""

import uuid
from collections.abc import Iterator
from typing import Any

import cv2
import fiftyone as fo
import numpy as np
import pandas as pd
from PIL import Image

from curate.curation import masks
from curate.files.text import counted
from curate.reviewing import appearance, ear_cards
from curate.reviewing.pictures import Pictures
from curate.reviewing.queue import BY_SUBJECT, PHOTO_VIEWS
from curate.reviewing.review_session import ReviewSession

_MEASUREMENTS = ("ear_nonear", "side_score", "height", "width", "ratio", "mask_per", "angle", "doubt")
_OPTIONAL_MEASUREMENTS = ("quality", "yaw", "identity_score")
_EAR_HEIGHT_PER_OUTLINE_THICKNESS = 30


def create(session: ReviewSession, pictures: Pictures) -> fo.Dataset:
    """Create the FiftyOne dataset of a review. `pictures` must have written its crops and photos already."""
    ears = session.queued.of_rows(session.queue.listed)
    dataset = fo.Dataset(f"ears-{session.run.record().id[:6]}-{uuid.uuid4().hex[:4]}")
    shown = {card["ear_id"]: card for card in session.cards_of(session.queued.ears.ear_id)}
    samples = [*_crop_samples(ears, shown, pictures), *_photo_samples(session, ears, shown, pictures)]
    for field in ("reason", "views"):  # the first sample's may be empty
        dataset.add_sample_field(field, fo.ListField, subfield=fo.StringField)
    dataset.add_samples(samples, progress=False)
    dataset.add_dynamic_sample_fields()
    for field in ("tags", "ears.detections.tags", "ears.detections.ear_id"):
        dataset.create_index(field)
    _save_views(dataset, session, shows_photos=samples[-1].kind == "photo")
    appearance.apply(dataset)
    return dataset


def of_sample(kind: str, ears: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the fields of a sample that depend on its ears' verdicts.

    Most are lists, so that one filter works for both crops and photos.
    """
    lists = {name: sorted({ear[name] for ear in ears if ear.get(name)}) for name in ("verdict", "reason", "side")}
    reviewed = all(ear["reviewed"] for ear in ears)
    if kind == "ear":
        chips = ears[0]["label"].split(": ")  # a tile is too narrow for both on one line
    else:  # chips for each ear would cover the photo
        mark = ear_cards.DECIDED_MARK if reviewed else ""
        chips = [f"{mark}{sum(ear['verdict'] == 'kept' for ear in ears)}/{len(ears)} kept"]
    views = sorted({name for ear in ears for name in ear["views"]})
    return lists | {"status": chips, "reviewed": reviewed, "views": views}


def of_detection(card: ear_cards.EarCard) -> dict[str, Any]:
    """Return the fields of an ear's detection that a decision can change."""
    return {
        "label": card["status"],
        "verdict": card["verdict"],
        "reason": card["reason"],
        "side": card["side"],
        "reviewed": card["reviewed"],
        "views": card["views"],
    }


def _save_views(dataset: fo.Dataset, session: ReviewSession, shows_photos: bool) -> None:
    """Save the dataset's views, each with a description that says how much of the run it began with."""
    rows, in_run = session.queue.listed, session.progress()["in_run"]
    dataset.save_view(
        "all ears", dataset.match({"kind": "ear"}), f"{len(rows):,} of the run's {counted(in_run, 'ear')}"
    )
    dataset.save_view("all photos", dataset.match({"kind": "photo"}), "The photos of those ears")
    dataset.save_view("decided", dataset.match({"kind": "ear", "reviewed": True}), "In this review or an earlier one")
    for name in session.queue.view_names:
        view = dataset.match({"kind": "photo" if shows_photos and name in PHOTO_VIEWS else "ear", "views": name})
        if name == BY_SUBJECT:
            view = view.sort_by([("subject", 1), ("identity_score", 1), ("doubt", -1)])
        members = session.queue.views[name]
        in_view = counted(members.sum(), "such ear")
        dataset.save_view(name, view, f"Began with {members[rows].sum():,} of the run's {in_view}")


def _sample(path: Any, kind: str, ears: list[Any], detections: list[fo.Detection]) -> fo.Sample:
    """Return the sample of a crop or a photo. A photo gets the measurements of its best ear."""
    best = min(ears, key=lambda ear: ear.num_object)
    measured = [*_MEASUREMENTS, *(name for name in _OPTIONAL_MEASUREMENTS if pd.notna(getattr(best, name)))]
    with Image.open(path) as image:
        metadata = fo.ImageMetadata(
            width=image.width, height=image.height, num_channels=3, mime_type=image.get_format_mimetype()
        )
    metadata.size_bytes = path.stat().st_size
    return fo.Sample(
        str(path),
        metadata=metadata,
        kind=kind,
        subject=best.folder,
        split=best.split,
        file_img=best.file_img,
        ears=fo.Detections(detections=detections),
        **{name: getattr(best, name) for name in measured},
        **of_sample(kind, [detection.to_dict() for detection in detections]),
    )


def _detection(ear: Any, card: ear_cards.EarCard, box: list[float], outline: np.ndarray | None = None) -> fo.Detection:
    return fo.Detection(bounding_box=box, mask=outline, confidence=ear.score, ear_id=ear.ear_id, **of_detection(card))


def _crop_samples(ears: pd.DataFrame, shown: dict[str, ear_cards.EarCard], pictures: Pictures) -> Iterator[fo.Sample]:
    for ear in ears.itertuples():
        card = shown[ear.ear_id]
        yield _sample(pictures.crop_path(ear.ear_id), "ear", [ear], [_detection(ear, card, card["in_crop"])])


def _photo_samples(
    session: ReviewSession, queued: pd.DataFrame, shown: dict[str, ear_cards.EarCard], pictures: Pictures
) -> Iterator[fo.Sample]:
    """Yield a sample for each available photo of a queued ear, with all the photo's ears."""
    ears_by_photo: dict[int, list[Any]] = {number: [] for number in queued.photo}
    for ear in session.queued.ears[session.queued.ears.photo.isin(ears_by_photo)].itertuples():
        ears_by_photo[ear.photo].append(ear)
    for number, ears in ears_by_photo.items():
        if (path := pictures.photo_path(session.queued.photos.content_hash[number])).exists():
            detections = [
                _detection(ear, shown[ear.ear_id], shown[ear.ear_id]["in_photo"], _outline(ear)) for ear in ears
            ]
            yield _sample(path, "photo", ears, detections)


def _outline(ear: Any) -> np.ndarray | None:
    """Return the rim of an ear's mask, or None if it has no mask. The whole mask would hide the ear."""
    if not ear.mask:
        return None
    mask = masks.decode(ear.mask, (ear.x, ear.y, ear.x2, ear.y2))
    thickness = 1 + ear.height // _EAR_HEIGHT_PER_OUTLINE_THICKNESS // 2
    inner = cv2.erode(mask.astype(np.uint8), np.ones((3, 3)), iterations=thickness, borderValue=(0,))
    return mask & (inner == 0)

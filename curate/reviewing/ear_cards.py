"""An ear as the App shows it: its verdict, and in words why it is in doubt."""

from typing import Any, TypedDict

import pandas as pd

from curate.cleaning.verdicts import BORDERLINE_EAR_SCORE, DOUBTFUL_SIDE_SCORE
from curate.curation import crops
from curate.reviewing.queue import Queue
from curate.runs.settings import Rules

DECIDED_MARK = "✔ "


class EarCard(TypedDict):
    """Everything that the page shows about one ear."""

    ear_id: str
    subject: str
    file_img: str
    split: str
    quality: float | None
    identity_score: float | None
    in_photo: list[float]  # its box as x, y, width and height, in shares of the photo
    in_crop: list[float]  # the same box in shares of the stored crop
    is_audited: bool  # whether it is in the sample of this review's audit
    verdict: str  # kept or rejected
    reason: str | None
    side: str
    reviewed: bool
    status: str  # the four above in a few words
    views: list[str]
    doubts: list[str]
    is_open: bool  # whether it still waits for a reviewer


def status(kept: bool, reason: str | None, side: str, reviewed: bool) -> str:
    """Return an ear's label, such as "kept: left ear" or "✔ rejected: review"."""
    verdict = f"kept: {side} ear" if kept else f"rejected: {reason}"
    return DECIDED_MARK + verdict if reviewed else verdict


def card(ear: Any, photo_size: tuple[int, int], rules: Rules, queue: Queue) -> EarCard:
    """Return an ear's card. That of an audited ear leaves out the models' doubts, which would sway the auditor.

    `ear` is a row of a judged `Batch`, with the columns `is_open` and `is_audited`. `photo_size` is (width, height).
    """
    reason = None if ear.kept else ear.reason
    width, height = photo_size
    pad = crops.margin(ear.height, ear.width)
    crop_width, crop_height = ear.width + 2 * pad, ear.height + 2 * pad
    return {
        "ear_id": ear.ear_id,
        "subject": ear.folder,
        "file_img": ear.file_img,
        "split": ear.split,
        "quality": None if pd.isna(ear.quality) else ear.quality,
        "identity_score": None if pd.isna(ear.identity_score) else ear.identity_score,
        "in_photo": [ear.x / width, ear.y / height, ear.width / width, ear.height / height],
        "in_crop": [pad / crop_width, pad / crop_height, ear.width / crop_width, ear.height / crop_height],
        "is_audited": ear.is_audited,
        "verdict": "kept" if ear.kept else "rejected",
        "reason": reason,
        "side": ear.side,
        "reviewed": ear.reviewed,
        "status": status(ear.kept, reason, ear.side, ear.reviewed),
        "views": queue.views_of(ear.row, reason),
        "doubts": [] if ear.is_audited else _doubts(ear, rules),
        "is_open": ear.is_open,
    }


def _doubts(ear: Any, rules: Rules) -> list[str]:
    """Return a sentence for each rule that the ear fails, and for each borderline score."""
    failed = ear.failed.split()
    explanations = {
        "ear_score": f"It may be no ear: the classifier gives it {ear.ear_nonear:.4g}, under {rules.min_ear_score}.",
        "size": f"It is {ear.width}×{ear.height} px, and the minimum is {rules.min_size}.",
        "mask": f"Its outline fills only {ear.mask_per:.0%} of its box.",
        "ratio": f"It is {ear.ratio:.1f} times as tall as wide, outside {rules.min_ratio} to {rules.max_ratio}.",
        "quality": f"Its quality is {ear.quality:.2f}, under {rules.min_quality}.",
        "yaw": f"It is seen {ear.yaw:.0f}° from the front, under {rules.min_yaw}°.",
        "owner": "It seems to be on someone else's head.",
        "other_split": "This picture has been released in another split.",
        "duplicate": "The subject has a better copy of this photo.",
        "conflict": "This picture is also filed under another subject or split. Keep it only where it belongs.",
        "identity": "It is clearly unlike the subject's other ears.",
        "same_person": "Its subject may be in another split too; that is decided under Same person.",
    }
    close_calls = {
        f"The classifier only just takes it for an ear: {ear.ear_nonear:.2f}.": (
            0 <= ear.ear_nonear - rules.min_ear_score <= BORDERLINE_EAR_SCORE
        ),
        f"The model is only {ear.side_score:.0%} sure that it is a {ear.model_side} ear.": (
            ear.side_score < DOUBTFUL_SIDE_SCORE
        ),
        "Whose head it is on was a close call.": ear.owner_doubtful,
        "It is unlike the subject's other ears, and may be someone else's.": ear.identity_doubtful,
    }
    failures = [explanations[rule] for rule in failed if rule in explanations]
    return failures + [words for words, applies in close_calls.items() if applies]

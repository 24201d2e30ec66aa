"""The rules that turn measurements into verdicts. The filters' defaults are the paper's."""

import re
from typing import Self

from pydantic import Field, field_validator, model_validator

from curate.options import Settings

FRAMES_PER_SECOND = 5.0  # of a video; a head that turns round in four seconds then moves by 9° a frame
# The rules that only the selection of the final release reads.
SELECTION_FIELDS = {
    *("min_train_ears", "min_train_photos", "train_subjects", "train_ears"),
    *("min_test_ears", "min_test_photos", "test_subjects", "test_ears", "spread_views", "balance"),
}


class Rules(Settings):
    min_ear_score: float = Field(0.8, ge=0, le=1)
    """The minimum probability from the ear classifier."""
    min_size: int = Field(15, ge=0)
    """The minimum height and width of a box, in pixels."""
    min_mask: float = Field(1 / 3, ge=0, le=1)
    """The minimum share of a box that its mask fills."""
    min_ratio: float = Field(0.6, ge=0)
    """The minimum height / width of a box."""
    max_ratio: float = Field(3.5, gt=0)
    """The maximum height / width of a box."""
    min_quality: float = Field(0, ge=0, le=1)
    """The minimum quality: how useful an ear is for recognition."""
    min_yaw: float = Field(0, ge=0, le=90)
    """The minimum yaw in degrees: 0 is a frontal head, and 90 a profile that shows the ear."""
    ownership: bool = True
    """Drop ears that belong to someone other than the photo's subject."""
    duplicates: bool = True
    """Keep one of a subject's copies of a picture."""
    identity: bool = True
    """Drop or mark ears that are unlike their subject's other ears, and keep one person in one split."""
    min_train_ears: int = Field(20, ge=1)
    """Kept ears that a train subject needs for the final release; 2 unless the source is vggface2."""
    min_train_photos: int = Field(2, ge=1)
    """Photos with a kept ear that a train subject needs."""
    train_subjects: int = Field(600, ge=0)
    """The most train subjects in the final release: those most varied in ear size and ratio."""
    train_ears: int = Field(0, ge=0)
    """The most ears of each train subject in the final release, or 0 for all; 100 unless the source is vggface2."""
    min_test_ears: int = Field(20, ge=1)
    """Kept ears that a test subject needs for the final release; 2 unless the source is vggface2."""
    min_test_photos: int = Field(2, ge=1)
    """Photos with a kept ear that a test subject needs."""
    test_subjects: int = Field(60, ge=0)
    """The most test subjects in the final release, mixed by gender."""
    test_ears: int = Field(150, ge=1)
    """The most ears of each test subject in the final release; 10 unless the source is vggface2."""
    spread_views: bool = True
    """Of a subject with more ears than the final release takes, take each view in turn, and not any ears."""
    balance: str = ""
    """An attribute, such as gender, whose values get equally many subjects and ears in the final release; or none."""
    test_share: float = Field(0.1, ge=0, le=1)
    """The share of subjects that goes to the test split when the source has no splits."""
    seed: int = Field(0, ge=0)
    """Seeds the splits and the selection."""

    @field_validator("balance")
    @classmethod
    def _as_a_column(cls, name: str) -> str:
        """Return the attribute's name as its column is spelled. "none" turns balancing off."""
        column = re.sub(r"[\s-]+", "_", name.strip().lower())
        return {"none": "", "sex": "gender"}.get(column, column)

    @model_validator(mode="after")
    def _ratios_in_order(self) -> Self:
        # If only one is given, the other may come from an existing run and not from its default.
        are_both_given = self.model_fields_set >= {"min_ratio", "max_ratio"}
        if are_both_given and self.min_ratio > self.max_ratio:
            raise ValueError("--min-ratio is above --max-ratio")
        return self

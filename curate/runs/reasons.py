"""The reasons for which an ear is dropped, as a run's tables store them."""

# In the order in which the rules are applied. A rejected ear's `reason` is the first that it fails.
REASONS = {
    "excluded": "on the exclusion list",
    "review": "rejected by a reviewer",
    "ear_score": "ear classifier's score too low",
    "size": "too small",
    "mask": "mask fills too little of the box",
    "ratio": "too flat or too narrow",
    "quality": "of too little use for recognition",
    "yaw": "seen too much from the front",
    "owner": "someone else's ear",
    "other_split": "released in another split",
    "duplicate": "a copy of another photo",
    "conflict": "under two subjects or splits",
    "identity": "unlike the subject's other ears",
    "same_person": "may be in another split too",
}
# The ear stays dropped even if a reviewer keeps it.
REASONS_A_REVIEWER_CANNOT_LIFT = ("excluded", "other_split", "same_person")

"""The names of columns and values that the rules and the stored tables share."""

# In the order in which the rules are applied. A rejected ear's `reason` is the first that it fails.
REASONS = {
    "excluded": "on the exclusion list",
    "review": "rejected by a reviewer",
    "ear_score": "ear classifier's score too low",
    "size": "too small",
    "mask": "mask fills too little of the box",
    "ratio": "too flat or too narrow",
    "quality": "of too little use for recognition",
    "owner": "someone else's ear",
    "duplicate": "a copy of another photo",
    "conflict": "under two subjects or splits",
    "identity": "unlike the subject's other ears",
    "same_person": "a person of another split",
}
BEYOND_A_DECISION = ("excluded", "same_person")  # reasons that keeping an ear does not lift
QUALITY_BANDS = (0, 0.2, 0.4, 0.6, 0.8, 1)
BOX = ["x", "y", "x2", "y2"]
FACE = ["face_x", "face_y", "face_width", "face_height"]
HEAD = ["head_x", "head_y", "head_gap", "head_lead"]
ALIGNMENT = [
    *("axis_top_x", "axis_top_y", "axis_bottom_x", "axis_bottom_y"),
    *("aligned_x", "aligned_y", "aligned_width", "aligned_height"),
]


SIDES = {"left": "left", "right": "right", "l": "left", "r": "right"}

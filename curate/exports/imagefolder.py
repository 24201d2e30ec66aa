"""An export for torchvision's ImageFolder: a folder of PNG files per class."""

import re
from pathlib import Path

from curate.curation.crops import to_png
from curate.runs.ear_crops import ear_pixels, kept_ears
from curate.runs.run import Run
from curate.runs.schema import StoredEar


def class_name(ear: StoredEar, classes: str) -> str:
    """The folder as typed, except that what a file system could misread is percent-encoded."""
    subject = ear.same_as if isinstance(ear.same_as, str) else ear.folder
    name = re.sub(r'[\x00-\x1f%/\\:*?"<>|]|^\.|[. ]$', lambda match: f"%{ord(match[0]):02X}", subject)
    return name if classes == "subject" else f"{name}_{ear.side}"


def write_imagefolder(run: Run, out: Path, final: bool, aligned: bool, classes: str) -> int:
    count = 0
    for ear, png in kept_ears(run, final):
        folder = out / ear.split / class_name(ear, classes)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{ear.ear_id}.png").write_bytes(to_png(ear_pixels(ear, png, aligned)))
        count += 1
    return count

"""What one line of the exclusion list removes, as a run remembers it."""

import re
from typing import NamedTuple

from curate.files.names import loose_name
from curate.files.video import is_photo_or_video


class Removal(NamedTuple):
    """A subject, or one photo of a subject, to remove. The photo's name is as the user typed it."""

    subject: str
    photo: str = ""  # empty for all of the subject's

    @property
    def loosely(self) -> "Removal":
        """This removal with its names normalised, so that different spellings compare equal."""
        photo = without_extension(self.photo) if is_photo_or_video(self.photo) else self.photo
        return Removal(loose_name(self.subject), loose_name(photo))


def without_extension(name: str) -> str:
    return re.sub(r"\.[^./]*$", "", name)

"""Find the ears by which to identify someone, in images that may be photos of heads or crops of ears."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from curate.cleaning.finding import Ear, judged_ears
from curate.cleaning.settings import FindSettings
from curate.engine.settings import RULES_BY_SOURCE
from curate.files.pixels import UnreadableError
from curate.inference.classifiers import MIN_PLAUSIBLE_EAR_SCORE
from curate.inference.detector.interface import Photo
from curate.inference.measure import Measurer
from curate.inference.models import shipped_models
from curate.inference.portraits import shows_a_head
from curate.options import validate
from curate.runs.reasons import REASONS

NO_USABLE_EAR = "no usable ear"
_RULES_FOR_PHOTOS = validate(FindSettings, {})
_RULES_FOR_CROPS = validate(FindSettings, RULES_BY_SOURCE["crops"])


class UsableEars(NamedTuple):
    """The ears of one image, or the reason why it has none."""

    ears: Sequence[Ear]
    note: str = ""


@dataclass(frozen=True)
class EarFinder:
    """Takes functions that each read an image's bytes, and returns the usable ears of each image."""

    all_are_crops: bool

    def __call__(self, readers: Sequence[Callable[[], bytes]]) -> list[UsableEars]:
        return list(map(self._of_image, readers))

    def _of_image(self, read: Callable[[], bytes]) -> UsableEars:
        measurer = Measurer(shipped_models())
        try:
            photo = measurer.decode(read())
            return self._of_photo(measurer, photo)
        except UnreadableError as error:
            return UsableEars([], f"cannot be read: {error.status.replace('_', ' ')}")
        except OSError as error:
            return UsableEars([], f"cannot be read: {error.strerror}")

    def _of_photo(self, measurer: Measurer, photo: Photo) -> UsableEars:
        """Return the whole image if it looks like an ear, and otherwise the ears that a build would keep in it."""
        preview = Photo(photo.preview)
        (whole,) = measurer.whole_images([preview])
        if self.all_are_crops or whole.ears[0].ear_score >= MIN_PLAUSIBLE_EAR_SCORE:
            return UsableEars(judged_ears(whole.ears, preview, _RULES_FOR_CROPS))
        (found,) = measurer.ears([photo])
        ears = judged_ears(found.ears, photo, _RULES_FOR_PHOTOS)
        if not any(ear.kept for ear in ears) and not shows_a_head(found, photo):  # it may be a poor crop
            ears += judged_ears(whole.ears, preview, _RULES_FOR_CROPS)
        if kept := [ear for ear in ears if ear.kept]:
            return UsableEars(kept)
        return UsableEars([], f"{NO_USABLE_EAR}: {REASONS[str(ears[0].reason)]}" if found.ears else NO_USABLE_EAR)

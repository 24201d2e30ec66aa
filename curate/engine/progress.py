"""The build's progress bar."""

from curate.engine.job import Shard
from curate.files.text import counted
from curate.progress import ProgressBar

_USUAL_FRAMES_PER_CLIP = 100  # that are searched


class BuildProgress(ProgressBar):
    """The photos that are done, and the time left. Reused photos do not count towards the rate."""

    def __init__(self, total: int | None, measured_before: int = 0, clips: int = 0) -> None:
        """Prepare the bar. `measured_before` counts the photos that an earlier build measured in the same way."""
        super().__init__(total)
        self.total, self.measured_before = total, measured_before
        self.done = self.measured = 0
        self._frames = _USUAL_FRAMES_PER_CLIP * clips

    def photos_left(self, shard: Shard) -> int:
        """Return about how many photos and frames need measuring, if `shard` is the first that does."""
        total = self._total(self.done + len(shard.files), shard)
        return max(len(shard.files), total - max(self.done, self.measured_before)) + self._frames

    def _total(self, seen: int, shard: Shard) -> int:
        """Return the number of photos. For an archive, it is estimated from the share that has been read."""
        share = shard.files[-1].archive_share
        return self.total or max(seen, round(seen / share) if share else 0)

    def advance(self, shard: Shard, reused: bool) -> None:
        self.done += len(shard.files)
        self.measured += 0 if reused else len(shard.files)
        total = self._total(self.done, shard)
        text = f"{self.done:,} of {'' if self.total else 'about '}{counted(total, 'photo')}"
        if self.measured:
            text += f", {self.speed(self.measured, total - self.done, 'photo')}"
        self.show(self.done, total, text, is_last=self.done == self.total)

"""`curate review`: check a run in the FiftyOne App."""

import sys
from collections.abc import Sequence

from curate.command import run_command


def main(argv: Sequence[str] | None = None) -> int:
    def work() -> None:
        from curate.options import parse
        from curate.reviewing.settings import ReviewSettings

        settings = parse(ReviewSettings, "review", argv, positional=["run"])
        from curate.reviewing.session import review

        review(settings)

    return run_command(work)


if __name__ == "__main__":
    sys.exit(main())

"""`curate overlap`: look for a run's subjects in benchmarks, by their ears."""

import sys
from collections.abc import Sequence

from curate.command import run_command


def main(argv: Sequence[str] | None = None) -> int:
    def work() -> None:
        from curate.evaluation.settings import OverlapSettings
        from curate.options import parse

        settings = parse(OverlapSettings, "overlap", argv, positional=["run"])
        from curate.evaluation.shared_people import find_shared_people, summary

        print(summary(find_shared_people(settings), settings))

    return run_command(work)


if __name__ == "__main__":
    sys.exit(main())

"""`curate identify`: say which subject of a gallery each photo shows."""

import sys
from collections.abc import Sequence

from curate.command import run_command


def main(argv: Sequence[str] | None = None) -> int:
    def work() -> None:
        from curate.evaluation.settings import IdentifySettings
        from curate.options import parse

        settings = parse(IdentifySettings, "identify", argv, positional=["photos"])
        from curate.evaluation.identification import identify, summary

        print(summary(identify(settings)))

    return run_command(work)


if __name__ == "__main__":
    sys.exit(main())

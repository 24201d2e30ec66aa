"""`curate verify`: score a recogniser on benchmarks."""

import sys
from collections.abc import Sequence

from curate.command import run_command


def main(argv: Sequence[str] | None = None) -> int:
    def work() -> None:
        from curate.evaluation.settings import VerifySettings
        from curate.options import parse

        settings = parse(VerifySettings, "verify", argv, positional=["model"])
        from curate.evaluation.verification import summary, verify

        print(summary(verify(settings)))
        print("Results:", settings.out_folder)

    return run_command(work)


if __name__ == "__main__":
    sys.exit(main())

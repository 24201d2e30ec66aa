"""`curate verify`: score recognisers on benchmarks, and compare them."""

import sys
from collections.abc import Sequence

from curate.command import run_command


def main(argv: Sequence[str] | None = None) -> int:
    def work() -> None:
        from curate.evaluation.settings import VerifySettings
        from curate.options import parse

        settings = parse(VerifySettings, "verify", argv, positional=["model"])
        from curate.evaluation.summary import summary
        from curate.evaluation.verification import verify_in_full
        from curate.files.location import printable

        print(summary(verify_in_full(settings)))
        print("Results:", printable(str(settings.out_folder)))

    return run_command(work)


if __name__ == "__main__":
    sys.exit(main())

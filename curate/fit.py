"""`curate fit`: train one of the curation models."""

import sys
from collections.abc import Sequence

from curate.command import run_command


def main(argv: Sequence[str] | None = None) -> int:
    def work() -> None:
        from curate.options import parse
        from curate.training.fit_settings import FitSettings

        settings = parse(FitSettings, "fit", argv, positional=["kind"])
        from curate.training.fitting import fit

        fit(settings)

    return run_command(work)


if __name__ == "__main__":
    sys.exit(main())

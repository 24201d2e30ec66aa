"""`curate export`: write a release or a training set."""

import sys
from collections.abc import Sequence

from curate.command import run_command


def main(argv: Sequence[str] | None = None) -> int:
    def work() -> None:
        from curate.engine.export_settings import ExportSettings
        from curate.options import parse

        settings = parse(ExportSettings, "export", argv, positional=["run"])
        from curate.engine.exporting import export
        from curate.runs.funnel import warnings
        from curate.runs.record import DecidedRecord

        count, info = export(settings)
        print(f"Wrote {count:,} ears to {settings.out}", *warnings(DecidedRecord.model_validate(info)), sep="\n")

    return run_command(work)


if __name__ == "__main__":
    sys.exit(main())

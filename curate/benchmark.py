"""`curate benchmark`: time the build beside detectron2, and at scale."""

import sys
from collections.abc import Sequence

from curate.command import run_command


def main(argv: Sequence[str] | None = None) -> int:
    def work() -> None:
        from curate.assessment.settings import BenchmarkSettings
        from curate.options import parse

        settings = parse(BenchmarkSettings, "benchmark", argv, positional=["kind"])
        from curate.assessment.speed import benchmark

        benchmark(settings)

    return run_command(work)


if __name__ == "__main__":
    sys.exit(main())

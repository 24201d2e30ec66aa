"""`curate benchmark`: time the build beside detectron2, and at scale."""

import sys
from collections.abc import Sequence

from curate.assessment.settings import BenchmarkSettings
from curate.options import parse, run_command


def main(argv: Sequence[str] | None = None) -> int:
    def work() -> None:
        settings = parse(BenchmarkSettings, "benchmark", argv, positional=["kind"])
        from curate.assessment.speed import benchmark

        benchmark(settings)

    return run_command(work)


if __name__ == "__main__":
    sys.exit(main())

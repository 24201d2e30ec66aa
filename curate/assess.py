"""`curate assess`: measure the curation models on labelled test sets."""

import json
import sys
from collections.abc import Sequence

from curate.command import run_command


def main(argv: Sequence[str] | None = None) -> int:
    def work() -> None:
        from curate.assessment.settings import AssessSettings
        from curate.options import parse

        settings = parse(AssessSettings, "assess", argv)
        from curate.assessment.cards import assess

        print(json.dumps(assess(settings), indent=1, ensure_ascii=False))

    return run_command(work)


if __name__ == "__main__":
    sys.exit(main())

"""`curate NAME ...` runs `python -m curate.NAME ...`."""

import importlib
import sys

from curate.version import __version__

FOR_USERS = {
    "build": "detect, measure and filter the ears in a face dataset",
    "review": "check a run in the FiftyOne App",
    "export": "write a release or a training folder",
    "train": "train an ear recogniser",
    "verify": "score a recogniser on benchmarks",
    "identify": "say which subject of a gallery each photo shows",
    "overlap": "look for a run's subjects in benchmarks",
    "experiment": "train and verify every cell of a table",
}
FOR_MAINTAINERS = {
    "fit": "train one of the curation models",
    "assess": "measure the curation models on labelled test sets",
    "benchmark": "time the build and other commands",
}
COMMANDS = FOR_USERS | FOR_MAINTAINERS


def main() -> int:
    """Run the command that the first argument names, and return its exit status."""
    name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if name in COMMANDS:
        del sys.argv[1]
        return importlib.import_module(f"curate.{name}").main()
    if name == "--version":
        print(__version__)
    elif name in ("-h", "--help"):
        print("usage: curate COMMAND [--help]")
        for heading, commands in (("commands", FOR_USERS), ("commands for maintainers", FOR_MAINTAINERS)):
            print(f"\n{heading}:")
            print("\n".join(f"  {command:<12}{summary}" for command, summary in commands.items()))
    else:
        print(f"error: {name!r} is not a command; choose from {', '.join(COMMANDS)}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())

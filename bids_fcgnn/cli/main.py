"""The `fcgnn` command."""

import sys
from collections.abc import Sequence

from bids_fcgnn.cli.configuration import parse_settings
from bids_fcgnn.errors import UsageError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        settings = parse_settings(arguments)
    except UsageError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_code
    # Imported only now, so that --help and mistyped flags are answered at once.
    from bids_fcgnn.cli.running import run

    return run(settings, arguments)

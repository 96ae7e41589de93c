"""The `fcgnn-data` command."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from bids_fcgnn import __version__
from bids_fcgnn.cli.arguments import Parser, at_least
from bids_fcgnn.errors import FcgnnError


def build_parser() -> Parser:
    parser = Parser(prog="fcgnn-data", description="Data for fcgnn.")
    parser.add_argument("--version", action="version", version=f"fcgnn {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    text = "write a simulated cohort with a planted truth; it needs no network"
    example = commands.add_parser("example", help=text, description=text)
    example.add_argument("destination", metavar="DEST", type=Path, help="a new or empty folder")
    example.add_argument("--kind", choices=("series",), default="series", help="region series, as XCP-D writes them")
    example.add_argument("--people", metavar="N", type=at_least(int, 1), default=160, help="default: 160")
    seed = "another seed gives other people with the same planted truth. Default: 0"
    example.add_argument("--random-seed", "--random_seed", metavar="N", type=at_least(int, 0), default=0, help=seed)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = build_parser().parse_args(arguments)
        from bids_fcgnn.simulation.series import write_series_cohort

        write_series_cohort(options.destination, options.people, options.random_seed)
    except FcgnnError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_code
    command = shlex.join(["fcgnn", str(options.destination), f"{options.destination}-out", "participant"])
    print(f"Wrote {options.people} simulated people to {options.destination}. Next, run:\n  {command}")
    return 0

"""The `rigkit` command."""

import itertools
import sys

import rigkit


def _check_assignments(arguments: list[str]) -> None:
    """Refuse a --set or --grid without a value, before the parser quotes the password that may follow it."""
    for option, text in itertools.pairwise(arguments):
        if option in ("--set", "--grid") and not text.partition("=")[2]:
            raise rigkit.InputError(
                f"{option} {rigkit.lowlevel.truncate_option(text)}: expected NAME=VALUE, without spaces."
            )


def main() -> None:
    """Run the command line. Exits with 2 for InputError, 3 for Fault and 130 for Ctrl-C."""
    # A name that the terminal's encoding lacks must not end the command.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    rigkit.lowlevel.tune_garbage_collector()
    try:
        from rigkit.cli.commands import app

        _check_assignments(sys.argv[1:])
        app(prog_name="rigkit")
    except KeyboardInterrupt:
        sys.exit(130)
    except (rigkit.InputError, rigkit.Fault) as error:
        print(error, file=sys.stderr)
        sys.exit(3 if isinstance(error, rigkit.Fault) else 2)

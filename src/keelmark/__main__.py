"""The `keelmark` command. What must start quickly skips the command line's libraries."""

import sys

from keelmark import __version__


def main() -> None:
    if sys.argv[1:] == ["--version"]:
        print(f"keelmark {__version__}")
        return
    if sys.argv[1:2] == ["hook"] and len(sys.argv) == 4:  # The second form of an installed hook.
        from keelmark.capture.hook import main as run_hook

        run_hook(*sys.argv[2:])
    if sys.argv[1:3] == ["mcp", "wrap"]:
        from keelmark.capture.mcp.stdio import wrap_if_asked

        wrap_if_asked(sys.argv[1:])
    from keelmark.cli.main import main as run_command

    run_command()


if __name__ == "__main__":
    main()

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
    if sys.argv[1:2] == ["mcp"]:
        from keelmark.cli.quick_start import run_proxy_if_plain

        run_proxy_if_plain(sys.argv[2:])
    _collect_less()
    from keelmark.cli.main import main as run_command

    run_command()


def _collect_less() -> None:
    """Loading modules and reading records make many objects and few cycles, and none is worth finding at exit."""
    import atexit
    import gc

    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


if __name__ == "__main__":
    main()

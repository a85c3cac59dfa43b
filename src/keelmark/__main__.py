"""The `keelmark` command. What must start quickly skips the command line's libraries."""

import os
import sys

from keelmark import __version__

_BUNDLE_OPTIONS = ("--key", "--trust", "--tsa-ca", "--sigstore-root", "--min-grade", "--json")


def main() -> None:
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # The caller closed it.
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    try:
        _run()
    except KeyboardInterrupt:  # While modules were loading. Later ones are handled by the command line.
        sys.exit(130)
    except SystemExit:
        raise
    except BaseException as error:  # Such as a missing library, or a panic in a compiled one.
        try:
            from keelmark.store.failures import report_failure

            report_failure(error)
        finally:  # Python would exit with 1, which means "tampered". From a hook, 2 would block the agent.
            os._exit(0 if sys.argv[1:2] == ["hook"] else 2)


def _run() -> None:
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
    if sys.argv[1:2] in (["verify"], ["grade"]) and len(sys.argv) > 2:
        _verify_if_bundle(sys.argv[1], sys.argv[2:])
    from keelmark.cli.main import main as run_command

    run_command()


def _verify_if_bundle(command: str, words: list[str]) -> None:
    """Check it as the one-file verifier does, and exit. Any other use is left to the full command."""
    is_bundle = words[0].endswith(".zip") and os.path.isfile(words[0])
    if is_bundle and all(word in _BUNDLE_OPTIONS for word in words if word[:1] == "-"):
        if os.isatty(2):
            from keelmark.cli.progress import start_progress

            start_progress()
        from keelmark.verify.api import load_trust
        from keelmark.verify.standalone import run_verifier

        sys.argv[0] = f"keelmark {command}"  # As a usage error names it.
        sys.exit(run_verifier(words, load_trust, checks=command == "verify"))


def _collect_less() -> None:
    """Loading modules and reading records make many objects and few cycles, and none is worth finding at exit."""
    import atexit
    import gc

    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


if __name__ == "__main__":
    main()

"""The `keelmark` command. It imports nothing until it knows whether it is a hook, for which the agent waits."""

import os
import sys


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
    if sys.argv[1:2] == ["hook"] and len(sys.argv) == 4:  # The second form of an installed hook.
        from keelmark.capture.hook import main as run_hook

        run_hook(*sys.argv[2:])
    from keelmark.cli.main import main as run_command

    run_command()


if __name__ == "__main__":
    main()

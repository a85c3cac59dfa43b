"""The `keelmark` command: finds the subcommand, and turns every failure into a message and an exit status."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from keelmark import __version__
from keelmark.cli.options import group_json_option, store_option
from keelmark.cli.progress import start_progress
from keelmark.proof.errors import TamperedError
from keelmark.store.failures import report_failure

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

INTERRUPTED, CLOSED_PIPE = 130, 141  # As a shell reports SIGINT and SIGPIPE.

_COMMANDS = os.path.join(os.path.dirname(__file__), "commands")
_SECTIONS = {
    "Record": "demo init status sync import mcp",
    "Investigate": "list show request search why incident flags graph anomalies serve",
    "Prove": "seal verify grade verifier sign anchor audit keys trust",
    "Share": "report export push",
    "Keep and remove": "erase retain hold repair",
    "Run a service": "witness team",
}


def _modules() -> dict[str, str]:
    """By command name. A module that would be named after a keyword ends in an underscore."""
    names = sorted(name[:-3] for name in os.listdir(_COMMANDS) if name.endswith(".py") and name[0].isalpha())
    return {name.rstrip("_"): name for name in names}


def _summaries() -> dict[str, str]:
    """Read from each module's first line, since importing them all is slow."""
    summaries = {}
    for name, module in _modules().items():
        with open(os.path.join(_COMMANDS, f"{module}.py"), encoding="utf-8") as source:
            summaries[name] = source.readline().strip('"\n')
    return summaries


@contextmanager
def _minding_the_pipe() -> Iterator[None]:
    """Left to click, a closed pipe would exit with 1, which means "tampered"."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        sys.exit(CLOSED_PIPE)
    except EOFError as error:  # Which click would take for Ctrl-D, and pass over in silence.
        report_failure(error)
        sys.exit(2)


class _LazyCommands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _minding_the_pipe():  # It prints the help.
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _minding_the_pipe():
            return super().invoke(ctx)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        names = [CompletionItem(name, help=text) for name, text in _summaries().items() if name.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_modules())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _modules().get(cmd_name)
        if module is None:
            if ctx.resilient_parsing:
                return None
            from difflib import get_close_matches

            hint = "".join(f" Did you mean {name!r}?" for name in get_close_matches(cmd_name, _modules(), 1))
            ctx.fail(f"No such command {cmd_name!r}.{hint}")
        command: click.Command = import_module(f"keelmark.cli.commands.{module}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        summaries = _summaries()
        width = max(map(len, summaries))
        for title, names in {**_SECTIONS, "Other": " ".join(summaries)}.items():
            with formatter.section(title):
                rows = [(name.ljust(width), summaries.pop(name)) for name in names.split() if name in summaries]
                formatter.write_dl(rows or [("", "")])


@click.group(cls=_LazyCommands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="keelmark %(version)s")
@group_json_option
@store_option
@click.pass_context
def keelmark(context: click.Context) -> None:
    """A flight recorder for AI agents. Try `keelmark demo`, then `keelmark init`.

    Name a session by its id, by a unique prefix of that, or as `last`.

    \b
    Example:
      keelmark seal last -o evidence.zip
    """
    if context.invoked_subcommand != "mcp":  # A proxy's streams belong to its client and server.
        start_progress()


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = keelmark.main(prog_name="keelmark", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = 2
    except click.Abort:
        status = INTERRUPTED
    except Exception as error:
        report_failure(error)
        status = 1 if isinstance(error, TamperedError) else 2
    sys.exit(status if isinstance(status, int) else 0)

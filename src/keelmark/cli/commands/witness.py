"""Run a countersigning service for other people's stores."""

from __future__ import annotations

import signal
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from keelmark.anchor.protocol import log_key_of
from keelmark.anchor.services import Service
from keelmark.cli.options import group_json_option, json_option, store_option
from keelmark.cli.terminal import print_json, say
from keelmark.export.output_file import refuse_protected
from keelmark.serving import listen, log_event, run_app
from keelmark.verify.trust import parse_given_key
from keelmark.witness.app import DEFAULT_RATE, Access, create_witness_app
from keelmark.witness.core import MAX_LOGS, Witness, read_public_key
from keelmark.witness.publishing import Publisher

data_option = click.option(
    "--data",
    required=True,
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Holds its key and, without --database, its state.",
)
database_option = click.option(
    "--database", metavar="URL", envvar="KEELMARK_WITNESS_DATABASE", show_envvar=True, help="postgresql://..."
)
name_option = click.option("--name", help="Its key's name, fixed on first use. Default: one that follows from the key.")


@click.group("witness")
@group_json_option
@store_option
def command() -> None:
    """A witness cosigns a store's checkpoint only if it extends the last one, and logs all that it signs.

    \b
    Example:
      keelmark witness serve --data ./witness
    """


@command.command("serve", context_settings={"show_default": True})
@data_option
@click.option("--port", type=click.IntRange(0, 65535), default=7380, help="0 takes any free port.")
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@database_option
@name_option
@click.option("--token", envvar="KEELMARK_WITNESS_TOKEN", show_envvar=True, help="Demand this of a log that enrols.")
@click.option("--no-enrol", is_flag=True, help="Accept only the logs given to `witness add-log`.")
@click.option("--max-logs", type=click.IntRange(0), default=MAX_LOGS, help="How many logs may enrol.")
@click.option(
    "--rate", type=click.FloatRange(0), default=DEFAULT_RATE, help="Requests a second from one address. 0: no limit."
)
@click.option("--publish-file", type=click.Path(dir_okay=False, path_type=Path), help="Append its heads to this.")
@click.option("--publish-witness", metavar="URL", multiple=True, help="Have this second witness cosign its heads.")
@click.option("--publish-token", envvar="KEELMARK_PUBLISH_TOKEN", show_envvar=True, help="The second witness's token.")
@click.option("--publish-rekor", metavar="URL", multiple=True, help="Log its heads in this Rekor, v1 or v2.")
@click.option("--publish-every", metavar="SECONDS", type=click.FloatRange(0.1, 1e7), default=600, help="If it grew.")
@json_option
@store_option
def serve_(data: Path, host: str, port: int, database: str | None, as_json: bool, **options: Any) -> None:
    """Serve C2SP tlog-witness, and its own log as tlog-tiles. It logs JSON lines to standard error.

    \b
    Example:
      keelmark witness serve --data ./witness --port 7380 --publish-file heads.txt
    """
    if options["token"] == "":
        raise click.UsageError("--token is empty. Leave it out to let any store enrol.")
    if options["publish_token"] and len(options["publish_witness"]) != 1:
        raise click.UsageError("--publish-token goes with exactly one --publish-witness.")
    if options["publish_file"]:
        refuse_protected(options["publish_file"])
    destinations = [
        *filter(None, [options["publish_file"]]),
        *(Service("witness", url, token=options["publish_token"] or "") for url in options["publish_witness"]),
        *(Service("rekor", url) for url in options["publish_rekor"]),
    ]
    listener, url = listen(host, port)
    with listener, closing(Witness(data, database, name=options["name"], max_logs=options["max_logs"])) as witness:
        app = create_witness_app(witness, Access(options["token"], not options["no_enrol"], options["rate"]), log_event)
        if as_json:
            print_json({"url": url, "key": str(witness.key)})
        else:
            say(f"Witnessing at {url}")
            say(f"Its key, for `keelmark trust add`: {witness.key}")
        sys.stdout.flush()
        log_event({"event": "start", "url": url, "key": str(witness.key)})
        Publisher(witness, destinations, log_event).start(options["publish_every"])
        # Closing the database moves its last commits into the one file that an operator would think to copy.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        run_app(app, listener, grace=2, lifespan="off")


@command.command()
@data_option
@click.option("--log", "of_log", is_flag=True, help="The form that checks its own log, for a second witness.")
@json_option
@store_option
def key(data: Path, of_log: bool, as_json: bool) -> None:
    """Print its public key, to hand to those who will trust it.

    \b
    Example:
      keelmark witness key --data ./witness
    """
    public = read_public_key(data)
    if as_json:
        print_json({"key": str(public), "log_key": str(log_key_of(public))})
    else:
        say(str(log_key_of(public) if of_log else public))


@command.command("add-log")
@click.argument("vkey")
@click.option("--origin", help="Default: the key's name.")
@data_option
@database_option
@name_option
@json_option
@store_option
def add_log(vkey: str, origin: str | None, data: Path, database: str | None, name: str | None, as_json: bool) -> None:
    """Accept a log that cannot enrol itself. The witness may be running.

    \b
    Example:
      keelmark witness add-log keelmark/... --data ./witness
    """
    log_key = parse_given_key(vkey)
    with closing(Witness(data, database, name=name)) as witness:
        is_new = witness.add_log(log_key, origin)
    say(f"The witness {'now' if is_new else 'already'} accepts {origin or log_key.name}.", err=as_json)
    if as_json:
        print_json({"origin": origin or log_key.name, "key": str(log_key), "new": is_new})

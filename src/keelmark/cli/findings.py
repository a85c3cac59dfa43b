"""Words flows, flags and incidents for the terminal. It works on their JSON, which is what the index keeps."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from keelmark.cli.options import store_path
from keelmark.cli.terminal import line_width, say, shorten, track
from keelmark.forensics.results import Place, describe
from keelmark.sources.events import Json

if TYPE_CHECKING:
    from keelmark.forensics.analysis import Analysis
    from keelmark.index.evidence import Evidence

COLOURS = {"high": "red", "medium": "yellow"}

_VALUE_CHARS = 70
_STEPS = {"source": "asked", "origin": "origin", "relay": "passed on", "reply": "reply", "action": "action"}

follow_option = click.option(
    "--follow/--no-follow", default=True, help="Trace values into the earlier sessions that stored them. Default: on."
)
rules_option = click.option(
    "--rules",
    "rule_files",
    metavar="FILE",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="More flag rules, beside the built-in ones and your flags.toml.",
)


def open_analysis(target: str, follow: bool, rule_files: tuple[Path, ...] = ()) -> tuple[Evidence, Analysis]:
    from keelmark.forensics.flags import load_rules
    from keelmark.index.evidence import open_evidence
    from keelmark.index.investigation import analyse

    gc.set_threshold(100_000, 20, 100)  # Nearly all that is read stays alive, so collecting often is wasted time.
    evidence = open_evidence(target, store_path())
    return evidence, analyse(evidence, rules=load_rules(*rule_files), follow=follow, track=track)


def warn_of_damage(evidence: Evidence) -> int:
    """The exit status."""
    if evidence.damage:
        say(f"TAMPERED: {evidence.damage}. Do not rely on these findings; run `keelmark verify`.", "red", err=True)
    return 1 if evidence.damage else 0


def one_line(text: str, width: int = _VALUE_CHARS) -> str:
    return shorten(" ".join(text[: width * 4].split()), width)


def cite(place: Json, session: str) -> str:
    """Such as "the result of read_ticket (#4)"."""
    who = describe(Place(**place))
    if place["seq"] is None:
        return "nowhere: the model made it up" if place["role"] == "model" else who
    details = [f"#{place['seq']}"]
    details += [f"agent {place['agent']}"] if place["agent"] else []
    details += [f"session {place['session']}"] if place["session"] != session else []
    return f"{who} ({', '.join(details)})"


def _argument(path: list[Any]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path[1:]).lstrip(".") or "input"


def print_flows(flows: Iterable[Json]) -> int:
    """Returns how many there were."""
    count = 0
    for (seq, tool, _, agent), group in groupby(
        flows, lambda f: [f["use"][k] for k in ("seq", "tool", "call_id", "agent")]
    ):
        say(f"#{seq} {tool}" + (f" (agent {agent})" if agent else ""), "cyan")
        for flow in group:
            count += 1
            session, origin = flow["use"]["session"], flow["origin"]
            say(f"  {_argument(flow['use']['path'])}: {one_line(flow['value'])}")
            how = "" if flow["transform"] in ("exact", "none") else f", {flow['transform']}"
            if how and flow["value_kind"] != "passage":
                how += ": " + " + ".join(one_line(each["text"], 50) for each in flow["pieces"] or [origin])
            say(f"      from {cite(origin, session)}{how}", "yellow" if origin["role"].startswith("tool") else None)
            for place in flow["via"]:
                say(f"      via {cite(place, session)}")
    return count


def print_flags(flags: Iterable[Json]) -> None:
    for flag in flags:
        place = flag["place"]
        line = f"{flag['severity']:<6}  {flag['rule']} in {cite(place, place['session'])}: {one_line(place['text'])}"
        say(line, COLOURS.get(flag["severity"]))


def print_incident(number: int, incident: Json) -> None:
    say(f"{number}. {incident['severity'].upper()}  {incident['title']}", COLOURS.get(incident["severity"]))
    say(f"   Session {incident['session']}, {incident['time'][:19].replace('T', ' ')} UTC. {_outcome(incident)}")
    if incident.get("integrity") == "damaged":
        say("   TAMPERED: this session's records fail their check. Run `keelmark verify` on it.", "red")
    for reason in incident["reasons"]:
        say(f"   - {reason}")
    for heading, hops in (
        ("Linked by value or call id:", "chain"),
        ("Near in time only, with no proven link:", "temporal"),
    ):
        if incident[hops]:
            say(f"   {heading}")
        for hop in incident[hops]:
            place = hop["place"]
            say(f"     {_STEPS.get(hop['step'], hop['step']):<9}  {cite(place, incident['session'])}")
            say(shorten(f"{'':18}{hop['excerpt']}", max(line_width(), 400)))
    say()


def _outcome(incident: Json) -> str:
    return {
        "succeeded": "The call went through.",
        "failed": "The call failed or was refused.",
        "unknown": "No result of the call was recorded.",
    }[incident["outcome"]]

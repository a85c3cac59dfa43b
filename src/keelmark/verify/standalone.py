"""The command line of the one-file verifier."""

from __future__ import annotations

import argparse
import gc
import signal
import sys
from collections.abc import Callable
from functools import partial
from hashlib import sha256

from keelmark.proof.errors import KeelmarkError, explain
from keelmark.verify.archive import QUICK_SWITCH_SECONDS
from keelmark.verify.bundle import verify_bundle
from keelmark.verify.render import render_json, render_text
from keelmark.verify.result import EXIT_CODES, GRADES
from keelmark.verify.trust import Trust
from keelmark.verify.wording import printable


def run_verifier(
    words: list[str] | None = None,
    load_trust: Callable[..., Trust] = Trust.given,
    *,
    checks: bool = True,
    dies_of_signals: bool = True,
) -> int:
    """`keelmark verify BUNDLE` and `keelmark grade BUNDLE` run this too, with the user's own trust."""
    for name in ("SIGINT", "SIGPIPE"):  # Quietly, as keelmark's other commands do. Windows has no SIGPIPE.
        if dies_of_signals and hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    gc.set_threshold(50_000)  # Reading records makes many objects, and few cycles.
    sys.setswitchinterval(QUICK_SWITCH_SECONDS)
    parser = argparse.ArgumentParser(
        description="Check a keelmark bundle. No key is trusted unless you name it.",
        epilog="exit status: 0 verified, 1 tampered or rejected, 2 unreadable, 3 intact but the signer is unknown",
        formatter_class=partial(argparse.HelpFormatter, width=100),  # Finding the width takes slow imports.
    )
    parser.add_argument("bundle", nargs="?", help="the bundle's zip file, or the folder that it was unzipped to")
    parser.add_argument(
        "--key", metavar="VKEY", action="append", default=[], help="demand this signer, or count this witness"
    )
    parser.add_argument("--trust", metavar="FILE", help="demand a signer in this C2SP tlog-policy file")
    for flag, meaning in (
        ("--tsa-ca", "count timestamps under this root certificate; repeatable"),
        ("--sigstore-root", "count Rekor entries and timestamps under this trusted_root.json; repeatable"),
    ):
        parser.add_argument(flag, metavar="FILE", action="append", default=[], help=meaning)
    parser.add_argument("--min-grade", type=str.upper, choices=list(GRADES), help="reject any lower grade")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--sha256", action="store_true", help="print this program's own SHA-256 and exit")
    arguments = parser.parse_args(words)
    if sys.stdout is None:
        parser.error("standard output is closed, so no verdict could be shown")
    if arguments.sha256:
        with open(__file__, "rb") as file:
            print(sha256(file.read()).hexdigest(), flush=True)
        return 0
    if arguments.bundle is None:
        parser.error("name the bundle to check")
    try:
        trust = load_trust(arguments.key, arguments.trust, arguments.tsa_ca, arguments.sigstore_root)
        result = verify_bundle(arguments.bundle, trust, arguments.min_grade)
        text = render_json(result) if arguments.json else render_text(result, checks=checks)
        with open(sys.stdout.fileno(), "wb", closefd=False) as out:  # So that a failure to write shows here.
            out.write(text.encode() + b"\n")
    except Exception as error:  # Left alone, Python would exit with 1, which means "tampered".
        name = explain(error) if isinstance(error, OSError) else type(error).__name__  # A message could quote a record.
        cause = str(error) if isinstance(error, KeelmarkError) else f"it stopped without a verdict: {name}"
        print(f"Error: {printable(cause)}", file=sys.stderr)
        return EXIT_CODES["unreadable"]
    return result.exit_code

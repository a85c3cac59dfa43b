"""What writers read: the values that an agent hands to the SDK, and the files that a crash leaves in a session."""

import collections
import dataclasses
import datetime
import decimal
import enum
import os
import random
from contextlib import suppress
from hashlib import sha256

from fuzz.sessions import never_refused, scratch_store

from keelmark.capture.sdk.values import encode
from keelmark.proof.head import Chain
from keelmark.proof.line import encode_payload, parse_json
from keelmark.store.append import Appender, DamagedTailError
from keelmark.store.layout import LIVE_FILE
from support.ledgers import append

SEPARATOR = b"\n--\n"
FILES = ("spool-01798884000000000000-aa", "spool-01798884000000000001-bb", "lock", "lock.lease", "lock.turn")
STAMP = b'"time":"2027-01-01T10:00:00.000000Z","source":"sdk","kind":"log"'


def refuse(*_):
    raise RuntimeError("refused")


def overriding(base, *names):
    """A subclass whose named methods raise, and one in which they return the wrong thing."""
    return [type("Odd", (base,), dict.fromkeys(names, method)) for method in (refuse, lambda *_: 1 << 20_000)]


@dataclasses.dataclass
class Pair:
    left: object
    right: object = None


LEAVES = [
    None, True, 0, -(2**63), 2**64, 1 << 2001, -(1 << 20_000), 0.1, -0.0, 1e308, float("nan"), float("-inf"), 1j,
    "", "null", "a\ud800", "\n\r\0\u2028\\\"", "[{" * 200, b"", b"\xff", bytearray(b"ab"), memoryview(b"abcd")[::2],
    datetime.datetime.max, datetime.time(tzinfo=datetime.UTC), datetime.timedelta.min, decimal.Decimal("sNaN"),
    enum.Enum("Kind", {"NAN": float("nan")}).NAN, enum.IntFlag("Bits", "A B")(3), range(10**30), iter("ab"), ..., Pair,
    *(kind(7) for kind in overriding(int, "__int__", "__index__", "bit_length", "__repr__")),
    *(kind("inf") for kind in overriding(float, "__float__", "__repr__")),
    *(kind("a") for kind in overriding(str, "__str__", "__repr__", "encode")),
    *(kind("a") for kind in overriding(Exception, "__str__", "__repr__")),
    *(kind(a=float("nan")) for kind in overriding(dict, "items", "__iter__", "__repr__")),
    *(kind([None]) for kind in overriding(list, "__iter__", "__len__", "__repr__")),
    *(kind() for kind in overriding(object, "__repr__", "__getattribute__", "__eq__")),
]  # fmt: skip


def build_value(steps):
    """Each byte pushes a leaf, or combines the values on top of a stack."""
    stack = [None, None]
    for step in steps[:400]:
        last, move = stack[-1], step % (len(LEAVES) + 36) - len(LEAVES)
        if move < 0:
            stack.append(LEAVES[move])
        elif move % 12 == 0 and type(last) is list:
            last.append(last)
        elif move % 12 == 1:
            for _ in range(49):
                stack[-1] = [stack[-1]]
        elif move % 12 == 2:
            with suppress(Exception):  # Not everything can be a key.
                stack[-2:] = [None, {last: stack[-2], "1": 1}]
        else:
            makers = (list, tuple, collections.deque, lambda two: Pair(*two), lambda two: dict(zip("ab", two)))
            stack[-2:] = [makers[move % 5](stack[-2:])]
            stack.insert(0, None)
    return stack[-3:]


def check_value(data):
    """Whatever the value, the record that holds it has strict JSON."""
    member, _ = encode_payload(b'{"output":[%b]}' % encode(build_value(data)))
    assert member.startswith(b'"json":') and parse_json(member[7:].decode())


def value_seeds():
    return [random.Random(seed).randbytes(12) for seed in range(40)]


def leave_debris(session, data):
    """The first part of `data` goes on the end of the ledger, and the others into FILES. All look old."""
    tail, *contents = data.split(SEPARATOR)
    with open(session.folder / LIVE_FILE, "ab") as ledger:
        ledger.write(tail)
    for name, content in zip(FILES, contents):
        (session.folder / name).write_bytes(content)
        os.utime(session.folder / name, (0, 0))
    return tail


def check_debris(data):
    """After any torn line, spool and lock files, an append succeeds, and the ledger is whole and keeps the line."""
    with scratch_store() as store, never_refused():
        append(session := store.session("s"), {})
        tail = leave_debris(session, data)
        appender = Appender(str(store.path), "s", "test", sha256, patience=0)
        try:
            appender.append([appender.entry("note", b'"json":"last"')], durable=False)
        except DamagedTailError:
            assert b"\n" in tail
            return
        if b"\n" not in tail:  # A whole line that is no record is for `repair`.
            assert_whole(session, tail, "last")


def assert_whole(session, torn, last):
    records = list(map(Chain(session.hash).add, session.lines()))
    for record in records:
        record.parse_body()
    assert [each.payload() for each in records if each.meta == {"gap": "torn_write"}] == [torn] * bool(torn)
    assert last.encode() in records[-1].payload() and not session.spooled()


def debris_seeds():
    spooled = STAMP + b'\n,"salt":"%b","meta":{"a":1},"json":{"type":"caf\xc3\xa9"}}' % (b"ab" * 16)
    return [
        SEPARATOR.join([b'{"v":1,"seq":1,"ti', spooled, b"", b"node\n", b"101 - 0a0b0c0d", b"1 - 0a0b0c0d"]),
        SEPARATOR.join([b"", spooled[:-3], spooled.replace(b"sdk", b"\0\0\0"), b"node\n", b""]),
        SEPARATOR.join([b"\0" * 600, spooled.replace(b'"json":', b'"text":'), spooled + b"\n"]),
    ]

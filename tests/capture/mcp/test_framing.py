"""Frames do not depend on how the stream was cut."""

import random

import pytest

from keelmark.capture.mcp.framing import Body, EndpointRewriter, Events, Lines


def frames(framer, chunks):
    return [frame for chunk in chunks for frame in framer.feed(chunk)] + list(framer.finish())


def splits(data):
    yield [data[at : at + 1] for at in range(len(data))]
    yield from ([data[:at], data[at:]] for at in range(len(data) + 1))


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        (b'data: {"a":\r\ndata: 1}\r\n\r\n', [b'{"a":\n1}']),
        (b"data:a\r\rdata:  b\n\n", [b"a", b" b"]),
        (b"\xef\xbb\xbfdata: a\n\n: comment\n\nid: 1\ndata:\n\nretry: 5\n\ndata: cut", [b"a", b"cut"]),
        ("event: message\ndata: a\u2028b\x0c\n\n".encode(), ["a\u2028b\x0c".encode()]),
    ],
)
def test_server_sent_events_at_every_split(stream, expected):
    for chunks in splits(stream):
        assert [frame.data for frame in frames(Events(), chunks)] == expected


def test_lines_rebuild_the_stream_at_any_chunking_and_any_length():
    chance = random.Random(7)
    for _ in range(100):
        data = bytes(chance.choices(b"ab\r\n\xff", k=chance.randrange(40)))
        for chunks in splits(data):
            found = frames(Lines(limit=8), chunks)
            assert b"".join(frame.data + b"\n" * frame.newline for frame in found) == data
            assert found == frames(Lines(limit=8), [data])


@pytest.mark.parametrize(
    ("framer", "stream"),
    [(Lines, b"%b\nshort\n"), (Events, b"data: %b\n\n:" + b"c" * 40 + b"\ndata: short\n\n"), (Body, b"%b")],
)
def test_a_frame_past_the_limit_comes_in_marked_parts(framer, stream):
    for chunks in splits(stream % (b"x" * 40)):
        found = frames(framer(limit=16), chunks)
        assert max(len(frame.data) for frame in found) <= 16
        assert b"".join(frame.data for frame in found if frame.oversized) == b"x" * 40
        assert [frame.data for frame in found if not frame.oversized] == [b"short"] * (framer is not Body)


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_only_the_first_events_endpoint_is_rewritten(end):
    stream = b": hi\n\nevent: endpoint\ndata: http://up/post?s=1\n\nevent: endpoint\ndata: http://up/2\n\n"
    stream = stream.replace(b"\n", end)
    for chunks in splits(stream):
        rewriter = EndpointRewriter(lambda url: url.removeprefix("http://up"))
        assert b"".join(map(rewriter.feed, chunks)) + rewriter.rest() == stream.replace(b"http://up/post", b"/post")

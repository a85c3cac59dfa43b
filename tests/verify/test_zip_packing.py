"""A bundle may be packed again by any tool, but no tool may then find content in it that the verifier did not."""

import io
import struct
import zipfile
import zlib

import pytest

import keelmark
from keelmark.verify import zip_headers
from support.bundles import members_of, sealed_example

FORGED = b'{"forged":"record"}\n'


@pytest.fixture(name="members")
def sealed_members(store, tmp_path):
    return members_of(sealed_example(store, tmp_path))


def deflated(content):
    return zlib.compress(content, wbits=-15)


def packed(members, path, *, count=None, **changes):
    """Writes a zip by hand. `changes` apply to the records alone."""
    front = directory = b""
    for name, content in members:
        how = {"pack": deflated, "method": 8, "extra": b"", "local_name": name, "local_size": len(content)}
        how |= changes if name == "records.jsonl" else {}
        data, extra = how["pack"](content), how["extra"]
        fields = 20, 0, how["method"], 0, 33, zlib.crc32(content), len(data)
        directory += struct.pack(
            "<4s6H3L5H2L", b"PK\1\2", 20, *fields, len(content), len(name), 0, 0, 0, 0, 0, len(front)
        )
        directory += name.encode()
        front += struct.pack("<4s5H3L2H", b"PK\3\4", *fields, how["local_size"], len(name), len(extra))
        front += how["local_name"].encode() + extra + data
    count = len(members) if count is None else count
    path.write_bytes(
        front + directory + struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, count, count, len(directory), len(front), 0)
    )
    return keelmark.verify(path)


def test_a_zip_written_by_hand_verifies(members, tmp_path):
    assert packed(members, tmp_path / "b.zip")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"pack": lambda content: deflated(content + FORGED)}, "longer than its stated size"),
        ({"pack": lambda content: content + FORGED, "method": 0}, "longer than its stated size"),
        ({"pack": lambda content: deflated(content) + b"PK\3\4 a hidden member"}, "bytes follow its end"),
        ({"pack": lambda content: deflated(content)[:-9]}, "ends too soon"),
        ({"local_size": 10}, "headers of records.jsonl disagree"),
        ({"local_name": "records.other"}, "headers of records.jsonl disagree"),
        ({"extra": struct.pack("<2HBL", 0x7075, 10, 1, zlib.crc32(b"records.jsonl")) + b"other"}, "a second name"),
        ({"count": 2}, "directory"),
    ],
)
def test_content_that_only_another_tool_would_find_is_tampering(change, reason, members, tmp_path):
    result = packed(members, tmp_path / "b.zip", **change)
    assert result.verdict == "tampered" and reason in result.failure


class Pipe(io.BytesIO):
    """zipfile puts each member's sizes after it when it cannot seek."""

    def seek(self, *_):
        raise OSError


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("output", [io.BytesIO, Pipe])
@pytest.mark.parametrize("zip64", [False, True])
def test_each_usual_way_of_packing_verifies(method, output, zip64, members, tmp_path, monkeypatch):
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    with zipfile.ZipFile(file := output(), "w", method) as archive:
        for name, content in members:
            archive.writestr(name, content)
    (tmp_path / "b.zip").write_bytes(file.getvalue())
    assert keelmark.verify(tmp_path / "b.zip").verdict == "verified"


def streamed(members):
    with zipfile.ZipFile(file := Pipe(), "w") as archive:
        for name, content in members:
            archive.writestr(name, content)
    return bytearray(file.getvalue())


@pytest.mark.parametrize("field", [0, 4, 8, 12], ids=["signature", "CRC", "packed size", "size"])
def test_a_false_data_descriptor_is_tampering(field, members, tmp_path):
    """A tool that reads a zip as a stream would take the member to go on past it."""
    data = streamed(members)
    data[data.rindex(b"PK\7\x08") + field] ^= 1
    (tmp_path / "b.zip").write_bytes(data)
    result = keelmark.verify(tmp_path / "b.zip")
    assert result.verdict == "tampered" and "descriptor of manifest.note" in result.failure


def test_two_counts_of_members_that_differ_are_tampering(members, tmp_path):
    data = streamed(members)
    data[-14] -= 1
    (tmp_path / "b.zip").write_bytes(data)
    result = keelmark.verify(tmp_path / "b.zip")
    assert result.verdict == "tampered" and "end records" in result.failure


def test_a_pointer_to_a_second_directory_is_tampering(members, tmp_path):
    """The last member's comment ends in a Zip64 locator, which other tools follow."""
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        for name, content in members:
            archive.writestr(name, content)
        archive.infolist()[-1].comment = struct.pack("<4sLQL", b"PK\6\7", 0, 100, 1)
    result = keelmark.verify(tmp_path / "b.zip")
    assert result.verdict == "tampered" and "end records" in result.failure


def test_the_limit_on_members_is_exact(members, tmp_path, monkeypatch):
    monkeypatch.setattr(zip_headers, "MAX_MEMBERS", 100)
    result = packed([*members, *((str(number), b"") for number in range(101 - len(members)))], tmp_path / "b.zip")
    assert result.verdict == "unreadable" and "100 members" in result.failure

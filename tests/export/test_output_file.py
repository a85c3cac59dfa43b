"""Where bundles, reports and exports are written."""

import os
from pathlib import Path

import pytest

from keelmark.export.output_file import write_whole, write_zip
from keelmark.proof.errors import KeelmarkError


def test_a_write_that_fails_leaves_the_old_file_and_no_draft():
    Path("out").mkdir()
    Path("out/report").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), write_whole(Path("out/report")) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == {"report": b"old"}


def test_a_bundle_is_refused_a_pipe_without_waiting_for_its_reader():
    os.mkfifo("pipe")
    with pytest.raises(KeelmarkError, match="is a pipe or a device"), write_zip(Path("pipe")):
        pass

"""A short run of `scripts/soak`."""

import subprocess

import pytest

from support.node import node_project
from support.outside import PROJECT


def test_nothing_acknowledged_is_lost_under_kills_and_a_full_disk():
    node_project()
    probe = ["unshare", "--map-root-user", "--mount-proc", "--pid", "--kill-child", "true"]
    if subprocess.run(" ".join(probe), shell=True, capture_output=True).returncode:
        pytest.skip("needs Linux's mount and process namespaces, through `unshare`")
    done = subprocess.run([PROJECT / "scripts/soak", "8", "1"], capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stderr[-5000:]
    assert "kills: " in done.stdout and "full disks: 0" not in done.stdout

"""A real PostgreSQL server on loopback, started once for a test run. Import both fixtures where they are needed."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.cli import eventually
from support.outside import tool


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running_postgres(programs):
    """Yields the server's URL, without a database name."""
    import psycopg

    folder, port = Path(tempfile.mkdtemp(prefix="keelmark-pg-")), free_port()
    options = {"cwd": folder, "env": {"PATH": os.environ["PATH"], "LC_ALL": "C"}, "stdout": subprocess.DEVNULL}
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
        nobody = pwd.getpwnam("nobody")
        os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    setup = ["-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
    subprocess.run([programs / "initdb", *setup], check=True, **options)
    settings = ["-D", "data", "-p", str(port), "-h", "127.0.0.1", "-k", ""]
    with open(folder / "log", "w") as log:
        server = subprocess.Popen([programs / "postgres", *settings], stderr=log, **options)
    url = f"postgresql://test@127.0.0.1:{port}"

    def accepts():
        assert server.poll() is None, (folder / "log").read_text()
        try:
            psycopg.connect(f"{url}/postgres").close()
        except psycopg.OperationalError:
            return False
        return True

    try:
        eventually(accepts)
        yield url
    finally:
        server.send_signal(3)  # Immediate shutdown: the data is thrown away.
        server.wait()
        shutil.rmtree(folder)


def new_database(server_url):
    import psycopg

    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server_url}/{name}"


@pytest.fixture(scope="session")
def postgres_server():
    with running_postgres(tool("postgresql/env/bin").resolve()) as url:
        yield url


@pytest.fixture
def postgres_url(postgres_server):
    """An empty database."""
    return new_database(postgres_server)

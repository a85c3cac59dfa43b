import uuid
from contextlib import closing

import psycopg
import pytest

from support.outside import tool
from support.postgres import Postgres
from support.team import team_thread
from support.team_services import AWS_ENVIRONMENT, S3Server


@pytest.fixture(autouse=True)
def dummy_keys(home, monkeypatch):
    for name, value in AWS_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres(tool("postgresql/env/bin").resolve())) as server:
        server.start()
        yield server


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with closing(S3Server(tool("minio/env/bin/minio"), tmp_path_factory.mktemp("s3"))) as server:
        server.start()
        yield server


@pytest.fixture
def empty_database(postgres):
    """Makes one each time it is called. A schema is much quicker to make, and to delete, than a database."""

    def make():
        name, url = f"test_{uuid.uuid4().hex}", f"{postgres.url}/postgres"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{url}?options=-csearch_path%3D{name}"

    return make


@pytest.fixture
def services(empty_database, s3):
    """The settings of an archive on an empty database and an empty bucket, which locks nothing by itself."""
    bucket = f"s3://{s3.new_bucket()}/evidence"
    return {"database": empty_database(), "bucket": bucket, "s3_endpoint": s3.url, "lock": "none"}


@pytest.fixture
def team(tmp_path):
    with team_thread(tmp_path / "archive") as team:
        yield team


@pytest.fixture(params=["sqlite and files", "postgresql and s3"])
def any_team(request, tmp_path):
    settings = request.getfixturevalue("services") if "s3" in request.param else {}
    with team_thread(tmp_path / "archive", **settings) as team:
        yield team

"""The service without Ray, once on SQLite and once on PostgreSQL."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest
from fastapi.testclient import TestClient

from theotune_service.app import create_app
from theotune_service.context import Context
from theotune_service.settings import Settings, sqlite_url
from theotune_service.storage import tokens


@pytest.fixture(scope="session")
def postgres():
    """The folder of the socket of a PostgreSQL server of our own."""
    initdb = next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None) or shutil.which("initdb")
    if initdb is None:
        pytest.skip("needs PostgreSQL's `initdb`")
    user = "nobody" if os.getuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username=theotune", "--auth=trust", "--encoding=UTF8", "--no-sync")
        run("pg_ctl", "start", "-o", f"-k {folder} -c listen_addresses= -c fsync=off", "-l", f"{folder}/log")
        yield folder
        run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return sqlite_url(tmp_path / "theotune.db")
    folder, name = request.getfixturevalue("postgres"), f"test_{uuid.uuid4().hex}"
    with psycopg.connect(host=folder, user="theotune", dbname="postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"postgresql+psycopg://theotune@/{name}?host={folder}"


@pytest.fixture
def service(tmp_path, database_url):
    service = Context.open(Settings(home=tmp_path, database_url=database_url))
    service.database.migrate()
    with service.database.transaction(write=True) as db:
        tokens.store(db, tokens.OWNER, "the-owners-secret", write=True)
    yield service
    service.database.engine.dispose()


@pytest.fixture
def api(service):
    headers = {"Authorization": "Bearer the-owners-secret"}
    with TestClient(create_app(service), base_url="http://testserver/api/v1", headers=headers) as client:
        yield client

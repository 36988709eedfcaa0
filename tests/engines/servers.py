"""Real engines on this machine, for the tests and the benchmarks. Nothing listens beyond loopback.

Each engine is a context manager that yields an ``Engine``. Their packages are imported late, so
that this module can be collected without them.
"""

import io
import itertools
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl

LOOPBACK = "127.0.0.1"
PASSWORD = "s3cr3t/#@?'word"

_names = (f"rows_{number}" for number in itertools.count())


@dataclass(frozen=True)
class Engine:
    """``load`` copies a Polars frame into the engine, and returns the engine's own lazy table."""

    load: Callable[..., Any]
    connection: Any = None
    url: str | None = None


@contextmanager
def polars():
    yield Engine(pl.DataFrame.lazy)


@contextmanager
def duckdb():
    import duckdb

    with duckdb.connect() as connection:

        def load(frame):
            name = next(_names)
            connection.from_arrow(frame.to_arrow()).create(name)
            return connection.table(name)

        yield Engine(load, connection)


@contextmanager
def spark():
    """A cluster of two executors, each a process of its own."""
    import pyspark
    from pyspark.sql import SparkSession

    os.environ.update(
        SPARK_HOME=str(Path(pyspark.__file__).parent),
        SPARK_LOCAL_IP=LOOPBACK,
        SPARK_LOCAL_HOSTNAME=LOOPBACK,
        SPARK_SCALA_VERSION="2.13",
        PYSPARK_PYTHON=sys.executable,
    )
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "spark.driver.host": LOOPBACK,
            "spark.driver.bindAddress": LOOPBACK,
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.warehouse.dir": folder,
            "spark.local.dir": folder,
        }
        builder = SparkSession.builder.master("local-cluster[2,1,1024]")
        with builder.config(map=settings).getOrCreate() as session:
            session.sparkContext.setLogLevel("ERROR")

            def load(frame):
                parts = Path(folder, next(_names))
                parts.mkdir()
                for i, part in enumerate(frame.iter_slices(len(frame) // 2 + 1)):
                    part.write_parquet(parts / f"{i}.parquet")
                return session.read.parquet(str(parts))

            yield Engine(load, session)


@contextmanager
def postgres():
    import ibis

    with _postgres_server() as url:
        connection = ibis.connect(url)

        def load(frame, name=None):
            from psycopg import sql

            name = name or next(_names)
            table = connection.create_table(name, schema=ibis.Schema.from_polars(frame.schema))
            text = io.BytesIO()
            frame.write_csv(text, include_header=False)
            with connection.con.cursor() as cursor:
                target = sql.Identifier(name)
                with cursor.copy(sql.SQL("COPY {} FROM STDIN (FORMAT csv)").format(target)) as copy:
                    copy.write(text.getvalue())
                cursor.execute(sql.SQL("VACUUM ANALYZE {}").format(target))
            return table

        yield Engine(load, connection, url)
        connection.disconnect()


@contextmanager
def _postgres_server():
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    assert programs, "PostgreSQL is missing: apt-get install postgresql"
    # The server refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [programs[-1] / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        if user:
            subprocess.run(["chown", "-R", user, folder], check=True)
        run(
            "initdb",
            "-U",
            "analyst",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
            "-N",
        )
        options = f"-h {LOOPBACK} -p {port} -k '' -c fsync=off"
        run("pg_ctl", "-l", "log", "-o", options, "start")
        try:
            yield f"postgresql://analyst:{quote(PASSWORD, safe='')}@{LOOPBACK}:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


ENGINES = {"polars": polars, "duckdb": duckdb, "postgres": postgres, "spark": spark}

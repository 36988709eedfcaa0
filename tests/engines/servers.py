"""Real engines on this machine, for the tests and the benchmarks. Nothing listens beyond loopback.

Each engine is a context manager that yields an ``Engine``. Their packages are imported late, so
that this module can be collected without them.
"""

import getpass
import io
import itertools
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl
import polars.selectors as cs

LOOPBACK = "127.0.0.1"
PASSWORD = "s3cr3t/#@?'word"

_names = (f"rows_{number}" for number in itertools.count())


@dataclass(frozen=True)
class Engine:
    """``load`` copies a Polars frame into the engine, and returns the engine's own lazy table."""

    load: Callable[..., Any]
    connection: Any = None
    url: str | None = None
    tables: Callable[[], object] = list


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

        yield Engine(load, connection, tables=lambda: connection.sql("SHOW ALL TABLES").fetchall())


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

        yield Engine(load, connection, url, connection.list_tables)
        connection.disconnect()


@contextmanager
def _postgres_server():
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    assert programs, "PostgreSQL is missing: apt-get install postgresql"
    # The server refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    port = _free_port()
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


@contextmanager
def sqlite():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "shop.db").touch()
        with _by_inserts(f"sqlite://{folder}/shop.db", "?") as engine:
            yield engine


@contextmanager
def mysql():
    """MariaDB, which is the MySQL that Debian ships."""
    import MySQLdb

    assert Path("/usr/sbin/mariadbd").exists(), "MariaDB is missing: apt-get install mariadb-server"
    port, quiet = _free_port(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as folder:
        common = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        subprocess.run(["mariadb-install-db", *common, "--skip-test-db"], check=True, **quiet)
        Path(folder, "start.sql").write_text(
            "CREATE DATABASE shop CHARACTER SET utf8mb4;\n"
            f"GRANT ALL ON shop.* TO analyst@'{LOOPBACK}' IDENTIFIED BY 'secret';\n"
        )
        address = [f"--bind-address={LOOPBACK}", f"--port={port}", f"--socket={folder}/socket"]
        options = ["--skip-name-resolve", f"--init-file={folder}/start.sql", f"--tmpdir={folder}"]
        with subprocess.Popen(
            ["/usr/sbin/mariadbd", *common, *address, *options], **quiet
        ) as server:
            try:
                for _ in range(300):
                    with suppress(MySQLdb.OperationalError):
                        MySQLdb.connect(LOOPBACK, "analyst", "secret", port=port).close()
                        break
                    time.sleep(0.1)
                with _by_inserts(f"mysql://analyst:secret@{LOOPBACK}:{port}/shop", "%s") as each:
                    yield each
            finally:
                server.kill()


@contextmanager
def _by_inserts(url, placeholder):
    """An engine with no NaN or infinity, which gets null or a huge number in their place."""
    import ibis

    connection = ibis.connect(url)

    def load(frame, name=None):
        name = name or next(_names)
        connection.create_table(name, schema=ibis.Schema.from_polars(frame.schema))
        floats = pl.col(pl.Float64).fill_nan(None).clip(-1e300, 1e300)
        rows = frame.with_columns(
            floats, cs.decimal().cast(pl.Float64), cs.temporal().cast(pl.String)
        )
        values = ", ".join([placeholder] * frame.width)
        with connection.begin() as cursor:
            cursor.executemany(f"INSERT INTO {name} VALUES ({values})", rows.rows())
        return connection.table(name)

    yield Engine(load, connection, url, connection.list_tables)
    connection.disconnect()


@contextmanager
def clickhouse():
    """ClickHouse's own engine, in this process."""
    import clickhouse_connect
    import ibis

    with closing(clickhouse_connect.get_client(interface="chdb")) as client:
        connection = ibis.clickhouse.from_connection(client)

        def load(frame):
            name = next(_names)
            # As is usual there, a column can hold null only if it must.
            types = ibis.Schema.from_polars(frame.schema).items()
            schema = {column: t.copy(nullable=frame[column].has_nulls()) for column, t in types}
            table = connection.create_table(name, schema=ibis.schema(schema), engine="Memory")
            client.insert_arrow(name, frame.to_arrow(compat_level=pl.CompatLevel.oldest()))
            return table

        yield Engine(load, connection, tables=connection.list_tables)


def _free_port():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


ENGINES = {
    each.__name__: each for each in (polars, duckdb, postgres, spark, sqlite, mysql, clickhouse)
}

"""Files at URLs, from servers that these tests start on loopback."""

import gzip
import io
import os
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import polars as pl
import pytest

import finetti
from finetti.data.table import Wanted
from finetti.errors import DataError
from tests.data.reading import rows_of

FRAME = pl.DataFrame({"arm": ["a", "b"], "value": [1.5, 2.0]})
ROWS = FRAME.rows()


def encoded(writer, frame=FRAME):
    getattr(frame, f"write_{writer}")(out := io.BytesIO())
    return out.getvalue()


FILES = {
    "rows.parquet": encoded("parquet"),
    "rows.arrow": encoded("ipc"),
    "rows.jsonl": encoded("ndjson"),
    "rows.csv.gz": gzip.compress(encoded("csv")),
    "rows.csv": b'Title\r\n\r\nnote;arm;value\r\n"two\nlines";a;1,5\r\nx;b;2',
}
FAULTY = {"ragged.csv": b"arm,value\na,1\nb\n", "old.csv": "arm,value\né,1\n".encode("cp1252")}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path[1:].partition("?")
        content = (FILES | FAULTY | {"export": encoded("csv")}).get(path)
        if content is None or query != "sig=hunter2":
            return self.send_error(403, explain=self.path)
        start, _, end = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        size = len(content)
        first = int(start) if start else max(size - int(end), 0)
        last = min(int(end), size - 1) if start and end else size - 1
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Length", str(last + 1 - first))
        self.send_header("Content-Range", f"bytes {first}-{last}/{size}")
        self.end_headers()
        return self.wfile.write(content[first : last + 1] if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module", autouse=True)
def loopback_only():
    """No proxy, no account of this machine's, and no search for one."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in {
            "ACCESS_KEY_ID": "testing",
            "SECRET_ACCESS_KEY": "testing",
            "REGION": "us-east-1",
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
            "ALLOW_HTTP": "true",
        }.items():
            patch.setenv(f"AWS_{name}", value)
        yield patch


@pytest.fixture(scope="module")
def web():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", [*FILES, "export"])
def test_a_signed_link(web, name):
    assert rows_of(f"{web}/{name}?sig=hunter2") == ROWS


def test_a_page_names_the_file_alone(web):
    page = finetti.sketch(f"{web}/rows.csv?sig=hunter2").to_html()
    assert "<dd>rows.csv</dd>" in page and "hunter2" not in page


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent.parquet", "403"),
        ("absent.csv", "403"),
        ("ragged.csv", "Line 3 of"),
        ("old.csv", "Download"),
        ("book.xlsx", "Download"),
    ],
)
def test_a_failure_names_its_cause_and_no_signature(web, name, cause):
    url = f"{web}/{name}?sig=hunter2"
    with pytest.raises(DataError, match=cause) as error:
        rows_of(url)
    assert "hunter2" not in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize("url", ["gs://box/a.parquet", "az://box/a.parquet", "https://box/a.pq"])
def test_other_stores_are_left_to_polars(monkeypatch, url):
    asked = []
    monkeypatch.setattr(pl, "scan_parquet", lambda url, **_: asked.append(url) or FRAME.lazy())
    assert (rows_of(url), asked) == (ROWS, [url])


@pytest.fixture(scope="module")
def bucket(loopback_only):
    """Puts files into the bucket "shop" of an S3 server."""
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    for name in ("AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT"):
        loopback_only.setenv(name, endpoint)
    client = boto3.client("s3", endpoint_url=endpoint)
    client.create_bucket(Bucket="shop")
    yield lambda key, content: client.put_object(Bucket="shop", Key=key, Body=content)
    client.close()
    server.stop()


@pytest.mark.engine
@pytest.mark.parametrize("name", FILES)
def test_a_file_on_s3(bucket, name):
    bucket(name, FILES[name])
    assert rows_of(f"s3://shop/{name}") == ROWS


@pytest.mark.engine
@pytest.mark.parametrize("form", ["parquet", "csv"])
@pytest.mark.parametrize("ending", ["/", "/*/*.{}", "/**/*", ""])
def test_a_partitioned_folder_on_s3(bucket, form, ending):
    bucket(f"{form}/_SUCCESS", b"")
    bucket(f"{form}/_committed_1", b"{}")
    for arm, value in ROWS:
        bucket(f"{form}/variant={arm}/part-0.{form}", encoded(form, pl.DataFrame({"x": [value]})))
    wanted = Wanted(labels=("variant",), numbers=("x",))
    assert rows_of(f"s3://shop/{form}{ending.format(form)}", wanted) == ROWS


@pytest.mark.engine
def test_exposures_and_events_on_s3(bucket):
    bucket("exposures.csv", b"user,arm\n1,control\n2,control\n3,new\n4,new\n")
    bucket("orders.parquet", encoded("parquet", pl.DataFrame({"user": [1, 3], "x": [2, 8]})))
    options = {"events": "s3://shop/orders.parquet", "unit": "user", "metrics": "x"}
    (effect,) = finetti.compare("s3://shop/exposures.csv", **options).effects
    assert (effect.observed_control, effect.observed) == (1, 4)


@pytest.mark.engine
def test_tables_with_a_log_on_s3(bucket, tmp_path):
    from deltalake import DeltaTable

    pl.concat([FRAME, FRAME.with_columns(value=99.0)]).write_delta(tmp_path)
    DeltaTable(tmp_path).delete("value = 99")
    for file in filter(os.path.isfile, tmp_path.rglob("*")):
        bucket(f"delta/{file.relative_to(tmp_path)}", file.read_bytes())
    assert sorted(rows_of("s3://shop/delta")) == ROWS
    bucket("ice/metadata/v1.metadata.json", b"{}")
    bucket("ice/data/0.parquet", FILES["rows.parquet"])
    bucket("hudi/.hoodie/hoodie.properties", b"hoodie.table.name=t")
    for place, kind in [("delta/*.parquet", "Delta"), ("ice/data/", "Iceberg"), ("hudi", "Hudi")]:
        with pytest.raises(DataError, match=kind):
            rows_of(f"s3://shop/{place}")


@pytest.mark.engine
@pytest.mark.parametrize("place", ["absent.parquet", "absent.csv", "absent/", "absent/*.csv"])
def test_nothing_on_s3(bucket, place):
    with pytest.raises(DataError, match="s3://shop/absent"):
        rows_of(f"s3://shop/{place}")

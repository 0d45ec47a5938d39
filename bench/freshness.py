"""Times price changes from their source to SQL, and to the bulk that the search server acknowledges.

Each change sets a price that is its serial number. A proxy before the server notes when each serial is acknowledged,
and a client asks SQL for a sample of them until they show.
"""

import gzip
import json
import random
import re
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from bench.afterimage import Afterimage
from bench.measure import print_table, run_process, wait_until
from bench.search import Index, new_index
from bench.shop import Shop

# Above every generated price.
FIRST_PRICE = 10_000_000
SERIAL = re.compile(rb'"price":(1\d{7})\.00')
TICK_SECONDS = 0.01
PROBES_A_SECOND = 20
WARM_UP_SECONDS = 3


@dataclass(frozen=True)
class Change:
    key: int
    line: bytes


def run(ours: Afterimage, shop: Shop, folder: Path, rate: int, seconds: int) -> None:
    rename = shop.files("sellers")[-1]
    held_back = rename.rename(folder / rename.name)
    phase = rate * seconds
    first = rate * WARM_UP_SECONDS
    changes = prepare(shop, first + 2 * phase)
    acknowledged: dict[int, float] = {}
    with new_index() as index, observed(index, acknowledged) as url:
        index.add_sink(shop, url)
        ours.ingest()
        written: list[float] = []
        with ours.serve("run", shop.pipeline) as ask, ThreadPoolExecutor() as pool:
            answered = pool.submit(probe, ask, changes, written, max(1, rate // PROBES_A_SECOND))
            write(shop.folder / "products-live.jsonl", changes, rate, written, {first + phase: (held_back, rename)})
            in_sql = answered.result()
            lag = "SELECT lag_seconds FROM system.status WHERE kind = 'sink'"
            wait_until(lambda: json.loads(ask(lag))["lag_seconds"] == 0)
        run_process(ours.command("verify", "search"))

    # A change that a later one to its key has replaced is sent as that one.
    for serial in reversed(range(len(changes) - shop.products)):
        acknowledged.setdefault(serial, acknowledged[serial + shop.products])
    rows = []
    for title, start in [("steady", first), ("from the start of a fan-out", first + phase)]:
        for place, seen in [("SQL", in_sql), ("an acknowledged bulk", acknowledged)]:
            delays = [seen[serial] - written[serial] for serial in range(start, start + phase) if serial in seen]
            cuts = statistics.quantiles(delays, n=100, method="inclusive")
            figures = [f"{1000 * delay:,.0f} ms" for delay in (cuts[49], cuts[98], max(delays))]
            rows.append([f"{rate:,} a second, {title}", place, f"{len(delays):,}", *figures])
    print_table(["Price changes", "To", "Timed", "p50", "p99", "Most"], rows)


def prepare(shop: Shop, count: int) -> list[Change]:
    """Goes round the products in one random order."""
    events = shop.files("products")[0].read_bytes().splitlines()
    random.Random(shop.seed).shuffle(events)
    changes = []
    for serial in range(count):
        row = json.loads(events[serial % len(events)])["after"] | {"price": f"{FIRST_PRICE + serial}.00"}
        changes.append(Change(row["id"], json.dumps({"op": "u", "after": row}).encode() + b"\n"))
    return changes


def write(
    path: Path, changes: list[Change], rate: int, written: list[float], moves: dict[int, tuple[Path, Path]]
) -> None:
    """Appends the changes on schedule, and moves a file just before the change that `moves` names."""
    start = time.perf_counter()
    with path.open("ab", buffering=0) as file:
        while len(written) < len(changes):
            time.sleep(TICK_SECONDS)
            now = time.perf_counter()
            due = range(len(written), min(len(changes), int((now - start) * rate)))
            for old, new in (moves[serial] for serial in moves if serial in due):
                old.rename(new)
            file.write(b"".join(changes[serial].line for serial in due))
            written.extend([now] * len(due))


def probe(ask: Callable[[str], bytes], changes: list[Change], written: list[float], step: int) -> dict[int, float]:
    """A file's changes become visible in order, so the newest probe that shows vouches for those before it."""
    seen: dict[int, float] = {}
    waiting = list(range(0, len(changes), step))

    def look() -> bool:
        if keys := ", ".join(str(changes[serial].key) for serial in waiting[:16] if serial < len(written)):
            prices = SERIAL.findall(ask(f"SELECT price FROM catalog WHERE id IN ({keys})"))
            newest, now = max(map(int, prices), default=0) - FIRST_PRICE, time.perf_counter()
            while waiting and waiting[0] <= newest:
                seen[waiting.pop(0)] = now
        return not waiting

    wait_until(look, len(waiting) / PROBES_A_SECOND)
    return seen


@contextmanager
def observed(index: Index, acknowledged: dict[int, float]) -> Iterator[str]:
    """Yields the address of a proxy. The bulks are searched for serials afterwards, which keeps the proxy quick."""
    bulks: list[tuple[float, bytes]] = []

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def forward(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(index.connect()) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                response = connection.getresponse()
                reply = response.read()
            if "/_bulk" in self.path and response.status == 200 and b'"error"' not in reply:
                bulks.append((time.perf_counter(), body))
            self.send_response_only(response.status)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = forward  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
    for now, body in bulks:
        for price in SERIAL.findall(gzip.decompress(body)):
            acknowledged.setdefault(int(price) - FIRST_PRICE, now)

"""The mysql workload: a table's snapshot, and then a backlog in its log, each read from the same server by all."""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlparse

from bench import servers
from bench.debezium_peer import Debezium
from bench.measure import BenchError, Command, Usage, run_process
from bench.turns import report, take_turns

# Each column's type, and its value in the row numbered n.
COLUMNS = {
    "id": ("BIGINT PRIMARY KEY", "n"),
    "seller_id": ("INT", "CRC32(n) % 5000"),
    "category_id": ("SMALLINT", "CRC32(n + 1) % 400"),
    "sku": ("CHAR(16)", "LEFT(SHA2(n, 256), 16)"),
    "title": (
        "VARCHAR(200)",
        "CONCAT(ELT(n % 3 + 1, '한빛 녹차 ', '抹茶セット ', 'Ridge tent '), LEFT(SHA2(n, 224), 24))",
    ),
    "description": ("TEXT", "REPEAT(CONCAT(LEFT(SHA2(n + 2, 256), 30), ' '), 4 + n % 12)"),
    "brand": ("VARCHAR(40)", "CONCAT('brand ', CRC32(n + 3) % 900)"),
    "status": ("ENUM('draft', 'live', 'sold out')", "n % 3 + 1"),
    "price": ("DECIMAL(12,2)", "CRC32(n + 4) % 100000 / 100"),
    "list_price": ("DECIMAL(12,2)", "CRC32(n + 5) % 100000 / 100"),
    "stock": ("INT", "CRC32(n + 6) % 500"),
    "weight": ("DOUBLE", "CRC32(n + 7) % 9000 / 7e0"),
    "rating": ("FLOAT", "CRC32(n + 8) % 50 / 10"),
    "is_featured": ("TINYINT", "n % 17 = 0"),
    "image_url": ("VARCHAR(200)", "CONCAT('https://images.example/', SHA2(n + 9, 224), '.jpg')"),
    "details": ("JSON", "JSON_OBJECT('origin', ELT(n % 2 + 1, 'KR', 'JP'), 'sizes', JSON_ARRAY(n % 5, n % 9))"),
    "listed_on": ("DATE", "DATE '2025-01-01' + INTERVAL n % 365 DAY"),
    "updated_by": ("VARCHAR(20)", "'import'"),
    "synced_at": ("DATETIME(6)", "NOW(6)"),
}
TRANSACTION_ROWS = 100
TOTALS = "count(*), sum(stock), CAST(sum(price) * 100 AS {integer})"


@dataclass(frozen=True)
class Server:
    url: str
    client: Path

    def command(self, program: str, *arguments: str) -> Command:
        address = ["--no-defaults", "--host=127.0.0.1", f"--port={urlparse(self.url).port}", "--user=root"]
        return [self.client.with_name(program), *address, "--ssl-mode=DISABLED", "--get-server-public-key", *arguments]

    def run(self, sql: str) -> str:
        command = self.command("mysql", "--default-character-set=utf8mb4", "--skip-column-names")
        return subprocess.run(command, input=sql, stdout=subprocess.PIPE, text=True, check=True).stdout

    def load(self, products: int) -> None:
        self.run(f"""SET GLOBAL innodb_buffer_pool_size = 1073741824, GLOBAL innodb_flush_log_at_trx_commit = 0,
                GLOBAL sync_binlog = 0, SESSION cte_max_recursion_depth = {products};
            CREATE DATABASE shop;
            CREATE TABLE shop.products ({", ".join(f"{name} {kind}" for name, (kind, _) in COLUMNS.items())});
            INSERT INTO shop.products
            WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < {products})
            SELECT {", ".join(value for _, value in COLUMNS.values())} FROM c;
            FLUSH BINARY LOGS;""")

    def resend(self, products: int, nights: int) -> None:
        """Every row is written each night, and one in ten has a new price."""
        self.run(
            "".join(
                f"""UPDATE shop.products SET synced_at = NOW(6), price = price + (CRC32(id + {night}) % 10 = 0)
                    WHERE id > {after} AND id <= {after + TRANSACTION_ROWS};"""
                for night in range(nights)
                for after in range(0, products, TRANSACTION_ROWS)
            )
        )


def run(binary: Path, folder: Path, products: int, nights: int, runs: int) -> None:
    with servers.own("mysql") as variables:
        server = Server(variables["MYSQL_URL"], Path(variables["MYSQL_CLIENT"]))
        server.load(products)
        log_file = server.run("SHOW BINARY LOG STATUS").split()[0]
        pipeline, state, start = folder / "pipeline.sql", folder / "state", folder / "start"
        pipeline.write_text(f"""SET 'mysql.url' = '{server.url}';
            CREATE TABLE products WITH (MYSQL_TABLE = 'shop.products', IGNORE_CHANGES = 'synced_at');""")
        debezium = Debezium(connector(server, state / "debezium"), state / "debezium")

        def compare(title: str, events: int, read_only: Command) -> None:
            def ours() -> Usage:
                return run_process([binary, "run", pipeline, "--once", "--data", state / "afterimage"])

            report(title, events, take_turns(runs, state, start, ours, lambda: debezium.read(events), read_only))
            check_totals(server, binary, state / "afterimage", folder / "totals")

        start.mkdir()
        select = ["--quick", "--raw", "--default-character-set=utf8mb4", "--execute=SELECT * FROM shop.products"]
        compare("snapshot", products, server.command("mysql", *select))
        shutil.rmtree(start)
        state.rename(start)
        server.resend(products, nights)
        dump = ["--read-from-remote-server", "--to-last-log", "--raw", f"--result-file={state}/", log_file]
        compare("catch-up", products * nights, server.command("mysqlbinlog", *dump))


def connector(server: Server, folder: Path) -> dict[str, str]:
    return {
        "connector.class": "io.debezium.connector.mysql.MySqlConnector",
        "database.hostname": "127.0.0.1",
        "database.port": str(urlparse(server.url).port),
        "database.user": "root",
        "database.ssl.mode": "disabled",
        "database.server.id": "2",
        "table.include.list": "shop.products",
        "include.schema.changes": "false",
        "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
        "schema.history.internal.file.filename": str(folder / "schema-history"),
    }


def check_totals(server: Server, binary: Path, store: Path, answer: Path) -> None:
    expected = list(map(int, server.run(f"SELECT {TOTALS.format(integer='SIGNED')} FROM shop.products").split()))
    query = f"SELECT {TOTALS.format(integer='BIGINT')} FROM products"
    run_process([binary, "sql", "--format", "json", "--data", store, query], answer)
    if (found := list(json.loads(answer.read_text()).values())) != expected:
        raise BenchError(f"the table's totals are {found} in afterimage and {expected} in MySQL")

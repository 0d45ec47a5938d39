"""Checks that two engines gave the same rows."""

import json
import tempfile
from pathlib import Path

from bench import duckdb_peer
from bench.measure import BenchError, run_process


def json_lines(path: Path) -> str:
    return f"FROM read_json('{path}', format = 'nd', sample_size = -1)"


def ask(sql: str) -> list[dict[str, object]]:
    """In a process of its own, to keep the harness small: see `Usage.peak_bytes`."""
    with tempfile.NamedTemporaryFile() as answer:
        run_process(duckdb_peer.command(f"SET temp_directory = '{answer.name}.spill'; {sql}"), Path(answer.name))
        return [json.loads(line) for line in answer if line.strip()]


def check(what: str, ours: Path, peer_sql: str) -> None:
    """Compares afterimage's JSON lines with a query, as bags of rows, in the query's columns and types."""
    if not ours.stat().st_size:
        raise BenchError(f"{what}: afterimage returned no rows")
    columns = ask(f"DESCRIBE {peer_sql}")
    casts = ", ".join('"{column_name}"::{column_type} AS "{column_name}"'.format_map(column) for column in columns)
    differences = ask(f"""
        WITH ours AS (SELECT {casts} {json_lines(ours)}), theirs AS ({peer_sql})
        (SELECT 'afterimage' AS only_in, * FROM (FROM ours EXCEPT ALL FROM theirs) LIMIT 2) UNION ALL
        (SELECT 'peer', * FROM (FROM theirs EXCEPT ALL FROM ours) LIMIT 2)""")
    if differences:
        raise BenchError(f"{what} differs:\n" + "\n".join(json.dumps(row, ensure_ascii=False) for row in differences))

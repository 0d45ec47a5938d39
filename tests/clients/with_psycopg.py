"""Checks the Postgres protocol with psycopg, against the shop of tests/e2e/serving. The argument is the URL."""

import sys
import threading
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import psycopg
from psycopg import errors

Connection = psycopg.Connection[tuple[Any, ...]]

ENDLESS = "SELECT sum(value % 7) FROM generate_series(1, 9000000000000000)"
VALUES: list[object] = [
    True,
    -7,
    2**40,
    1.5,
    Decimal("-12345678901234567890.123456789012345678"),
    Decimal("0.00005"),
    Decimal("10000"),
    Decimal("0.00"),
    "한 '\"\\",
    b"\x00\xff",
    date(1969, 12, 31),
    time(23, 59, 1, 500),
    datetime(2026, 3, 1, 9, 0, 0, 250000, UTC),
    [1, None, 3],
    [Decimal("1.5"), Decimal("2.25")],
    None,
]


def values_come_back_in_every_format(connection: Connection) -> None:
    for value in VALUES:
        for placeholder, binary in [("%t", True), ("%b", False)]:
            row = connection.execute(f"SELECT {placeholder}", [value], binary=binary).fetchone()
            assert row == (value,), (value, placeholder, row)
    for binary in False, True:
        query = "SELECT tags, size, price, ['', 'NULL', NULL], arrow_cast(7, 'UInt64') FROM products WHERE id = 'lamp'"
        row = connection.execute(query, binary=binary).fetchone()
        assert row == (["new", 'a "b"'], {"width": 3}, Decimal("9.00"), ["", "NULL", None], 7), row


def parameters_reach_the_past(connection: Connection) -> None:
    query = "SELECT price FROM catalog FOR SYSTEM_TIME AS OF %s WHERE id = %s"
    for day, price in [(1, "10.50"), (2, "12.25"), (5, "9.00")]:
        rows = connection.execute(query, [datetime(2026, 3, day, 12, tzinfo=UTC), "lamp"], prepare=True).fetchall()
        assert rows == [(Decimal(price),)], rows
    assert connection.execute(query, ["2026-03-02T12:00:00Z", "lamp"]).fetchall() == [(Decimal("12.25"),)]
    assert connection.execute("SELECT name FROM sellers WHERE id = %s", ["1"]).fetchall() == [("Acme",)]
    assert connection.execute("SELECT id FROM products WHERE price = %s", ["9.001"]).fetchall() == []
    for placeholder in "%t", "%b":
        query = f"SELECT id FROM products WHERE id = ANY({placeholder}) LIMIT %s"
        assert connection.execute(query, [["lamp", "x"], 5]).fetchall() == [("lamp",)]
    later = connection.execute("SELECT since + %b FROM sellers", [timedelta(days=1, seconds=1)]).fetchone()
    assert later == (datetime(2026, 1, 2, 0, 0, 1, tzinfo=UTC),), later
    query = "SELECT price * %s FROM catalog FOR SYSTEM_TIME AS OF TIMESTAMP '2026-03-03' - %b WHERE id = %s"
    assert connection.execute(query, [0.5, timedelta(days=1), "lamp"]).fetchall() == [(5.25,)]


def fails(connection: Connection, query: str, expected: type[Exception]) -> None:
    try:
        connection.execute(query).fetchall()
    except expected:
        return
    raise AssertionError(f"{query:.80} did not raise {expected}")


def a_failure_ends_only_its_transaction(connection: Connection) -> None:
    fails(connection, "SELECT 1 / (value - 100000) FROM generate_series(1, 100000)", errors.DataError)
    fails(connection, "SELECT 1", errors.InFailedSqlTransaction)
    connection.rollback()
    for query in "COPY sellers TO 'copy.csv'", "SELECT * INTO t FROM pg_class", "DROP TABLE sellers":
        fails(connection, query, errors.ProgrammingError)
        connection.rollback()
    fails(connection, "SELECT (SELECT c.relname FROM pg_class c WHERE c.oid > 0)", errors.DatabaseError)
    connection.rollback()
    for query in "SET TIME ZONE 'Asia/Seoul'", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE":
        fails(connection, query, errors.FeatureNotSupported)
        connection.rollback()
    with connection.pipeline():
        cursors = [connection.execute("SELECT %s + 1", [number]) for number in range(3)]
    assert [cursor.fetchone() for cursor in cursors] == [(1,), (2,), (3,)]


def a_query_can_be_stopped(connection: Connection) -> None:
    connection.execute("SET LOCAL statement_timeout = 200")
    fails(connection, ENDLESS, errors.QueryCanceled)
    connection.rollback()
    assert connection.execute("SHOW statement_timeout").fetchone() == ("0",)

    done = threading.Event()

    def keep_cancelling() -> None:
        while not done.wait(0.1):
            connection.cancel()

    canceller = threading.Thread(target=keep_cancelling)
    canceller.start()
    try:
        fails(connection, ENDLESS, errors.QueryCanceled)
    finally:
        done.set()
        canceller.join()
    connection.rollback()
    assert connection.execute("SELECT count(*) FROM sellers").fetchone() == (1,)


def main() -> None:
    with psycopg.connect(sys.argv[1]) as connection:
        values_come_back_in_every_format(connection)
        parameters_reach_the_past(connection)
        a_failure_ends_only_its_transaction(connection)
        a_query_can_be_stopped(connection)
        fails(connection, f"SELECT '{'x' * 2**20}'", errors.OperationalError)


if __name__ == "__main__":
    main()

import java.math.BigDecimal;
import java.sql.*;
import java.time.Instant;
import java.util.*;

/** Checks the Postgres protocol with JDBC, against the shop of tests/e2e/serving. The argument is the URL. */
public class WithJdbc {
    public static void main(String[] arguments) throws SQLException {
        try (Connection connection = DriverManager.getConnection(arguments[0], "ann", "")) {
            describesTheTables(connection.getMetaData());
            preparesAQueryOfThePast(connection);
            fetchesInParts(connection);
            expect(connection.isValid(0), true);
            expect(connection.getSchema(), "public");
            expect(connection.getTransactionIsolation(), Connection.TRANSACTION_READ_COMMITTED);
        }
    }

    static void describesTheTables(DatabaseMetaData meta) throws SQLException {
        expect(read(meta.getCatalogs(), "TABLE_CAT"), "afterimage");
        expect(read(meta.getSchemas(), "TABLE_SCHEM"), "information_schema; pg_catalog; public");
        expect(read(meta.getTables(null, "public", "%", new String[] {"TABLE"}), "TABLE_NAME"),
                "Stock; catalog; products; sellers");
        expect(read(meta.getColumns(null, null, "catalog", "%"), "COLUMN_NAME", "TYPE_NAME", "DATA_TYPE"),
                "id text 12; title text 12; price numeric 2; seller text 12");
        expect(read(meta.getColumns(null, null, "products", "price"), "COLUMN_SIZE", "DECIMAL_DIGITS"), "12 2");
        expect(read(meta.getPrimaryKeys(null, "public", "Stock"), "COLUMN_NAME", "KEY_SEQ"), "shelf 1; bin 2");
        expect(read(meta.getImportedKeys(null, "public", "products"), "FK_NAME"), "");
        expect(read(meta.getTypeInfo(), "TYPE_NAME").contains("timestamptz"), true);
        expect(meta.getMaxColumnNameLength(), 63);
    }

    /** From the fifth run on, the driver names the statement and asks for binary values. */
    static void preparesAQueryOfThePast(Connection connection) throws SQLException {
        String sql = "SELECT price, tags, updated_at, seller_id FROM products FOR SYSTEM_TIME AS OF ?"
                + " WHERE id = ? AND price > ?";
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            expect(statement.getParameterMetaData().getParameterTypeName(1), "timestamptz");
            expect(statement.getMetaData().getColumnTypeName(1), "numeric");
            for (int run = 0; run < 7; run++) {
                statement.setTimestamp(1, Timestamp.from(Instant.parse("2026-03-02T12:00:00Z")));
                statement.setString(2, "lamp");
                statement.setBigDecimal(3, new BigDecimal("12.249"));
                ResultSet row = statement.executeQuery();
                expect(row.next(), true);
                expect(row.getBigDecimal(1), new BigDecimal("12.25"));
                expect(List.of((Object[]) row.getArray(2).getArray()), List.of("new", "a \"b\""));
                expect(row.getTimestamp(3).toInstant(), Instant.parse("2026-03-02T09:00:00Z"));
                expect(row.getObject(4), 1L);
            }
        }
    }

    static void fetchesInParts(Connection connection) throws SQLException {
        connection.setAutoCommit(false);
        try (Statement statement = connection.createStatement()) {
            statement.setFetchSize(3000);
            ResultSet rows = statement.executeQuery("SELECT * FROM generate_series(1, 30000)");
            long count = 0;
            while (rows.next()) expect(rows.getLong(1), ++count);
            expect(count, 30000L);
        }
        connection.commit();
    }

    static String read(ResultSet rows, String... columns) throws SQLException {
        StringJoiner all = new StringJoiner("; ");
        while (rows.next()) {
            StringJoiner row = new StringJoiner(" ");
            for (String column : columns) row.add(rows.getString(column));
            all.add(row.toString());
        }
        return all.toString();
    }

    static void expect(Object found, Object expected) {
        if (!expected.equals(found)) throw new AssertionError("expected " + expected + ", found " + found);
    }
}

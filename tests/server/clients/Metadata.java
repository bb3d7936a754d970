import java.sql.*;
import java.util.*;

/** Prints what pgjdbc makes of the definitions in shop.sql. Metadata.txt is what it prints of PostgreSQL 15. */
public class Metadata {
    static void print(String title, ResultSet rows, String columns) throws SQLException {
        System.out.println("# " + title);
        while (rows.next()) {
            var values = new ArrayList<String>();
            for (var column : columns.split(" ")) values.add(rows.getString(column));
            System.out.println(String.join("|", values));
        }
    }

    public static void main(String[] arguments) throws SQLException {
        try (var connection = DriverManager.getConnection(arguments[0])) {
            describe(connection.getMetaData());
            use(connection);
        }
    }

    static void describe(DatabaseMetaData meta) throws SQLException {
        String[] kinds = {"TABLE", "VIEW", "MATERIALIZED VIEW"};
        var column = "TABLE_NAME COLUMN_NAME DATA_TYPE TYPE_NAME COLUMN_SIZE DECIMAL_DIGITS IS_NULLABLE COLUMN_DEF";
        var index = "INDEX_NAME NON_UNIQUE ORDINAL_POSITION COLUMN_NAME ASC_OR_DESC";
        print("schemas", meta.getSchemas(null, "s%"), "TABLE_CATALOG TABLE_SCHEM");
        print("tables", meta.getTables(null, null, "%", kinds), "TABLE_SCHEM TABLE_NAME TABLE_TYPE");
        print("columns", meta.getColumns(null, "public", "%", "%"), column);
        print("columns of sales", meta.getColumns(null, "sales", "orders", "%"), column);
        print("primary key", meta.getPrimaryKeys(null, "sales", "orders"), "PK_NAME KEY_SEQ COLUMN_NAME");
        print("indexes", meta.getIndexInfo(null, "sales", "orders", false, false), index);
        print("row identifier", meta.getBestRowIdentifier(null, "public", "users", 0, false), "COLUMN_NAME TYPE_NAME");
        print("foreign keys", meta.getImportedKeys(null, "sales", "orders"), "FK_NAME");
        print("functions", meta.getFunctions(null, "sales", "%"), "FUNCTION_NAME FUNCTION_TYPE");
        print("parameters", meta.getFunctionColumns(null, "sales", "label", "%"), "COLUMN_NAME COLUMN_TYPE TYPE_NAME");
        print("procedures", meta.getProcedures(null, "public", "%"), "PROCEDURE_NAME");

        System.out.println("# the server");
        var catalogs = new ArrayList<String>();
        for (var rows = meta.getCatalogs(); rows.next(); ) catalogs.add(rows.getString(1));
        var types = new HashMap<String, Integer>();
        for (var rows = meta.getTypeInfo(); rows.next(); ) types.put(rows.getString("TYPE_NAME"), rows.getInt("DATA_TYPE"));
        System.out.println(catalogs.contains("plait") + " " + types.get("int8") + " " + types.get("_text"));
        System.out.println(meta.getSQLKeywords().contains("ilike") + " " + meta.getDefaultTransactionIsolation());
        System.out.println(meta.getMaxColumnNameLength() + " " + meta.getUserName());
    }

    static void use(Connection connection) throws SQLException {
        System.out.println("# a transaction");
        connection.setAutoCommit(false);
        connection.setSchema("sales");
        var insert = connection.prepareStatement("INSERT INTO orders VALUES ('west', ?, 1, ?)");
        for (int id = 20; id < 30; id++) {
            insert.setInt(1, id);
            insert.setBigDecimal(2, new java.math.BigDecimal("1.25"));
            insert.addBatch();
        }
        insert.executeBatch();
        connection.commit();
        var query = connection.prepareStatement(
            "SELECT sum(total), array_agg(id ORDER BY id), INTERVAL '1 day', '{}'::jsonb FROM orders WHERE id = ANY(?)");
        query.setArray(1, connection.createArrayOf("int4", new Integer[] {10, 20, 99}));
        var row = query.executeQuery();
        row.next();
        System.out.println(connection.getSchema() + " " + row.getObject(1));
        System.out.println(Arrays.toString((Object[]) row.getArray(2).getArray()));
        System.out.println(row.getObject(3).getClass().getSimpleName() + " " + row.getMetaData().getColumnTypeName(4));
    }
}

import java.io.*;
import java.lang.reflect.InvocationTargetException;
import java.net.URI;
import java.sql.*;
import java.util.*;
import java.util.concurrent.Callable;
import java.util.stream.Collectors;
import org.postgresql.PGConnection;

/**
 * Each line of input is a step, a DSN and perhaps connection properties. It is answered with what the step saw, as a
 * JSON list of strings. A step's connection is closed after it, except for `mark`, whose connection waits for `close`.
 */
public class JdbcClient {
    static final String ADD = "INSERT INTO customers (id, name) VALUES (?, ?)";
    static final List<String> seen = new ArrayList<>();
    static Connection connection;

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; seen.clear()) {
            String[] words = line.split(" ");
            if (connection == null && words.length > 1) {
                connection = connect(URI.create(words[1]), words.length > 2 ? words[2] : "");
            }
            try {
                JdbcClient.class.getDeclaredMethod(words[0]).invoke(null);
            } catch (InvocationTargetException error) {
                seen.add(error.getCause().toString()); // so that one test's failure is not the next one's
            }
            if (connection != null && !words[0].equals("mark")) {
                connection.close();
                connection = null;
            }
            System.out.println(seen.stream().map(JdbcClient::quoted).collect(Collectors.joining(",", "[", "]")));
        }
    }

    static Connection connect(URI dsn, String properties) throws SQLException {
        String[] account = dsn.getUserInfo().split(":");
        String url = "jdbc:postgresql://" + dsn.getHost() + ":" + dsn.getPort() + dsn.getPath() + "?" + properties;
        return DriverManager.getConnection(url, account[0], account[1]);
    }

    static String quoted(String text) {
        return text.chars()
                .mapToObj(c -> Character.isLetterOrDigit(c) && c < 128 ? "" + (char) c : String.format("\\u%04x", c))
                .collect(Collectors.joining("", "\"", "\""));
    }

    /** Notes the result, or the SQLSTATE. */
    static void see(Callable<?> action) throws Exception {
        try {
            seen.add(String.valueOf(action.call()));
        } catch (SQLException error) {
            seen.add(error.getSQLState());
        }
    }

    static List<String> rows(ResultSet results) throws SQLException {
        List<String> values = new ArrayList<>();
        while (results.next()) {
            for (int column = 1; column <= results.getMetaData().getColumnCount(); column++) {
                values.add(results.getString(column));
            }
        }
        return values;
    }

    static List<String> ask(String sql) throws SQLException {
        return rows(connection.createStatement().executeQuery(sql));
    }

    static int add(int id) throws SQLException {
        try (PreparedStatement statement = connection.prepareStatement(ADD)) {
            statement.setInt(1, id);
            statement.setString(2, "caf\u00e9");
            return statement.executeUpdate();
        }
    }

    static int addAll(int... ids) throws SQLException {
        try (PreparedStatement statement = connection.prepareStatement(ADD)) {
            for (int id : ids) {
                statement.setInt(1, id);
                statement.setString(2, "batched");
                statement.addBatch();
            }
            return statement.executeBatch().length;
        }
    }

    static void readOnly() throws Exception {
        connection.setAutoCommit(false);
        for (boolean readOnly : new boolean[] {true, false}) {
            connection.setReadOnly(readOnly);
            see(() -> ask("SHOW transaction_read_only"));
            see(() -> add(100));
            connection.commit();
        }
    }

    static void readOnlyInAutocommit() throws Exception {
        for (boolean readOnly : new boolean[] {true, false}) {
            connection.setReadOnly(readOnly);
            see(() -> ask("SHOW transaction_read_only"));
            see(() -> add(100));
        }
    }

    static void batches() throws Exception {
        connection.setAutoCommit(false);
        see(() -> addAll(100, 1, 101));
        connection.rollback();
        see(() -> addAll(java.util.stream.IntStream.range(100, 700).toArray()));
        Statement mixed = connection.createStatement();
        mixed.addBatch("UPDATE orders SET paid = true WHERE id < 4");
        mixed.addBatch("DELETE FROM orders WHERE id = 9");
        see(() -> Arrays.toString(mixed.executeBatch()));
        connection.commit();
    }

    static void autocommit() throws Exception {
        see(() -> add(100));
        see(() -> addAll(101, 1, 102));
        see(() -> addAll(103, 104));
    }

    static void fetchSize() throws Exception {
        connection.setAutoCommit(false);
        Statement statement = connection.createStatement();
        statement.setFetchSize(7);
        ResultSet results = statement.executeQuery("SELECT id FROM orders WHERE id <= 20 ORDER BY id");
        while (results.next()) {
            see(() -> add(100 + results.getInt(1)));
        }
        connection.commit();
    }

    static void serverPrepared() throws Exception {
        connection.setAutoCommit(false);
        PreparedStatement read = connection.prepareStatement("SELECT * FROM orders WHERE id = ?");
        PreparedStatement write = connection.prepareStatement("UPDATE orders SET paid = true WHERE id = ?");
        see(() -> write.getParameterMetaData().getParameterTypeName(1));
        for (int id = 1; id <= 16; id++) {
            write.setInt(1, id);
            write.executeUpdate();
            read.setInt(1, id);
            see(() -> rows(read.executeQuery()));
            if (id == 8) {
                connection.createStatement().execute("DEALLOCATE ALL");
            }
            connection.commit();
        }
        see(() -> ask("SELECT count(*) FROM pg_prepared_statements WHERE name LIKE 'S\\_%' AND statement ~ 'orders'"));
    }

    static void autosave() throws Exception {
        connection.setAutoCommit(false);
        for (int id : new int[] {100, 100, 101}) {
            see(() -> add(id));
        }
        see(() -> ask("SELECT nothing"));
        connection.commit();
    }

    static void savepoints() throws Exception {
        connection.setAutoCommit(false);
        Savepoint outer = connection.setSavepoint("Outer one");
        see(() -> add(100));
        Savepoint inner = connection.setSavepoint();
        see(() -> add(100));
        connection.rollback(inner);
        connection.releaseSavepoint(outer);
        connection.commit();
    }

    static void metadata() throws Exception {
        DatabaseMetaData about = connection.getMetaData();
        List<ResultSet> answers = List.of(
                about.getTables(null, "public", "%", null),
                about.getColumns(null, "public", "orders", "%"),
                about.getPrimaryKeys(null, "public", "orders"),
                about.getImportedKeys(null, "public", "orders"),
                about.getIndexInfo(null, "public", "orders", false, true),
                about.getFunctions(null, "pg_catalog", "upper"),
                about.getSchemas());
        for (ResultSet answer : answers) {
            seen.add(rows(answer).toString().replace(connection.getCatalog(), "NAME"));
        }
        connection.setTransactionIsolation(Connection.TRANSACTION_SERIALIZABLE);
        see(() -> connection.getTransactionIsolation() + " " + connection.isValid(30) + " " + connection.getSchema());
    }

    static void generatedKeys() throws Exception {
        connection.setAutoCommit(false);
        connection.createStatement().execute("CREATE TABLE notes (id serial PRIMARY KEY, body text)");
        PreparedStatement insert = connection.prepareStatement("INSERT INTO notes (body) VALUES (?)", new String[] {"id"});
        insert.setString(1, "note");
        insert.executeUpdate();
        see(() -> rows(insert.getGeneratedKeys()));
        insert.addBatch();
        insert.addBatch();
        insert.executeBatch();
        see(() -> rows(insert.getGeneratedKeys()));
        see(() -> connection.unwrap(PGConnection.class).getCopyAPI()
                .copyIn("COPY notes (body) FROM STDIN", new StringReader("copied\n")));
        connection.commit();
    }

    static void mark() throws Exception {
        connection.setAutoCommit(false);
        try (PreparedStatement mark = connection.prepareStatement("UPDATE orders SET note = note || '!' WHERE id <= ?")) {
            mark.setInt(1, 500);
            seen.add("" + mark.executeUpdate());
            connection.commit();
        } catch (SQLException error) {
            seen.add(error.getSQLState());
            connection.rollback();
        }
    }

    static void close() {}
}

package halfmoon.patterns;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import javax.sql.DataSource;

/**
 * Rows that exist if and only if the transaction that sent or consumed a message committed.
 *
 * <p>A second insert of an id waits until the first one's transaction ends, and fails if that
 * committed. This holds at every isolation level.
 */
public final class Records {
  /** For PostgreSQL, MySQL (on InnoDB) and SQLite alike. */
  public static final String TABLE =
      "CREATE TABLE IF NOT EXISTS halfmoon_records (id VARCHAR(32) PRIMARY KEY,"
          + " committed BIGINT NOT NULL, recorded_at BIGINT NOT NULL, UNIQUE (recorded_at, id))";

  /** The application's SQL. It throws to roll back, and never commits by itself. */
  public interface Work {
    void run(Connection transaction) throws SQLException;
  }

  private final DataSource database;

  /** The database must be the primary, never a replica. */
  public Records(DataSource database) {
    this.database = database;
  }

  /** Commits {@code work} with its record. Returns false, and does nothing, if the id is taken. */
  boolean once(String id, Work work) throws SQLException {
    return take(
        id,
        1,
        transaction -> {
          work.run(transaction);
          // After an error that the work swallowed, a commit may succeed and commit nothing.
          if (!hasCommitted(transaction, id)) {
            throw new SQLException("the database has rolled the transaction back");
          }
        });
  }

  /** Says whether the transaction with this record committed. If it has not, it never will. */
  boolean settle(String id) throws SQLException {
    if (take(id, 0, transaction -> {})) {
      return false;
    }
    try (Connection connection = database.getConnection()) {
      return hasCommitted(connection, id);
    }
  }

  private boolean take(String id, int committed, Work work) throws SQLException {
    try (Connection transaction = database.getConnection()) {
      transaction.setAutoCommit(false);
      try {
        if (!insert(transaction, id, committed)) {
          transaction.rollback();
          return false;
        }
        work.run(transaction);
        transaction.commit();
        return true;
      } catch (SQLException | RuntimeException | Error failure) {
        try {
          transaction.rollback();
        } catch (SQLException alreadyOver) {
          failure.addSuppressed(alreadyOver);
        }
        throw failure;
      }
    }
  }

  private static boolean insert(Connection transaction, String id, int committed)
      throws SQLException {
    String sql = "INSERT INTO halfmoon_records (id, committed, recorded_at) VALUES (?, ?, ?)";
    try (PreparedStatement insert = transaction.prepareStatement(sql)) {
      insert.setString(1, id);
      insert.setLong(2, committed);
      insert.setLong(3, System.currentTimeMillis());
      return insert.executeUpdate() == 1;
    } catch (SQLException failure) {
      // A broken constraint is class 23. SQLite's driver gives no state, and its own code 19.
      String state = failure.getSQLState();
      if (state == null ? failure.getErrorCode() == 19 : state.startsWith("23")) {
        return false;
      }
      throw failure;
    }
  }

  private static boolean hasCommitted(Connection connection, String id) throws SQLException {
    String sql = "SELECT 1 FROM halfmoon_records WHERE id = ? AND committed = 1";
    try (PreparedStatement select = connection.prepareStatement(sql)) {
      select.setString(1, id);
      try (ResultSet rows = select.executeQuery()) {
        return rows.next();
      }
    }
  }
}

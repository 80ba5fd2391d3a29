package halfmoon.sale;

import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.SQLIntegrityConstraintViolationException;
import java.util.ArrayList;
import java.util.List;

/** The shop's SQL database: the stock, what became of each order, and what has been shipped. */
final class Ledger {
  /** An order's outcome is written once and never changes. */
  enum Outcome {
    SOLD,
    SOLD_OUT,
    ABANDONED
  }

  private static final String SCHEMA =
      """
      CREATE TABLE stock (remaining INT NOT NULL CHECK (remaining >= 0));
      CREATE TABLE orders (id VARCHAR PRIMARY KEY, buyer INT NOT NULL, outcome VARCHAR NOT NULL);
      CREATE TABLE shipments (id VARCHAR PRIMARY KEY, buyer INT NOT NULL);
      """;

  private final String url;

  private Ledger(String url) {
    this.url = url;
  }

  static Ledger create(String url, int stock) throws SQLException {
    try (Connection database = DriverManager.getConnection(url)) {
      update(database, SCHEMA);
      update(database, "INSERT INTO stock VALUES (?)", stock);
    }
    return new Ledger(url);
  }

  /** The local transaction: takes an item from stock and records the order, both or neither. */
  Outcome sell(Order order) throws SQLException {
    try (Connection database = DriverManager.getConnection(url)) {
      database.setAutoCommit(false);
      int taken =
          update(database, "UPDATE stock SET remaining = remaining - 1 WHERE remaining > 0");
      Outcome outcome = taken == 1 ? Outcome.SOLD : Outcome.SOLD_OUT;
      if (!recordFirst(database, order, outcome)) {
        database.rollback();
        return outcomeOf(database, order);
      }
      database.commit();
      return outcome;
    }
  }

  /**
   * The order's outcome, for a check. An order that has none is abandoned here and now, so that a
   * slow {@link #sell} cannot commit after the broker has been told to roll back.
   */
  Outcome settle(Order order) throws SQLException {
    try (Connection database = DriverManager.getConnection(url)) {
      recordFirst(database, order, Outcome.ABANDONED);
      return outcomeOf(database, order);
    }
  }

  /** Delivery is at least once, so shipping an order again changes nothing. */
  void ship(Order order) throws SQLException {
    try (Connection database = DriverManager.getConnection(url)) {
      update(database, "MERGE INTO shipments KEY (id) VALUES (?, ?)", order.id(), order.buyer());
    }
  }

  List<Order> orders(Outcome outcome) throws SQLException {
    return list("SELECT id, buyer FROM orders WHERE outcome = ?", outcome.name());
  }

  List<Order> shipments() throws SQLException {
    return list("SELECT id, buyer FROM shipments");
  }

  private List<Order> list(String sql, Object... values) throws SQLException {
    try (Connection database = DriverManager.getConnection(url);
        PreparedStatement query = prepare(database, sql, values);
        ResultSet rows = query.executeQuery()) {
      List<Order> orders = new ArrayList<>();
      while (rows.next()) {
        orders.add(new Order(rows.getString("id"), rows.getInt("buyer")));
      }
      return orders;
    }
  }

  /** Records the outcome, or returns false if the order already has one. */
  private static boolean recordFirst(Connection database, Order order, Outcome outcome)
      throws SQLException {
    try {
      update(
          database,
          "INSERT INTO orders VALUES (?, ?, ?)",
          order.id(),
          order.buyer(),
          outcome.name());
      return true;
    } catch (SQLIntegrityConstraintViolationException alreadyRecorded) {
      return false;
    }
  }

  private static Outcome outcomeOf(Connection database, Order order) throws SQLException {
    try (PreparedStatement query =
            prepare(database, "SELECT outcome FROM orders WHERE id = ?", order.id());
        ResultSet row = query.executeQuery()) {
      row.next();
      return Outcome.valueOf(row.getString("outcome"));
    }
  }

  private static int update(Connection database, String sql, Object... values) throws SQLException {
    try (PreparedStatement statement = prepare(database, sql, values)) {
      return statement.executeUpdate();
    }
  }

  private static PreparedStatement prepare(Connection database, String sql, Object... values)
      throws SQLException {
    PreparedStatement statement = database.prepareStatement(sql);
    for (int i = 0; i < values.length; i++) {
      statement.setObject(i + 1, values[i]);
    }
    return statement;
  }
}

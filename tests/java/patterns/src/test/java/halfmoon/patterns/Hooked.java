package halfmoon.patterns;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.sql.Connection;
import java.sql.SQLException;
import javax.sql.DataSource;

/** Real data sources that let a test step in at one moment. */
final class Hooked {
  private interface Hook {
    Object after(Object result) throws SQLException;
  }

  private Hooked() {}

  static DataSource onConnect(DataSource source, Runnable action) {
    Hook hook =
        connection -> {
          action.run();
          return connection;
        };
    return after(DataSource.class, source, "getConnection", hook);
  }

  static DataSource losingAnswersToCommits(DataSource source) {
    Hook lose =
        nothing -> {
          throw new SQLException("the connection broke", "08006");
        };
    Hook wrap = connection -> after(Connection.class, (Connection) connection, "commit", lose);
    return after(DataSource.class, source, "getConnection", wrap);
  }

  private static <T> T after(Class<T> type, T real, String name, Hook hook) {
    return type.cast(
        Proxy.newProxyInstance(
            Hooked.class.getClassLoader(),
            new Class<?>[] {type},
            (proxy, method, arguments) -> {
              try {
                Object result = method.invoke(real, arguments);
                return method.getName().equals(name) ? hook.after(result) : result;
              } catch (InvocationTargetException failure) {
                throw failure.getCause();
              }
            }));
  }
}

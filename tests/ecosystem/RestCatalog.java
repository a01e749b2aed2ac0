import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.server.Server;

/** Iceberg's own REST catalog, which keeps its state in the current folder. Takes HOST:PORT. */
final class RestCatalog {
  private RestCatalog() {}

  public static void main(String[] arguments) throws Exception {
    JdbcCatalog catalog = new JdbcCatalog();
    catalog.setConf(new Configuration());
    String warehouse = Path.of("warehouse").toAbsolutePath().toString();
    catalog.initialize("other", Map.of("uri", "jdbc:sqlite:catalog.db", "warehouse", warehouse));
    ServletContextHandler handler = new ServletContextHandler();
    handler.addServlet(new RESTCatalogServlet(new RESTCatalogAdapter(catalog)), "/*");
    String[] address = arguments[0].split(":");
    Server server = new Server(new InetSocketAddress(address[0], Integer.parseInt(address[1])));
    server.setHandler(handler);
    server.start();
    server.join();
  }
}

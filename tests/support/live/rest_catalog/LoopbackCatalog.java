package org.apache.iceberg.rest;

import java.net.InetSocketAddress;
import java.util.HashMap;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.catalog.Catalog;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.ee10.servlet.ServletHolder;
import org.eclipse.jetty.server.Server;

/** RESTCatalogServer's servlet and defaults, on the host and port given: its own main binds every interface. */
public class LoopbackCatalog {
  public static void main(String[] args) throws Exception {
    Map<String, String> settings = new HashMap<>(RCKUtils.environmentCatalogConfig());
    settings.putIfAbsent("catalog-impl", "org.apache.iceberg.jdbc.JdbcCatalog");
    settings.putIfAbsent("jdbc.schema-version", "V1");
    String name = settings.getOrDefault(RESTCatalogServer.CATALOG_NAME, RESTCatalogServer.CATALOG_NAME_DEFAULT);
    Catalog backend = CatalogUtil.buildIcebergCatalog(name, settings, new Configuration());

    RESTCatalogAdapter adapter = new RESTServerCatalogAdapter(new RESTCatalogServer.CatalogContext(backend, settings));
    ServletContextHandler context = new ServletContextHandler(ServletContextHandler.NO_SESSIONS);
    context.addServlet(new ServletHolder(new RESTCatalogServlet(adapter)), "/*");
    Server server = new Server(new InetSocketAddress(args[0], Integer.parseInt(args[1])));
    server.setHandler(context);
    server.start();
    server.join();
  }
}

package client;

import com.alibaba.nacos.api.NacosFactory;
import com.alibaba.nacos.api.exception.NacosException;
import com.alibaba.nacos.api.naming.NamingService;
import com.alibaba.nacos.api.naming.listener.NamingEvent;
import com.alibaba.nacos.api.naming.pojo.Instance;
import com.alibaba.nacos.common.utils.JacksonUtils;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;

/**
 * A nacos-client application that shows what it has been told of `orders`. Arguments: server,
 * service, port, user, password.
 */
public class App {
  static volatile List<Instance> told = List.of();

  public static void main(String[] arguments) throws Exception {
    String service = arguments[1];
    int port = Integer.parseInt(arguments[2]);
    Properties properties = new Properties();
    properties.put("serverAddr", arguments[0]);
    properties.put("username", arguments[3]);
    properties.put("password", arguments[4]);
    NamingService naming = NacosFactory.createNamingService(properties);

    Instance self = new Instance();
    self.setIp("127.0.0.1");
    self.setPort(port);
    self.addMetadata("team", "blue");
    naming.registerInstance(service, self);
    naming.subscribe("orders", event -> told = ((NamingEvent) event).getInstances());

    HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", port), 0);
    server.createContext("/instances/orders", exchange -> answer(exchange, view()));
    server.createContext(
        "/leave",
        exchange -> {
          try {
            naming.deregisterInstance(service, self);
            answer(exchange, true);
          } catch (NacosException error) {
            answer(exchange, error.toString());
          }
        });
    server.start();
  }

  static Map<String, Object> view() {
    Map<String, Object> found = new HashMap<>();
    for (Instance each : told) {
      found.put(
          each.getIp(),
          Map.of("host", each.getIp(), "port", each.getPort(), "metadata", each.getMetadata()));
    }
    return found;
  }

  static void answer(HttpExchange exchange, Object value) throws IOException {
    byte[] body = JacksonUtils.toJsonBytes(value);
    exchange.getResponseHeaders().set("Content-Type", "application/json");
    exchange.sendResponseHeaders(200, body.length);
    exchange.getResponseBody().write(body);
    exchange.close();
  }
}

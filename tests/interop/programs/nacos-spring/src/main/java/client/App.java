package client;

import com.alibaba.cloud.nacos.registry.NacosRegistration;
import com.alibaba.cloud.nacos.registry.NacosServiceRegistry;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cloud.client.ServiceInstance;
import org.springframework.cloud.client.discovery.DiscoveryClient;
import org.springframework.cloud.client.loadbalancer.LoadBalancerClient;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;

/** A Spring Cloud Alibaba application that shows what it has discovered, and calls others. */
@SpringBootApplication
@RestController
public class App {
  @Autowired DiscoveryClient discovery;
  @Autowired LoadBalancerClient balancer;
  @Autowired NacosServiceRegistry registry;
  @Autowired NacosRegistration self;

  @Value("${spring.application.name}")
  String name;

  public static void main(String[] arguments) {
    SpringApplication.run(App.class, arguments);
  }

  @GetMapping(path = "/instances/{service}", produces = "application/json")
  Map<String, Object> instances(@PathVariable("service") String service) {
    Map<String, Object> found = new HashMap<>();
    for (ServiceInstance each : discovery.getInstances(service)) {
      found.put(
          each.getHost(),
          Map.of("host", each.getHost(), "port", each.getPort(), "metadata", each.getMetadata()));
    }
    return found;
  }

  @GetMapping("/leave")
  boolean leave() {
    registry.deregister(self);
    return true;
  }

  @GetMapping("/name")
  String name() {
    return name;
  }

  @GetMapping("/call/{service}")
  String call(@PathVariable("service") String service) throws IOException {
    return balancer.execute(
        service,
        chosen -> {
          try (InputStream answer = chosen.getUri().resolve("/name").toURL().openStream()) {
            return new String(answer.readAllBytes(), StandardCharsets.UTF_8);
          }
        });
  }
}

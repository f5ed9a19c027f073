package client;

import java.lang.reflect.Field;
import java.net.InetAddress;
import org.apache.dubbo.common.utils.NetUtils;
import org.apache.dubbo.config.ReferenceConfig;
import org.apache.dubbo.config.ServiceConfig;
import org.apache.dubbo.config.bootstrap.DubboBootstrap;

/**
 * A Dubbo provider, or a consumer that prints one answer and exits. The argument says which, and
 * system properties give all settings.
 */
public class App {
  public interface Greeter {
    String greet(String name);
  }

  public static void main(String[] arguments) throws Exception {
    // Or it would try out each of the machine's addresses. No setting makes it take loopback.
    Field address = NetUtils.class.getDeclaredField("LOCAL_ADDRESS");
    address.setAccessible(true);
    address.set(null, InetAddress.getLoopbackAddress());

    DubboBootstrap dubbo = DubboBootstrap.getInstance().application(arguments[0]);
    if (arguments[0].equals("provider")) {
      ServiceConfig<Greeter> service = new ServiceConfig<>();
      service.setInterface(Greeter.class);
      service.setRef(name -> "Hello, " + name);
      dubbo.service(service).start().await();
    } else {
      ReferenceConfig<Greeter> reference = new ReferenceConfig<>();
      reference.setInterface(Greeter.class);
      dubbo.reference(reference).start();
      System.out.println(reference.get().greet("consumer"));
      System.exit(0);
    }
  }
}

package ferrymq;

import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import org.apache.rocketmq.broker.BrokerStartup;
import org.apache.rocketmq.namesrv.NamesrvStartup;

/**
 * Starts a stock broker in the working directory: {@code Broker IP NAME_SERVER [KEY=VALUE]...}. If the name server is
 * port 9876 of that IP, it starts a stock one of those too. Ends with its standard input.
 */
public final class Broker {
    private Broker() {}

    public static void main(String[] args) throws IOException {
        String ip = args[0];
        String nameServer = args[1];
        String home = Path.of("").toAbsolutePath().toString();
        // The store and the logs go under user.home.
        System.setProperty("user.home", home);
        System.setProperty("rocketmq.home.dir", home);
        // Without an address, the broker's own clients ask a public host for one.
        System.setProperty("rocketmq.namesrv.addr", nameServer);

        // By default every interface is bound, and one that is not loopback is advertised.
        Properties settings = new Properties();
        settings.setProperty("bindAddress", ip);
        if (nameServer.equals(ip + ":9876")) {
            NamesrvStartup.main(arguments(settings, "namesrv.properties"));
        }
        settings.setProperty("brokerIP1", ip);
        settings.setProperty("brokerIP2", ip);
        settings.setProperty("namesrvAddr", nameServer);
        try (var defaults = Broker.class.getResourceAsStream("/small-broker.properties")) {
            settings.load(defaults);
        }
        for (int i = 2; i < args.length; i++) {
            String[] setting = args[i].split("=", 2);
            settings.setProperty(setting[0], setting[1]);
        }
        BrokerStartup.main(arguments(settings, "broker.properties"));

        System.in.transferTo(OutputStream.nullOutputStream());
        Runtime.getRuntime().halt(0);
    }

    private static String[] arguments(Properties settings, String file) throws IOException {
        try (var writer = Files.newBufferedWriter(Path.of(file))) {
            settings.store(writer, null);
        }
        return new String[] {"-c", file};
    }
}

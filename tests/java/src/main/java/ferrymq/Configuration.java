package ferrymq;

import java.nio.file.Path;
import org.apache.rocketmq.client.ClientConfig;

/** What holds for every client of this process. A null interval keeps the stock one. */
record Configuration(String nameServer, boolean binaryHeader, Integer routePollMs, Integer heartbeatMs,
        Integer persistMs, Integer rebalanceMs, Integer lockMs) {

    /** Must run before any client class is initialised, which is when these properties are read. */
    void install() {
        String directory = Path.of("").toAbsolutePath().toString();
        System.setProperty("rocketmq.client.logRoot", directory); // 4.x
        System.setProperty("rocketmq.log.root", directory); // 5.x
        System.setProperty("user.home", directory);
        // Without an address, a client asks a public host for one.
        System.setProperty("rocketmq.namesrv.addr", nameServer);
        if (binaryHeader) {
            System.setProperty("rocketmq.serialize.type", "ROCKETMQ");
        }
        if (rebalanceMs != null) {
            System.setProperty("rocketmq.client.rebalance.waitInterval", rebalanceMs.toString());
        }
        if (lockMs != null) {
            System.setProperty("rocketmq.client.rebalance.lockInterval", lockMs.toString());
        }
    }

    void applyTo(ClientConfig client) {
        client.setNamesrvAddr(nameServer);
        client.setClientIP("127.0.0.1");
        if (routePollMs != null) {
            client.setPollNameServerInterval(routePollMs);
        }
        if (heartbeatMs != null) {
            client.setHeartbeatBrokerInterval(heartbeatMs);
        }
        if (persistMs != null) {
            client.setPersistConsumerOffsetInterval(persistMs);
        }
    }
}

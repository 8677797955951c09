package ferrymq;

import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;

/**
 * Loads Netty and the JSON codecs with two read-only name requests. A client's first call would otherwise do that
 * within its 3 s timeout, which a busy machine exceeds.
 */
final class WarmUp {
    private static final long TIMEOUT_MILLIS = 20_000;
    private static final int ATTEMPTS = 3;

    private WarmUp() {}

    /** A name server that does not answer is left for the test's own clients to find. */
    static void run(Configuration configuration) {
        ClientConfig settings = new ClientConfig();
        configuration.applyTo(settings);
        MQClientAPIImpl api = new MQClientInstance(settings, 0, "warm-up").getMQClientAPIImpl();
        api.start();
        for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
            try {
                // A broker's name resolves as a topic.
                for (String broker : api.getBrokerClusterInfo(TIMEOUT_MILLIS).getBrokerAddrTable().keySet()) {
                    api.getTopicRouteInfoFromNameServer(broker, TIMEOUT_MILLIS);
                }
                break;
            } catch (Exception e) {
                System.err.println("a warm-up request failed: " + e);
            }
        }
        api.shutdown();
    }
}

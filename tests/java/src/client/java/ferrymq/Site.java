package ferrymq;

import org.apache.rocketmq.client.ClientConfig;

/** Where one client connects, and under which names. */
record Site(Configuration configuration, String name, Options options) {
    record Options(String nameServer, String instance, String namespace, boolean vip, String traceTopic) {}

    boolean traces() {
        return options.traceTopic() != null;
    }

    /** An instance name of its own gives the client its own connections, heartbeats and client id. */
    @SuppressWarnings("deprecation") // 5.x deprecates the namespace that is a prefix.
    <C extends ClientConfig> C place(C client) {
        configuration.applyTo(client);
        client.setInstanceName(options.instance() == null ? name : options.instance());
        client.setVipChannelEnabled(options.vip());
        if (options.nameServer() != null) {
            client.setNamesrvAddr(options.nameServer());
        }
        if (options.namespace() != null) {
            client.setNamespace(options.namespace());
        }
        return client;
    }
}

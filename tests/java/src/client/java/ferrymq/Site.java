package ferrymq;

import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.remoting.RPCHook;

/** Where one client connects, and under which names. */
record Site(Configuration configuration, String name, Options options) {
    record Options(String nameServer, String instance, String namespace, boolean vip, String traceTopic,
            Credentials credentials, boolean tls) {}

    boolean traces() {
        return options.traceTopic() != null;
    }

    RPCHook signer() {
        return Credentials.signer(options.credentials());
    }

    /** An instance name of its own gives the client its own connections, heartbeats and client id. */
    @SuppressWarnings("deprecation") // 5.x deprecates the namespace that is a prefix.
    <C extends ClientConfig> C place(C client) {
        configuration.applyTo(client);
        client.setInstanceName(options.instance() == null ? name : options.instance());
        client.setVipChannelEnabled(options.vip());
        client.setUseTLS(options.tls());
        if (options.nameServer() != null) {
            client.setNamesrvAddr(options.nameServer());
        }
        if (options.namespace() != null) {
            client.setNamespace(options.namespace());
        }
        return client;
    }
}

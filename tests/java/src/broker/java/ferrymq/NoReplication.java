package ferrymq;

import org.apache.rocketmq.store.ha.DefaultHAService;

/**
 * Keeps the stock broker on loopback. Its replication port, unlike the others, always binds every interface, and a
 * lone master does not need it. The broker finds this class through META-INF/service.
 */
public final class NoReplication extends DefaultHAService {
    @Override
    public void start() {}

    @Override
    public void shutdown() {}
}

package ferrymq;

import java.util.Map;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.topic.TopicValidator;

/** One-shot commands. Route types are never named here, because 5.x moved them to another package. */
final class Admin {
    static final long TIMEOUT_MILLIS = 5_000;
    private static final int QUERY_NOT_FOUND = 22;

    private Admin() {}

    static void createTopic(Flags flags) throws Exception {
        String topic = flags.text("topic");
        int queues = flags.number("queues", 1);
        connect(flags).getMQAdminImpl().createTopic(TopicValidator.AUTO_CREATE_TOPIC_KEY_TOPIC, topic, queues);
    }

    /** Goes to the brokers first and the name servers second, as mqadmin does. */
    static void deleteTopic(Flags flags) throws Exception {
        String topic = flags.text("topic");
        MQClientAPIImpl api = connect(flags).getMQClientAPIImpl();
        for (var broker : api.getTopicRouteInfoFromNameServer(topic, TIMEOUT_MILLIS).getBrokerDatas()) {
            api.deleteTopicInBroker(broker.getBrokerAddrs().get(MixAll.MASTER_ID), topic, TIMEOUT_MILLIS);
        }
        for (String nameServer : flags.text("namesrv").split(";")) {
            Release.deleteRoute(api, nameServer, topic);
        }
    }

    static void clusterInfo(Flags flags) throws Exception {
        var info = connect(flags).getMQClientAPIImpl().getBrokerClusterInfo(TIMEOUT_MILLIS);
        for (var cluster : new TreeMap<>(info.getClusterAddrTable()).entrySet()) {
            for (String name : new TreeSet<>(cluster.getValue())) {
                Map<Long, String> addresses = new TreeMap<>(info.getBrokerAddrTable().get(name).getBrokerAddrs());
                addresses.forEach((id, address) -> Events.print("broker", cluster.getKey(), name, id, address));
            }
        }
    }

    static void offsets(Flags flags) throws Exception {
        String topic = flags.text("topic");
        String group = flags.text("group");
        MQClientAPIImpl api = connect(flags).getMQClientAPIImpl();
        var route = api.getTopicRouteInfoFromNameServer(topic, TIMEOUT_MILLIS);
        Map<String, String> masters = new TreeMap<>();
        for (var broker : route.getBrokerDatas()) {
            masters.put(broker.getBrokerName(), broker.getBrokerAddrs().get(MixAll.MASTER_ID));
        }
        for (MessageQueue queue : new TreeSet<>(MQClientInstance.topicRouteData2TopicSubscribeInfo(topic, route))) {
            String master = masters.get(queue.getBrokerName());
            Events.print("queue", queue.getQueueId(), api.getMinOffset(master, queue, TIMEOUT_MILLIS),
                    api.getMaxOffset(master, queue, TIMEOUT_MILLIS), committed(api, master, group, queue));
        }
    }

    private static String committed(MQClientAPIImpl api, String master, String group, MessageQueue queue)
            throws Exception {
        try {
            return Long.toString(Release.committedOffset(api, master, group, queue));
        } catch (MQBrokerException e) {
            if (e.getResponseCode() == QUERY_NOT_FOUND) {
                return "-";
            }
            throw e;
        }
    }

    private static MQClientInstance connect(Flags flags) throws MQClientException {
        ClientConfig config = Driver.configure(new ClientConfig(), flags);
        MQClientInstance client = MQClientManager.getInstance().getOrCreateMQClientInstance(config);
        client.start();
        return client;
    }
}

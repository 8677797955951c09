package ferrymq;

import com.google.gson.JsonElement;
import com.google.gson.JsonParser;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQAdminImpl;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.topic.TopicValidator;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;

/** The calls that mqadmin is made of. Types that 5.x moved to another package are named only in {@link Release}. */
final class Admin implements Handler {
    static final long TIMEOUT = 5_000;

    private record Topic(String name, int readQueues, int writeQueues, int perm, boolean order,
            Map<String, String> attributes) {}

    private record QueueOffset(Queue queue, long offset) {}

    private final String name;
    private final MQClientInstance client;
    private final MQClientAPIImpl api;
    private final MQAdminImpl admin;

    Admin(Site site) throws MQClientException {
        name = site.name();
        client = MQClientManager.getInstance()
                .getOrCreateMQClientInstance(site.place(new ClientConfig()), site.signer());
        client.start();
        api = client.getMQClientAPIImpl();
        admin = client.getMQAdminImpl();
    }

    @Override
    public Object handle(Request request) throws Exception {
        String broker = request.get("broker", String.class);
        String topic = request.get("topic", String.class);
        String group = request.get("group", String.class);
        String space = request.get("namespace", String.class);
        String key = request.get("key", String.class);
        return switch (request.op()) {
            case "route" -> json(api.getTopicRouteInfoFromNameServer(topic, TIMEOUT));
            case "queues" -> Queue.all(admin.fetchPublishMessageQueues(topic));
            case "cluster_info" -> json(api.getBrokerClusterInfo(TIMEOUT));
            case "topics" -> api.getTopicListFromNameServer(TIMEOUT).getTopicList();
            case "cluster_topics" -> api.getTopicsByCluster(request.text("cluster"), TIMEOUT).getTopicList();
            case "system_topics" -> api.getSystemTopicList(TIMEOUT).getTopicList();
            case "min_offset" -> api.getMinOffset(broker, queue(request), TIMEOUT);
            case "max_offset" -> api.getMaxOffset(broker, queue(request), TIMEOUT);
            case "search_offset" -> request.flag("upper")
                    ? Release.searchUpperOffset(api, broker, queue(request), request.number("time_ms"))
                    : api.searchOffset(broker, queue(request), request.number("time_ms"), TIMEOUT);
            case "earliest_store_time" -> api.getEarliestMsgStoretime(broker, queue(request), TIMEOUT);
            case "committed" -> committed(broker, group, queue(request));
            case "members" -> api.getConsumerIdListByGroup(broker, group, TIMEOUT);
            case "lock" -> lock(broker, request);
            case "reset_to_time" -> offsets(api.invokeBrokerToResetOffset(broker, topic, group,
                    request.number("time_ms"), request.flag("force"), TIMEOUT));
            case "reset_to_offset" -> offsets(
                    Release.resetToOffset(api, broker, group, queue(request), request.number("offset")));
            case "find_by_key" -> Delivery.all(name, admin.queryMessage(topic, key, (int) request.number("max"),
                    request.number("from_ms"), request.number("to_ms")).getMessageList());
            case "find_by_id" -> Delivery.of(name, admin.queryMessageByUniqKey(topic, request.text("id")));
            case "find_by_offset_id" -> Delivery.of(name, Release.view(admin, topic, request.text("id")));
            case "group" -> json(Release.group(api, broker, group));
            case "groups" -> api.getAllSubscriptionGroup(broker, TIMEOUT).getSubscriptionGroupTable().keySet();
            case "kv" -> api.getKVConfigValue(space, key, TIMEOUT);
            case "kv_list" -> api.getKVListByNamespace(space, TIMEOUT).getTable();
            default -> {
                change(request, broker, group);
                yield null;
            }
        };
    }

    private void change(Request request, String broker, String group) throws Exception {
        switch (request.op()) {
            case "create_topic" -> createTopic(broker, request.get("config", Topic.class));
            case "delete_topic" -> deleteTopic(broker, request.text("topic"));
            case "commit_offset" -> commit(broker, group, queue(request), request.number("offset"));
            case "unlock" -> unlock(broker, request);
            case "put_group" -> api.createSubscriptionGroup(broker,
                    Release.groupConfig(request.args().get("config").toString()), TIMEOUT);
            case "delete_group" -> api.deleteSubscriptionGroup(broker, group, request.flag("clean_offsets"), TIMEOUT);
            case "put_kv" -> api.putKVConfigValue(request.text("namespace"), request.text("key"),
                    request.text("value"), TIMEOUT);
            case "delete_kv" -> api.deleteKVConfigValue(request.text("namespace"), request.text("key"), TIMEOUT);
            case "close" -> client.shutdown();
            default -> throw request.unsupported();
        }
    }

    private void createTopic(String broker, Topic topic) throws Exception {
        TopicConfig config = new TopicConfig(topic.name(), topic.readQueues(), topic.writeQueues(), topic.perm());
        config.setOrder(topic.order());
        if (!topic.attributes().isEmpty()) {
            Release.setAttributes(config, topic.attributes());
        }
        api.createTopic(broker, TopicValidator.AUTO_CREATE_TOPIC_KEY_TOPIC, config, TIMEOUT);
    }

    /** Goes to the broker first and the name servers second, as mqadmin does. */
    private void deleteTopic(String broker, String topic) throws Exception {
        api.deleteTopicInBroker(broker, topic, TIMEOUT);
        for (String nameServer : api.getNameServerAddressList()) {
            Release.deleteRoute(api, nameServer, topic);
        }
    }

    private long committed(String broker, String group, MessageQueue queue) throws Exception {
        var header = Release.offsetQuery();
        header.setConsumerGroup(group);
        header.setTopic(queue.getTopic());
        header.setQueueId(queue.getQueueId());
        return api.queryConsumerOffset(broker, header, TIMEOUT);
    }

    private void commit(String broker, String group, MessageQueue queue, long offset) throws Exception {
        var header = Release.offsetUpdate();
        header.setConsumerGroup(group);
        header.setTopic(queue.getTopic());
        header.setQueueId(queue.getQueueId());
        header.setCommitOffset(offset);
        api.updateConsumerOffset(broker, header, TIMEOUT);
    }

    private List<Queue> lock(String broker, Request request) throws Exception {
        var body = Release.lockBody();
        body.setConsumerGroup(request.text("group"));
        body.setClientId(request.text("owner"));
        body.setMqSet(queues(request));
        return Queue.all(api.lockBatchMQ(broker, body, TIMEOUT));
    }

    private void unlock(String broker, Request request) throws Exception {
        var body = Release.unlockBody();
        body.setConsumerGroup(request.text("group"));
        body.setClientId(request.text("owner"));
        body.setMqSet(queues(request));
        api.unlockBatchMQ(broker, body, TIMEOUT, false);
    }

    private static MessageQueue queue(Request request) {
        return request.get("queue", Queue.class).stock();
    }

    private static Set<MessageQueue> queues(Request request) {
        return request.list("queues", Queue[].class).stream().map(Queue::stock).collect(Collectors.toSet());
    }

    private static List<QueueOffset> offsets(Map<MessageQueue, Long> table) {
        return new TreeMap<>(table).entrySet().stream()
                .map(entry -> new QueueOffset(Queue.of(entry.getKey()), entry.getValue())).toList();
    }

    /** What the client decoded, in RocketMQ's own spelling. */
    private static JsonElement json(Object body) {
        return JsonParser.parseString(RemotingSerializable.toJson(body, false));
    }
}

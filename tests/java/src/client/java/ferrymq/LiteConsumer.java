package ferrymq;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageQueue;

/** The consumer that an application polls. It either subscribes or is assigned its queues. */
final class LiteConsumer implements Handler {
    private final String name;
    private final DefaultLitePullConsumer consumer;
    private final Map<String, List<MessageQueue>> shares = new ConcurrentHashMap<>();

    LiteConsumer(Request request, Site site) throws MQClientException {
        name = request.client();
        ConsumerOptions options = request.as(ConsumerOptions.class);
        consumer = site.place(new DefaultLitePullConsumer(options.group(), site.signer()));
        consumer.setMessageModel(Release.model(options.broadcasting()));
        consumer.setConsumeFromWhere(options.fromWhere());
        consumer.setConsumeTimestamp(options.fromTime());
        consumer.setAutoCommit(options.autoCommit());
        consumer.setEnableMsgTrace(site.traces());
        consumer.setCustomizedTraceTopic(site.options().traceTopic());
        consumer.setAllocateMessageQueueStrategy(new RecordingStrategy());
        for (Subscription subscription : options.subscriptions()) {
            consumer.subscribe(subscription.topic(), subscription.selector());
        }
        consumer.start();
    }

    @Override
    @SuppressWarnings("deprecation") // 4.x has only commitSync.
    public Object handle(Request request) throws Exception {
        switch (request.op()) {
            case "poll" -> {
                return Delivery.all(name, consumer.poll(request.number("timeout_ms")));
            }
            case "assignment" -> {
                return Queue.all(shares.values().stream().flatMap(List::stream).toList());
            }
            case "committed" -> {
                return consumer.committed(request.get("queue", Queue.class).stock());
            }
            case "assign" -> consumer.assign(request.list("queues", Queue[].class).stream().map(Queue::stock).toList());
            case "seek" -> consumer.seek(request.get("queue", Queue.class).stock(), request.number("offset"));
            case "commit" -> consumer.commitSync();
            case "close" -> consumer.shutdown();
            default -> throw request.unsupported();
        }
        return null;
    }

    /** Decides as the default strategy does; 4.x offers no other public view of an assignment. */
    private final class RecordingStrategy extends AllocateMessageQueueAveragely {
        @Override
        public List<MessageQueue> allocate(String group, String self, List<MessageQueue> queues, List<String> members) {
            List<MessageQueue> share = super.allocate(group, self, queues, members);
            shares.put(queues.get(0).getTopic(), share);
            return share;
        }
    }
}

package ferrymq;

import java.util.List;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageQueue;

/** The consumer with which an application names each queue and offset itself. */
@SuppressWarnings("deprecation") // Deprecated upstream, and still in wide use.
final class PullConsumer implements Handler {
    private record Pulled(String status, long next, long min, long max, List<Delivery> messages) {}

    private final String name;
    private final ConsumerOptions options;
    private final org.apache.rocketmq.client.consumer.DefaultMQPullConsumer consumer;

    PullConsumer(Request request, Site site) throws MQClientException {
        name = request.client();
        options = request.as(ConsumerOptions.class);
        consumer = site.place(
                new org.apache.rocketmq.client.consumer.DefaultMQPullConsumer(options.group(), site.signer()));
        consumer.setMessageModel(Release.model(options.broadcasting()));
        consumer.start();
    }

    @Override
    public Object handle(Request request) throws Exception {
        switch (request.op()) {
            case "pull" -> {
                return pull(request);
            }
            case "committed" -> {
                return consumer.fetchConsumeOffset(queue(request), true);
            }
            case "commit_offset" -> {
                consumer.updateConsumeOffset(queue(request), request.number("offset"));
                consumer.getOffsetStore().persist(consumer.queueWithNamespace(queue(request)));
            }
            case "close" -> consumer.shutdown();
            default -> throw request.unsupported();
        }
        return null;
    }

    private Pulled pull(Request request) throws Exception {
        MessageQueue queue = queue(request);
        Subscription filter = options.subscriptions().stream().filter(it -> it.topic().equals(queue.getTopic()))
                .findFirst().orElse(new Subscription(queue.getTopic(), "tag", "*"));
        long offset = request.number("offset");
        int max = (int) request.number("max");
        boolean block = request.flag("block");
        if (block && !filter.kind().equals("tag")) {
            throw new UnsupportedOperationException("a blocking pull with a " + filter.kind() + " filter");
        }
        PullResult result = block ? consumer.pullBlockIfNotFound(queue, filter.expression(), offset, max)
                : consumer.pull(queue, filter.selector(), offset, max);
        String status = switch (result.getPullStatus()) {
            case FOUND -> "found";
            case NO_NEW_MSG -> "nothing_new";
            case NO_MATCHED_MSG -> "nothing_matched";
            case OFFSET_ILLEGAL -> "offset_illegal";
        };
        return new Pulled(status, result.getNextBeginOffset(), result.getMinOffset(), result.getMaxOffset(),
                Delivery.all(name, result.getMsgFoundList()));
    }

    private static MessageQueue queue(Request request) {
        return request.get("queue", Queue.class).stock();
    }
}

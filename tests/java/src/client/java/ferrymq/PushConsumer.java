package ferrymq;

import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageExt;

/** A push consumer that reports each delivery as an event. */
final class PushConsumer implements Handler {
    private static final long DRAIN_MILLIS = 10_000;

    private final String name;
    private final ConsumerOptions options;
    private final Producer responder;
    private final DefaultMQPushConsumer consumer;

    PushConsumer(Request request, Site site, Driver driver) throws MQClientException {
        name = request.client();
        options = request.as(ConsumerOptions.class);
        responder = options.replyWith() == null ? null : (Producer) driver.client(options.replyWith());
        consumer = site.place(new DefaultMQPushConsumer(options.group(), site.signer(),
                new AllocateMessageQueueAveragely(), site.traces(), site.options().traceTopic()));
        consumer.setMessageModel(Release.model(options.broadcasting()));
        consumer.setConsumeFromWhere(options.fromWhere());
        consumer.setConsumeTimestamp(options.fromTime());
        // By default the last commit does not wait for running listeners, and so could miss reported messages.
        consumer.setAwaitTerminationMillisWhenShutdown(DRAIN_MILLIS);
        if (options.maxReconsumeTimes() != null) {
            consumer.setMaxReconsumeTimes(options.maxReconsumeTimes());
        }
        if (options.suspendMs() != null) {
            consumer.setSuspendCurrentQueueTimeMillis(options.suspendMs());
        }
        if (options.threads() != null) {
            consumer.setConsumeThreadMin(options.threads());
            consumer.setConsumeThreadMax(options.threads());
        }
        if (options.brokerAssigns()) {
            Release.letBrokerAssign(consumer);
        }
        if (options.orderly()) {
            consumer.registerMessageListener((MessageListenerOrderly) this::receiveInOrder);
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) this::receiveConcurrently);
        }
        for (Subscription subscription : options.subscriptions()) {
            subscribe(subscription);
        }
        consumer.start();
    }

    @Override
    public Object handle(Request request) throws Exception {
        switch (request.op()) {
            case "assignment" -> {
                return assignment();
            }
            case "subscribe" -> subscribe(request.as(Subscription.class));
            case "close" -> consumer.shutdown();
            default -> throw request.unsupported();
        }
        return null;
    }

    private void subscribe(Subscription subscription) throws MQClientException {
        if (subscription.kind().equals("class")) {
            String filter = subscription.expression();
            consumer.subscribe(subscription.topic(), filter, "public class " + filter + " {}");
        } else {
            consumer.subscribe(subscription.topic(), subscription.selector());
        }
    }

    /** A queue enters this table once it is locked, if need be, and its first offset is known. */
    @SuppressWarnings("deprecation") // There is no other view of it.
    private List<Queue> assignment() {
        var table = consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable();
        return Queue.all(table.entrySet().stream().filter(entry -> !entry.getValue().isDropped())
                .map(Map.Entry::getKey).toList());
    }

    private ConsumeConcurrentlyStatus receiveConcurrently(List<MessageExt> batch, ConsumeConcurrentlyContext context) {
        context.setDelayLevelWhenNextConsume(options.nextDelayLevel());
        return receive(batch) ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER;
    }

    private ConsumeOrderlyStatus receiveInOrder(List<MessageExt> batch, ConsumeOrderlyContext context) {
        return receive(batch) ? ConsumeOrderlyStatus.SUCCESS : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
    }

    /** The stock batch size is one. */
    private boolean receive(List<MessageExt> batch) {
        MessageExt message = batch.get(0);
        String own = message.getProperty("fail_first");
        boolean fails = message.getReconsumeTimes() < (own == null ? options.failFirst() : Integer.parseInt(own));
        Delivery delivery = Delivery.of(name, message, options.brief(), fails);
        Events.print("delivery", delivery);
        try {
            TimeUnit.MILLISECONDS.sleep(options.delayMs());
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
        if (responder != null && !fails) {
            responder.reply(message, delivery);
        }
        return !fails;
    }
}

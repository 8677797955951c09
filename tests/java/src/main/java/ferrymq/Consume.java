package ferrymq;

import java.io.OutputStream;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.AllocateMessageQueueStrategy;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A push consumer that reports its messages and its share of the queues until standard input closes. */
final class Consume {
    private enum From { FIRST, LAST }

    private static final long DRAIN_MILLIS = 10_000;

    private final String topic;
    private final String expression;
    private final DefaultMQPushConsumer consumer;
    // The client's threads wait for this, so that "ready" is always the first line.
    private final CompletableFuture<Void> ready = new CompletableFuture<>();

    Consume(Flags flags) {
        topic = flags.text("topic");
        expression = flags.text("expression", "*");
        consumer = new DefaultMQPushConsumer(flags.text("group"));
        consumer.setInstanceName(flags.text("instance"));
        if (flags.choice("from", From.LAST) == From.FIRST) {
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        }
        Driver.configure(consumer, flags);
    }

    void run() throws Exception {
        consumer.setAllocateMessageQueueStrategy(new ReportingStrategy(consumer.getAllocateMessageQueueStrategy()));
        // By default the last commit does not wait for running listeners, and so could miss reported messages.
        consumer.setAwaitTerminationMillisWhenShutdown(DRAIN_MILLIS);
        consumer.registerMessageListener((MessageListenerConcurrently) this::receive);
        consumer.subscribe(topic, expression);
        consumer.start();
        Events.print("ready");
        ready.complete(null);

        System.in.transferTo(OutputStream.nullOutputStream());
        consumer.shutdown();
    }

    private ConsumeConcurrentlyStatus receive(List<MessageExt> messages, ConsumeConcurrentlyContext context) {
        ready.join();
        for (MessageExt message : messages) {
            long number = Messages.number(message);
            Messages.damage(message, number).ifPresentOrElse(
                    part -> Events.print("corrupt", number, part),
                    () -> Events.print("got", number, message.getQueueId(), message.getQueueOffset(),
                            message.getCommitLogOffset()));
        }
        return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    }

    /** Decides as the wrapped strategy does; 4.x offers no other public view of an assignment. */
    private final class ReportingStrategy implements AllocateMessageQueueStrategy {
        private final AllocateMessageQueueStrategy stock;
        private String reported;

        ReportingStrategy(AllocateMessageQueueStrategy stock) {
            this.stock = stock;
        }

        @Override
        public List<MessageQueue> allocate(String group, String self, List<MessageQueue> queues, List<String> members) {
            List<MessageQueue> share = stock.allocate(group, self, queues, members);
            // The group's retry topic passes through here too.
            if (queues.get(0).getTopic().equals(topic)) {
                report(share);
            }
            return share;
        }

        @Override
        public String getName() {
            return stock.getName();
        }

        private synchronized void report(List<MessageQueue> share) {
            ready.join();
            String ids = share.stream().map(queue -> "" + queue.getQueueId()).collect(Collectors.joining(","));
            if (!ids.equals(reported)) {
                reported = ids;
                Events.print("assigned", ids.isEmpty() ? "-" : ids);
            }
        }
    }
}

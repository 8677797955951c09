package ferrymq;

import java.util.Collection;
import java.util.List;
import org.apache.rocketmq.common.message.MessageQueue;

/** A queue as the protocol spells it. */
record Queue(String topic, String broker, int id) {
    static Queue of(MessageQueue queue) {
        return new Queue(queue.getTopic(), queue.getBrokerName(), queue.getQueueId());
    }

    static List<Queue> all(Collection<MessageQueue> queues) {
        return queues.stream().sorted().map(Queue::of).toList();
    }

    MessageQueue stock() {
        return new MessageQueue(topic, broker, id);
    }
}

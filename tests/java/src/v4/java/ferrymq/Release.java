package ferrymq;

import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.protocol.header.QueryConsumerOffsetRequestHeader;

/** The calls that differ between the client's major versions, as 4.x spells them. */
final class Release {
    private Release() {}

    static void deleteRoute(MQClientAPIImpl api, String nameServer, String topic) throws Exception {
        api.deleteTopicInNameServer(nameServer, topic, null, Admin.TIMEOUT_MILLIS);
    }

    /** With nothing committed, a queue that still starts at 0 may answer 0: this client cannot ask otherwise. */
    static long committedOffset(MQClientAPIImpl api, String broker, String group, MessageQueue queue) throws Exception {
        QueryConsumerOffsetRequestHeader header = new QueryConsumerOffsetRequestHeader();
        header.setConsumerGroup(group);
        header.setTopic(queue.getTopic());
        header.setQueueId(queue.getQueueId());
        return api.queryConsumerOffset(broker, header, Admin.TIMEOUT_MILLIS);
    }
}

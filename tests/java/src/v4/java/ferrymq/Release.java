package ferrymq;

import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.impl.MQAdminImpl;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.protocol.body.LockBatchRequestBody;
import org.apache.rocketmq.common.protocol.body.UnlockBatchRequestBody;
import org.apache.rocketmq.common.protocol.header.QueryConsumerOffsetRequestHeader;
import org.apache.rocketmq.common.protocol.header.UpdateConsumerOffsetRequestHeader;
import org.apache.rocketmq.common.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.common.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;

/** The types and calls that differ between the client's major versions, as 4.x spells them. */
final class Release {
    private Release() {}

    static MessageModel model(boolean broadcasting) {
        return broadcasting ? MessageModel.BROADCASTING : MessageModel.CLUSTERING;
    }

    static void letBrokerAssign(DefaultMQPushConsumer consumer) {
        throw new UnsupportedOperationException("assignment by the broker");
    }

    static void setCompression(DefaultMQProducer producer, String codec) {
        throw new UnsupportedOperationException("a choice of compression");
    }

    static LockBatchRequestBody lockBody() {
        return new LockBatchRequestBody();
    }

    static UnlockBatchRequestBody unlockBody() {
        return new UnlockBatchRequestBody();
    }

    static UpdateConsumerOffsetRequestHeader offsetUpdate() {
        return new UpdateConsumerOffsetRequestHeader();
    }

    static SubscriptionGroupConfig groupConfig(String json) {
        return RemotingSerializable.fromJson(json, SubscriptionGroupConfig.class);
    }

    /** With nothing committed, a queue that still starts at 0 may answer 0: this client cannot ask otherwise. */
    static QueryConsumerOffsetRequestHeader offsetQuery() {
        return new QueryConsumerOffsetRequestHeader();
    }

    static void deleteRoute(MQClientAPIImpl api, String nameServer, String topic) throws Exception {
        api.deleteTopicInNameServer(nameServer, topic, null, Admin.TIMEOUT);
    }

    static MessageExt view(MQAdminImpl admin, String topic, String offsetId) throws Exception {
        return admin.viewMessage(offsetId);
    }

    static String recallHandle(SendResult result) {
        return null;
    }

    static String recall(DefaultMQProducer producer, String topic, String handle) {
        throw new UnsupportedOperationException("recall");
    }

    static void setAttributes(TopicConfig config, Map<String, String> attributes) {
        throw new UnsupportedOperationException("topic attributes");
    }

    static SubscriptionGroupConfig group(MQClientAPIImpl api, String broker, String group) {
        throw new UnsupportedOperationException("reading one subscription group");
    }

    static long searchUpperOffset(MQClientAPIImpl api, String broker, MessageQueue queue, long time) {
        throw new UnsupportedOperationException("searching for an upper boundary");
    }

    static Map<MessageQueue, Long> resetToOffset(MQClientAPIImpl api, String broker, String group, MessageQueue queue,
            long offset) {
        throw new UnsupportedOperationException("resetting to an offset");
    }
}

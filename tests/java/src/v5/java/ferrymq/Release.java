package ferrymq;

import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.impl.MQAdminImpl;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.BoundaryType;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.apache.rocketmq.remoting.protocol.body.LockBatchRequestBody;
import org.apache.rocketmq.remoting.protocol.body.UnlockBatchRequestBody;
import org.apache.rocketmq.remoting.protocol.header.QueryConsumerOffsetRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.UpdateConsumerOffsetRequestHeader;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/** The types and calls that differ between the client's major versions, as 5.x spells them. */
final class Release {
    private Release() {}

    static MessageModel model(boolean broadcasting) {
        return broadcasting ? MessageModel.BROADCASTING : MessageModel.CLUSTERING;
    }

    static void letBrokerAssign(DefaultMQPushConsumer consumer) {
        consumer.setClientRebalance(false);
    }

    static void setCompression(DefaultMQProducer producer, String codec) {
        producer.setCompressType(CompressionType.of(codec));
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

    static QueryConsumerOffsetRequestHeader offsetQuery() {
        QueryConsumerOffsetRequestHeader header = new QueryConsumerOffsetRequestHeader();
        header.setSetZeroIfNotFound(false);
        return header;
    }

    static void deleteRoute(MQClientAPIImpl api, String nameServer, String topic) throws Exception {
        api.deleteTopicInNameServer(nameServer, topic, Admin.TIMEOUT);
    }

    static MessageExt view(MQAdminImpl admin, String topic, String offsetId) throws Exception {
        return admin.viewMessage(topic, offsetId);
    }

    static String recallHandle(SendResult result) {
        return result.getRecallHandle();
    }

    static String recall(DefaultMQProducer producer, String topic, String handle) throws Exception {
        return producer.recallMessage(topic, handle);
    }

    static void setAttributes(TopicConfig config, Map<String, String> attributes) {
        config.setAttributes(attributes);
    }

    static SubscriptionGroupConfig group(MQClientAPIImpl api, String broker, String group) throws Exception {
        return api.getSubscriptionGroupConfig(broker, group, Admin.TIMEOUT);
    }

    static long searchUpperOffset(MQClientAPIImpl api, String broker, MessageQueue queue, long time) throws Exception {
        return api.searchOffset(broker, queue, time, BoundaryType.UPPER, Admin.TIMEOUT);
    }

    static Map<MessageQueue, Long> resetToOffset(MQClientAPIImpl api, String broker, String group, MessageQueue queue,
            long offset) throws Exception {
        return api.invokeBrokerToResetOffset(broker, queue.getTopic(), group, 0, queue.getQueueId(), offset,
                Admin.TIMEOUT);
    }
}

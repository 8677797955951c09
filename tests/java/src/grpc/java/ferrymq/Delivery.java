package ferrymq;

import java.nio.charset.StandardCharsets;
import java.util.Collection;
import java.util.Map;
import org.apache.rocketmq.client.apis.message.MessageView;

/** A message as the SDK handed it to the application. */
record Delivery(String client, String topic, String msgId, String text, String tag, Collection<String> keys,
        Map<String, String> properties, String messageGroup, String liteTopic, Integer priority, int attempt,
        long receivedMs, long receipt, boolean failed) {

    static Delivery of(String client, MessageView message, long receipt, boolean failed) {
        return new Delivery(client, message.getTopic(), message.getMessageId().toString(),
                StandardCharsets.UTF_8.decode(message.getBody()).toString(), message.getTag().orElse(null),
                message.getKeys(), message.getProperties(), message.getMessageGroup().orElse(null),
                message.getLiteTopic().orElse(null), message.getPriority().orElse(null),
                message.getDeliveryAttempt(), System.currentTimeMillis(), receipt, failed);
    }
}

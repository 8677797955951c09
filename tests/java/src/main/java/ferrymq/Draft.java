package ferrymq;

import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;

/** A message as a test describes it. */
record Draft(String topic, Long number, int size, String text, String tag, List<String> keys,
        Map<String, String> properties, int delayLevel, int flag, Queue queue, String shardingKey, String object) {

    Draft withNumber(long other) {
        return new Draft(topic, other, size, text, tag, keys, properties, delayLevel, flag, queue, shardingKey, object);
    }

    byte[] body() {
        return number == null ? text.getBytes(StandardCharsets.UTF_8) : Bodies.numbered(number, size);
    }

    String joinedKeys() {
        return fill(String.join(" ", keys));
    }

    Map<String, String> allProperties() {
        Map<String, String> all = new HashMap<>();
        properties.forEach((name, value) -> all.put(name, fill(value)));
        if (number != null) {
            all.put(Bodies.NUMBER_PROPERTY, number.toString());
        }
        return all;
    }

    Message build() {
        Message message = new Message(topic, tag, joinedKeys(), flag, body(), true);
        // putUserProperty refuses the names that RocketMQ itself uses, such as those of timers.
        allProperties().forEach((name, value) -> MessageAccessor.putProperty(message, name, value));
        if (delayLevel != 0) {
            message.setDelayTimeLevel(delayLevel);
        }
        return message;
    }

    private String fill(String template) {
        return number == null ? template : template.replace("{n}", number.toString());
    }
}

package ferrymq;

import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;

/** A message as a client handed it to the application. */
record Delivery(String client, String topic, String broker, int queue, long offset, long position, String msgId,
        String offsetMsgId, String tag, List<String> keys, Map<String, String> properties, int flag, Long number,
        boolean intact, String text, int size, int reconsumeTimes, long bornMs, long storeMs, long receivedMs,
        boolean failed) {

    static Delivery of(String client, MessageExt message) {
        return of(client, message, false, false);
    }

    static Delivery of(String client, MessageExt message, boolean brief, boolean failed) {
        long now = System.currentTimeMillis();
        byte[] body = message.getBody() == null ? new byte[0] : message.getBody();
        String numeral = message.getProperty(Bodies.NUMBER_PROPERTY);
        Long number = numeral == null ? null : Long.valueOf(numeral);
        boolean intact = number != null && body.length > 0 && Arrays.equals(body, Bodies.numbered(number, body.length));
        return new Delivery(client, message.getTopic(), message.getBrokerName(), message.getQueueId(),
                message.getQueueOffset(), message.getCommitLogOffset(), message.getMsgId(),
                message instanceof MessageClientExt ext ? ext.getOffsetMsgId() : message.getMsgId(),
                message.getTags(), message.getKeys() == null ? List.of() : List.of(message.getKeys().split(" ")),
                brief ? null : message.getProperties(), message.getFlag(), number, intact,
                number == null ? new String(body, StandardCharsets.UTF_8) : null, body.length,
                message.getReconsumeTimes(), message.getBornTimestamp(), message.getStoreTimestamp(), now, failed);
    }

    static List<Delivery> all(String client, List<MessageExt> messages) {
        return messages == null ? List.of() : messages.stream().map(message -> of(client, message)).toList();
    }

    /** The body with which a responder answers this message. */
    String replyText() {
        return "re:" + (number == null ? text : number);
    }
}

package ferrymq;

import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.apache.rocketmq.spring.support.RocketMQHeaders;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;
import org.springframework.stereotype.Component;

/** Sends through RocketMQTemplate, with the method that fits the message. */
@Component
class Sender implements Handler {
    private static final long TIMEOUT_MILLIS = 3_000;

    private final RocketMQTemplate template;

    Sender(RocketMQTemplate template) {
        this.template = template;
    }

    @Override
    public Object handle(Request request) {
        switch (request.op()) {
            case "send" -> {
                return Sent.all(send(request.text("mode"), request.list("messages", Draft[].class).get(0)), 1, null);
            }
            case "request" -> {
                Draft draft = request.get("message", Draft.class);
                String reply = template.sendAndReceive(destination(draft), message(draft), String.class,
                        request.number("timeout_ms"));
                return Map.of("text", reply);
            }
            default -> throw request.unsupported();
        }
    }

    private SendResult send(String mode, Draft draft) {
        String destination = destination(draft);
        Message<byte[]> message = message(draft);
        if (mode.equals("transaction")) {
            return template.sendMessageInTransaction(destination, message, null);
        }
        if (!mode.equals("sync") || draft.queue() != null) {
            throw new UnsupportedOperationException("the mode " + mode + ", or a chosen queue");
        }
        if (draft.shardingKey() != null) {
            return template.syncSendOrderly(destination, message, draft.shardingKey());
        }
        String delay = draft.properties().get("TIMER_DELAY_MS");
        if (delay != null) {
            return template.syncSendDelayTimeMills(destination, message, Long.parseLong(delay));
        }
        return template.syncSend(destination, message, TIMEOUT_MILLIS, draft.delayLevel());
    }

    private static String destination(Draft draft) {
        return draft.tag() == null ? draft.topic() : draft.topic() + ":" + draft.tag();
    }

    private static Message<byte[]> message(Draft draft) {
        return MessageBuilder.withPayload(draft.body()).copyHeaders(draft.allProperties())
                .setHeader(RocketMQHeaders.KEYS, draft.joinedKeys()).build();
    }
}

package ferrymq;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.apache.rocketmq.spring.support.RocketMQHeaders;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;
import org.springframework.stereotype.Component;

/** Uses RocketMQTemplate, with the method that fits the request. */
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
                List<Draft> drafts = request.list("messages", Draft[].class);
                SendResult result = send(request.text("mode"), drafts);
                return result == null ? List.of() : Sent.all(result, drafts.size(), null);
            }
            case "poll" -> {
                List<String> texts = template.receive(String.class, request.number("timeout_ms"));
                return texts.stream().map(text -> Map.of("text", text)).toList();
            }
            case "request" -> {
                Draft draft = request.get("message", Draft.class);
                // In the starter's client, 5.3.2, the blocking forms give up once the request is acknowledged, and
                // the form without a key calls back with null at that moment.
                Reply reply = new Reply(new CompletableFuture<>());
                template.sendAndReceive(destination(draft), message(draft), reply, "key", request.number("timeout_ms"));
                return Map.of("text", reply.text().join());
            }
            default -> throw request.unsupported();
        }
    }

    /** Null for a one-way send. */
    private SendResult send(String mode, List<Draft> drafts) {
        Draft draft = drafts.get(0);
        String destination = destination(draft);
        if (draft.queue() != null) {
            throw new UnsupportedOperationException("a chosen queue");
        }
        return switch (mode) {
            case "transaction" -> template.sendMessageInTransaction(destination, message(draft), null);
            case "batch" -> template.syncSend(destination, drafts.stream().map(Sender::message).toList());
            case "async" -> {
                Callback callback = new Callback(new CompletableFuture<>());
                template.asyncSend(destination, message(draft), callback);
                yield callback.result().join();
            }
            case "oneway" -> {
                template.sendOneWay(destination, message(draft));
                yield null;
            }
            default -> sendSync(draft);
        };
    }

    private SendResult sendSync(Draft draft) {
        String destination = destination(draft);
        Message<byte[]> message = message(draft);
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

    private record Reply(CompletableFuture<String> text) implements RocketMQLocalRequestCallback<String> {
        @Override
        public void onSuccess(String answer) {
            text.complete(answer);
        }

        @Override
        public void onException(Throwable error) {
            text.completeExceptionally(error);
        }
    }

    private record Callback(CompletableFuture<SendResult> result) implements SendCallback {
        @Override
        public void onSuccess(SendResult answer) {
            result.complete(answer);
        }

        @Override
        public void onException(Throwable error) {
            result.completeExceptionally(error);
        }
    }
}

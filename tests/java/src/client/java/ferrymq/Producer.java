package ferrymq;

import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.MessageQueueSelector;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A plain or a transactional producer. */
final class Producer implements Handler {
    private record Options(String group, boolean transactional, Integer timeoutMs, Integer retries,
            Integer maxMessageSize, String compression) {}

    private record Response(String text, Map<String, String> properties) {}

    private static final MessageQueueSelector BY_HASH = new SelectMessageQueueByHash();

    private final String name;
    private final DefaultMQProducer producer;
    private final Verdicts verdicts;
    private final Map<String, Message> objects = new ConcurrentHashMap<>();
    private final Map<Long, Load> loads = new ConcurrentHashMap<>();

    Producer(Request request, Site site) throws MQClientException {
        Options options = request.as(Options.class);
        name = request.client();
        verdicts = new Verdicts(name);
        producer = site.place(options.transactional()
                ? Transactions.producer(options.group(), site, verdicts)
                : new DefaultMQProducer(options.group(), site.signer(), site.traces(), site.options().traceTopic()));
        if (options.timeoutMs() != null) {
            producer.setSendMsgTimeout(options.timeoutMs());
        }
        if (options.retries() != null) {
            producer.setRetryTimesWhenSendFailed(options.retries());
            producer.setRetryTimesWhenSendAsyncFailed(options.retries());
        }
        if (options.maxMessageSize() != null) {
            producer.setMaxMessageSize(options.maxMessageSize());
        }
        if (options.compression() != null) {
            Release.setCompression(producer, options.compression());
        }
        producer.start();
    }

    @Override
    public Object handle(Request request) throws Exception {
        switch (request.op()) {
            case "send" -> {
                return send(request.text("mode"), request.list("messages", Draft[].class)).get();
            }
            case "request" -> {
                Message reply = producer.request(request.get("message", Draft.class).build(),
                        request.number("timeout_ms"));
                return new Response(new String(reply.getBody(), StandardCharsets.UTF_8), reply.getProperties());
            }
            case "recall" -> {
                return Release.recall(producer, request.text("topic"), request.text("handle"));
            }
            case "load" -> load(request.id()).run(request.as(Load.Plan.class));
            case "stop_load" -> load(request.number("load")).stop();
            case "answer_checks" -> verdicts.answerChecks(request);
            case "close" -> producer.shutdown();
            default -> throw request.unsupported();
        }
        return null;
    }

    /** Whichever of "load" and "stop_load" gets its thread first makes the entry. */
    private Load load(long requestId) {
        return loads.computeIfAbsent(requestId, id -> new Load(name, this));
    }

    void reply(MessageExt question, Delivery delivery) {
        Outcome.Pending outcome = new Outcome.Pending(name, delivery.number(), 1);
        try {
            byte[] body = delivery.replyText().getBytes(StandardCharsets.UTF_8);
            outcome.report(acknowledged(producer.send(MessageUtil.createReplyMessage(question, body)), 1), null);
        } catch (Exception e) {
            outcome.report(null, e);
        }
    }

    /** The first message chooses the queue. The result is complete on return, except in the mode "async". */
    CompletableFuture<List<Sent>> send(String mode, List<Draft> drafts) throws Exception {
        List<Message> messages = drafts.stream().map(this::message).toList();
        Message message = messages.get(0);
        MessageQueue queue = drafts.get(0).queue() == null ? null : drafts.get(0).queue().stock();
        String key = drafts.get(0).shardingKey();
        if (key != null && mode.equals("batch") || (key != null || queue != null) && mode.equals("transaction")) {
            throw new UnsupportedOperationException("this choice of queue in the mode " + mode);
        }
        Callback callback = new Callback(messages.size());
        switch (mode) {
            case "sync" -> callback.onSuccess(queue != null ? producer.send(message, queue)
                    : key != null ? producer.send(message, BY_HASH, key) : producer.send(message));
            case "batch" -> callback.onSuccess(
                    queue != null ? producer.send(messages, queue) : producer.send(messages));
            case "transaction" -> callback.onSuccess(producer.sendMessageInTransaction(message, null));
            case "async" -> sendAsync(message, queue, key, callback);
            case "oneway" -> {
                sendOneway(message, queue, key);
                callback.result.complete(List.of());
            }
            default -> throw new IllegalArgumentException("unknown mode " + mode);
        }
        return callback.result;
    }

    private void sendAsync(Message message, MessageQueue queue, String key, Callback callback) throws Exception {
        if (queue != null) {
            producer.send(message, queue, callback);
        } else if (key != null) {
            producer.send(message, BY_HASH, key, callback);
        } else {
            producer.send(message, callback);
        }
    }

    private void sendOneway(Message message, MessageQueue queue, String key) throws Exception {
        if (queue != null) {
            producer.sendOneway(message, queue);
        } else if (key != null) {
            producer.sendOneway(message, BY_HASH, key);
        } else {
            producer.sendOneway(message);
        }
    }

    private Message message(Draft draft) {
        return draft.object() == null ? draft.build() : objects.computeIfAbsent(draft.object(), key -> draft.build());
    }

    private static List<Sent> acknowledged(SendResult result, int count) {
        return Sent.all(result, count, Release.recallHandle(result));
    }

    private static final class Callback implements SendCallback {
        private final CompletableFuture<List<Sent>> result = new CompletableFuture<>();
        private final int count;

        Callback(int count) {
            this.count = count;
        }

        @Override
        public void onSuccess(SendResult answer) {
            try {
                result.complete(acknowledged(answer, count));
            } catch (IllegalStateException e) {
                onException(e);
            }
        }

        @Override
        public void onException(Throwable error) {
            result.completeExceptionally(error);
        }
    }
}

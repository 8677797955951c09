package ferrymq;

import java.io.Closeable;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.LiteSimpleConsumer;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** The SDK's clients by name, and what can be done with them. */
final class Clients {
    /** The SDK has no default. */
    private static final Duration AWAIT = Duration.ofSeconds(5);

    private final ClientServiceProvider sdk = ClientServiceProvider.loadService();
    private final Map<String, Closeable> clients = new ConcurrentHashMap<>();
    private final Map<Long, MessageView> received = new ConcurrentHashMap<>();
    private final AtomicLong receipts = new AtomicLong();

    Object handle(String op, String name, Arguments args) throws ClientException, IOException {
        Closeable client = clients.get(name);
        Duration invisible = Duration.ofSeconds(args.seconds());
        switch (op) {
            case "producer" -> clients.put(name, sdk.newProducerBuilder().setClientConfiguration(configuration(args))
                    .setTopics(args.topic()).setTransactionChecker(message -> check(name, message)).build());
            case "simple_consumer" -> clients.put(name, simpleConsumer(args));
            case "push_consumer" -> clients.put(name, pushConsumer(name, args));
            case "send" -> {
                SendReceipt receipt = send((Producer) client, args);
                return Map.of("msg_id", receipt.getMessageId().toString(),
                        "recall_handle", Objects.toString(receipt.getRecallHandle(), ""));
            }
            case "recall" -> {
                return ((Producer) client).recallMessage(args.topic(), args.handle()).getMessageId().toString();
            }
            case "receive" -> {
                List<MessageView> messages = client instanceof LiteSimpleConsumer lite
                        ? lite.receive(args.max(), invisible)
                        : ((SimpleConsumer) client).receive(args.max(), invisible);
                return messages.stream().map(message -> keep(name, message)).toList();
            }
            case "ack" -> {
                if (client instanceof LiteSimpleConsumer lite) {
                    lite.ack(received.get(args.receipt()));
                } else {
                    ((SimpleConsumer) client).ack(received.get(args.receipt()));
                }
            }
            case "change_invisible" ->
                ((SimpleConsumer) client).changeInvisibleDuration(received.get(args.receipt()), invisible);
            case "close" -> clients.remove(name).close();
            default -> throw new UnsupportedOperationException(op);
        }
        return null;
    }

    private static ClientConfiguration configuration(Arguments args) {
        var builder = ClientConfiguration.newBuilder().setEndpoints(args.endpoints());
        var credentials = args.credentials();
        if (credentials != null) {
            builder.setCredentialProvider(
                    new StaticSessionCredentialsProvider(credentials.key(), credentials.secret()));
        }
        return (args.plaintext() ? builder.enableSsl(false) : builder).build();
    }

    private static Map<String, FilterExpression> subscriptions(Arguments args) {
        var type = args.sql() ? FilterExpressionType.SQL92 : FilterExpressionType.TAG;
        var expression = new FilterExpression(args.filter(), type);
        var subscriptions = new HashMap<>(Map.of(args.topic(), expression));
        if (args.moreTopics() != null) {
            args.moreTopics().forEach(topic -> subscriptions.put(topic, expression));
        }
        return subscriptions;
    }

    private Closeable simpleConsumer(Arguments args) throws ClientException {
        if (args.liteTopics().isEmpty()) {
            return sdk.newSimpleConsumerBuilder().setClientConfiguration(configuration(args)).setAwaitDuration(AWAIT)
                    .setConsumerGroup(args.group()).setSubscriptionExpressions(subscriptions(args)).build();
        }
        var consumer = sdk.newLiteSimpleConsumerBuilder().setClientConfiguration(configuration(args))
                .setAwaitDuration(AWAIT).setConsumerGroup(args.group()).bindTopic(args.topic()).build();
        for (String liteTopic : args.liteTopics()) {
            consumer.subscribeLite(liteTopic);
        }
        return consumer;
    }

    private Closeable pushConsumer(String name, Arguments args) throws ClientException {
        if (args.liteTopics().isEmpty()) {
            return sdk.newPushConsumerBuilder().setClientConfiguration(configuration(args))
                    .setConsumerGroup(args.group()).setSubscriptionExpressions(subscriptions(args))
                    .setMessageListener(message -> consume(name, message)).build();
        }
        var consumer = sdk.newLitePushConsumerBuilder().setClientConfiguration(configuration(args))
                .setConsumerGroup(args.group()).bindTopic(args.topic())
                .setMessageListener(message -> consume(name, message)).build();
        for (String liteTopic : args.liteTopics()) {
            consumer.subscribeLite(liteTopic);
        }
        return consumer;
    }

    private static ConsumeResult consume(String name, MessageView message) {
        int failures = Integer.parseInt(message.getProperties().getOrDefault("fail_first", "0"));
        boolean failed = message.getDeliveryAttempt() <= failures;
        Driver.emit("delivery", Delivery.of(name, message, 0, failed));
        return failed ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
    }

    private static TransactionResolution check(String name, MessageView message) {
        String answer = message.getProperties().getOrDefault("check", "unknown");
        Driver.emit("check", Map.of("message", Delivery.of(name, message, 0, false), "answer", answer));
        return TransactionResolution.valueOf(answer.toUpperCase(Locale.ROOT));
    }

    private SendReceipt send(Producer producer, Arguments args) throws ClientException {
        var message = sdk.newMessageBuilder().setTopic(args.topic()).setKeys(args.keys().toArray(String[]::new))
                .setBody(args.text().getBytes(StandardCharsets.UTF_8));
        args.properties().forEach(message::addProperty);
        Optional.ofNullable(args.tag()).ifPresent(message::setTag);
        Optional.ofNullable(args.messageGroup()).ifPresent(message::setMessageGroup);
        Optional.ofNullable(args.liteTopic()).ifPresent(message::setLiteTopic);
        Optional.ofNullable(args.priority()).ifPresent(message::setPriority);
        Optional.ofNullable(args.deliverAt()).ifPresent(seconds -> message.setDeliveryTimestamp(seconds * 1000));
        if (args.transaction() == null) {
            return producer.send(message.build());
        }
        var transaction = producer.beginTransaction();
        SendReceipt receipt = producer.send(message.build(), transaction);
        if (args.transaction().equals("commit")) {
            transaction.commit();
        } else if (args.transaction().equals("rollback")) {
            transaction.rollback();
        }
        return receipt;
    }

    private Delivery keep(String name, MessageView message) {
        long receipt = receipts.incrementAndGet();
        received.put(receipt, message);
        return Delivery.of(name, message, receipt, false);
    }
}

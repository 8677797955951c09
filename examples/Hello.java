import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;

/** Sends a message and receives it, with org.apache.rocketmq:rocketmq-client. The argument is the name server. */
public class Hello {
    public static void main(String[] args) throws Exception {
        String nameServer = args.length > 0 ? args[0] : "127.0.0.1:9876";
        var producer = new DefaultMQProducer("hello-producer");
        var consumer = new DefaultMQPushConsumer("hello-consumer");
        producer.setNamesrvAddr(nameServer);
        consumer.setNamesrvAddr(nameServer);
        // The first calls also load the client's classes, which can outlast the usual 3 s on a busy machine.
        producer.setMqClientApiTimeout(30_000);
        consumer.setMqClientApiTimeout(30_000);
        producer.setSendMsgTimeout(30_000);
        // Lets the listener return before the consumer stops, so that its offset is stored.
        consumer.setAwaitTerminationMillisWhenShutdown(10_000);
        try {
            producer.start();
            String id = producer.send(new Message("hello", "Hello, FerryMQ".getBytes(UTF_8))).getMsgId();
            System.out.println("sent " + id);

            var received = new CompletableFuture<String>();
            consumer.subscribe("hello", "*");
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                messages.stream()
                        .filter(message -> message.getMsgId().equals(id))
                        .forEach(message -> received.complete(new String(message.getBody(), UTF_8)));
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
            consumer.start();
            System.out.println("received: " + received.get(60, TimeUnit.SECONDS));
        } finally {
            consumer.shutdown();
            producer.shutdown();
        }
    }
}

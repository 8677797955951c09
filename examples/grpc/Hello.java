import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;

/** Sends a message and receives it, with org.apache.rocketmq:rocketmq-client-java. The argument is the endpoint. */
public class Hello {
    public static void main(String[] args) throws Exception {
        var sdk = ClientServiceProvider.loadService();
        String endpoints = args.length > 0 ? args[0] : "127.0.0.1:8081";
        var config = ClientConfiguration.newBuilder().setEndpoints(endpoints).build();
        try (var producer = sdk.newProducerBuilder().setClientConfiguration(config).setTopics("hello").build();
                var consumer = sdk.newSimpleConsumerBuilder().setClientConfiguration(config)
                        .setConsumerGroup("hello-consumer").setAwaitDuration(Duration.ofSeconds(5))
                        .setSubscriptionExpressions(Map.of("hello", FilterExpression.SUB_ALL)).build()) {
            var greeting = sdk.newMessageBuilder().setTopic("hello").setBody("Hello, FerryMQ".getBytes(UTF_8)).build();
            System.out.println("sent " + producer.send(greeting).getMessageId());

            for (var message : consumer.receive(16, Duration.ofSeconds(30))) {
                System.out.println("received: " + UTF_8.decode(message.getBody()));
                consumer.ack(message);
            }
        }
    }
}

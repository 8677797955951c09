package ferrymq;

import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Sends with Kafka's producer, which gathers the messages in flight into batches. */
public final class Load {
    private Load() {}

    public static void main(String[] args) throws Exception {
        Window window = new Window(args);
        String topic = window.flag("topic");
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", List.of(window.flag("server")), "acks", "all", "batch.size", 128 << 10);
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            // The first send waits for the servers, and has them create the topic.
            producer.send(new ProducerRecord<>(topic, new byte[1])).get();
            window.run((body, done) ->
                    producer.send(new ProducerRecord<>(topic, body), (place, failure) -> done.accept(failure)));
        }
    }
}

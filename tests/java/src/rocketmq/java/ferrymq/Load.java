package ferrymq;

import java.util.function.Consumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;

/** Sends with the stock producer and its defaults: asynchronously, unless one send is to be in flight. */
public final class Load {
    private static final int RETRY_MILLIS = 5;

    private Load() {}

    public static void main(String[] args) throws Exception {
        Window window = new Window(args);
        String topic = window.flag("topic");
        DefaultMQProducer producer = new DefaultMQProducer("ferrymq-bench");
        producer.setNamesrvAddr(window.flag("server"));
        producer.start();
        if (window.flag("in-flight").equals("1")) {
            window.run((body, done) -> {
                try {
                    done.accept(failureOf(producer.send(new Message(topic, body))));
                } catch (Exception failure) {
                    done.accept(failure);
                    Thread.sleep(RETRY_MILLIS);
                }
            });
        } else {
            window.run((body, done) -> producer.send(new Message(topic, body), new Callback(done)));
        }
    }

    private static Throwable failureOf(SendResult result) {
        SendStatus status = result.getSendStatus();
        return status == SendStatus.SEND_OK ? null : new IllegalStateException(status.name());
    }

    private record Callback(Consumer<Throwable> done) implements SendCallback {
        @Override
        public void onSuccess(SendResult result) {
            done.accept(failureOf(result));
        }

        @Override
        public void onException(Throwable failure) {
            done.accept(failure);
        }
    }
}

package ferrymq;

import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.stereotype.Component;

/** The annotated listeners. Each has a topic and a consumer group of one name, and reports under that name. */
final class Listeners {
    private Listeners() {}

    abstract static class Reporter implements RocketMQPushConsumerLifecycleListener {
        @Autowired
        private Configuration configuration;

        @Override
        public void prepareStart(DefaultMQPushConsumer consumer) {
            configuration.applyTo(consumer);
        }

        Delivery report(MessageExt message) {
            String name = getClass().getAnnotation(RocketMQMessageListener.class).topic();
            String failures = message.getProperties().getOrDefault("fail_first", "0");
            boolean fails = message.getReconsumeTimes() < Integer.parseInt(failures);
            Delivery delivery = Delivery.of(name, message, false, fails);
            Events.print("delivery", delivery);
            if (fails) {
                throw new IllegalStateException("the message asks for a failure");
            }
            return delivery;
        }
    }

    abstract static class OneWay extends Reporter implements RocketMQListener<MessageExt> {
        @Override
        public void onMessage(MessageExt message) {
            report(message);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "spring-plain", consumerGroup = "spring-plain")
    static class Plain extends OneWay {}

    @Component
    @RocketMQMessageListener(topic = "spring-tags", consumerGroup = "spring-tags", selectorExpression = "red || green")
    static class Tags extends OneWay {}

    @Component
    @RocketMQMessageListener(topic = "spring-sql", consumerGroup = "spring-sql", selectorType = SelectorType.SQL92,
            selectorExpression = "amount > 10")
    static class Sql extends OneWay {}

    @Component
    @RocketMQMessageListener(topic = "spring-orderly", consumerGroup = "spring-orderly",
            consumeMode = ConsumeMode.ORDERLY)
    static class Orderly extends OneWay {}

    @Component
    @RocketMQMessageListener(topic = "spring-requests", consumerGroup = "spring-requests")
    static class Responder extends Reporter implements RocketMQReplyListener<MessageExt, String> {
        @Override
        public String onMessage(MessageExt message) {
            return report(message).replyText();
        }
    }
}

package ferrymq;

import java.util.Locale;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.support.RocketMQHeaders;
import org.springframework.messaging.Message;

/** Decides the template's transactions by {@link Verdicts}. */
@RocketMQTransactionListener
@SuppressWarnings("rawtypes") // The starter's interface takes a raw Message.
class TransactionListener implements RocketMQLocalTransactionListener {
    private final Verdicts verdicts = new Verdicts("template");

    @Override
    public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return state(verdicts.local(name -> message.getHeaders().get(name, String.class)));
    }

    /** The starter passes on only the body and headers, so the reported check has no offsets. */
    @Override
    public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
        MessageExt half = new MessageExt();
        half.setTopic(header(message, RocketMQHeaders.TOPIC));
        half.setMsgId(header(message, RocketMQHeaders.MESSAGE_ID));
        half.setBody((byte[]) message.getPayload());
        message.getHeaders().forEach((name, value) -> MessageAccessor.putProperty(half, name, String.valueOf(value)));
        return state(verdicts.check(half));
    }

    private static String header(Message message, String name) {
        return message.getHeaders().get(RocketMQHeaders.PREFIX + name, String.class);
    }

    private static RocketMQLocalTransactionState state(String verdict) {
        return RocketMQLocalTransactionState.valueOf(verdict.toUpperCase(Locale.ROOT));
    }
}

package ferrymq;

import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Connects a transactional producer to its {@link Verdicts}. */
record Transactions(Verdicts verdicts) implements TransactionListener {
    // By default the client drops the checks that exceed a backlog of 2,000.
    private static final int CHECKS_WAITING_MAX = 1_000_000;

    @SuppressWarnings("deprecation") // The only ways that both major versions have.
    static TransactionMQProducer producer(String group, Site site, Verdicts verdicts) {
        TransactionMQProducer producer =
                new TransactionMQProducer(null, group, site.signer(), site.traces(), site.options().traceTopic());
        producer.setTransactionListener(new Transactions(verdicts));
        producer.setCheckRequestHoldMax(CHECKS_WAITING_MAX);
        return producer;
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return state(verdicts.local(message::getProperty));
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt half) {
        return state(verdicts.check(half));
    }

    private static LocalTransactionState state(String verdict) {
        return switch (verdict) {
            case "commit" -> LocalTransactionState.COMMIT_MESSAGE;
            case "rollback" -> LocalTransactionState.ROLLBACK_MESSAGE;
            default -> LocalTransactionState.UNKNOW;
        };
    }
}

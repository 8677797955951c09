package ferrymq;

import java.util.List;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;

/** The acknowledgement of one message. */
record Sent(String msgId, String offsetMsgId, String broker, int queue, long offset, String transactionId,
        String recallHandle) {

    /** A batch is answered with its first offset and every entry's id. */
    static List<Sent> all(SendResult result, int count, String recallHandle) {
        if (result.getSendStatus() != SendStatus.SEND_OK) {
            throw new IllegalStateException("the send's status is " + result.getSendStatus());
        }
        return IntStream.range(0, count).mapToObj(i -> new Sent(part(result.getMsgId(), i, count),
                part(result.getOffsetMsgId(), i, count), result.getMessageQueue().getBrokerName(),
                result.getMessageQueue().getQueueId(), result.getQueueOffset() + i, result.getTransactionId(),
                recallHandle)).toList();
    }

    /** The result of a transactional send has no offset ids. */
    private static String part(String ids, int index, int count) {
        if (ids == null) {
            return null;
        }
        String[] parts = ids.split(",");
        if (parts.length != count) {
            throw new IllegalStateException("expected " + count + " message ids, got " + ids);
        }
        return parts[index];
    }
}

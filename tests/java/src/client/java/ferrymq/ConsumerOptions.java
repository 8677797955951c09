package ferrymq;

import java.util.List;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** The options of all three kinds of consumer; each reads those that apply to it. */
record ConsumerOptions(String group, List<Subscription> subscriptions, boolean broadcasting, String from, long fromMs,
        boolean orderly, Integer maxReconsumeTimes, int failFirst, int nextDelayLevel, Integer suspendMs,
        int delayMs, Integer threads, String replyWith, boolean brief, boolean autoCommit, boolean brokerAssigns) {

    ConsumeFromWhere fromWhere() {
        return switch (from) {
            case "first" -> ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET;
            case "time" -> ConsumeFromWhere.CONSUME_FROM_TIMESTAMP;
            default -> ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET;
        };
    }

    String fromTime() {
        return UtilAll.timeMillisToHumanString3(fromMs);
    }
}

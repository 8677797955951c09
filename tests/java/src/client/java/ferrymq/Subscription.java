package ferrymq;

import org.apache.rocketmq.client.consumer.MessageSelector;

/** A topic with a filter of the kind "tag", "sql" or "class". */
record Subscription(String topic, String kind, String expression) {
    MessageSelector selector() {
        return switch (kind) {
            case "tag" -> MessageSelector.byTag(expression);
            case "sql" -> MessageSelector.bySql(expression);
            default -> throw new UnsupportedOperationException("a " + kind + " filter in this kind of consumer");
        };
    }
}

package ferrymq;

import java.util.List;
import java.util.Map;

/** The arguments of all operations together. */
record Arguments(String endpoints, boolean plaintext, String topic, String group, String filter, boolean sql,
        List<String> liteTopics, String text, String tag, List<String> keys, Map<String, String> properties,
        String messageGroup, String liteTopic, Integer priority, Long deliverAt, String transaction, String handle,
        int max, int seconds, long receipt, List<String> moreTopics, Credentials credentials) {

    record Credentials(String key, String secret) {}
}

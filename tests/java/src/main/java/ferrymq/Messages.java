package ferrymq;

import java.util.Arrays;
import java.util.Optional;
import java.util.SplittableRandom;
import org.apache.rocketmq.common.message.Message;

/** Numbered messages, whose every part a consumer can check knowing only the number. */
final class Messages {
    private static final String NUMBER_PROPERTY = "n";

    private Messages() {}

    static Message make(String topic, long number, int size) {
        Message message = new Message(topic, tag(number), key(number), body(number, size));
        message.putUserProperty(NUMBER_PROPERTY, Long.toString(number));
        return message;
    }

    /** The number in the key or, failing that, in the property; -1 if both are damaged. */
    static long number(Message message) {
        String key = String.valueOf(message.getKeys());
        if (key.matches("m\\d{1,18}")) {
            return Long.parseLong(key.substring(1));
        }
        String property = String.valueOf(message.getUserProperty(NUMBER_PROPERTY));
        return property.matches("\\d{1,18}") ? Long.parseLong(property) : -1;
    }

    /** Names the first part that differs from what {@link #make} builds. */
    static Optional<String> damage(Message message, long number) {
        if (!key(number).equals(message.getKeys())) {
            return Optional.of("key");
        }
        if (!tag(number).equals(message.getTags())) {
            return Optional.of("tag");
        }
        if (!Long.toString(number).equals(message.getUserProperty(NUMBER_PROPERTY))) {
            return Optional.of("property");
        }
        byte[] body = message.getBody();
        if (body == null || body.length == 0 || !Arrays.equals(body, body(number, body.length))) {
            return Optional.of("body");
        }
        return Optional.empty();
    }

    private static String key(long number) {
        return "m" + number;
    }

    private static String tag(long number) {
        return "t" + number % 3;
    }

    /** The size is part of the seed, so a truncated body is not a valid shorter one. */
    private static byte[] body(long number, int size) {
        byte[] body = new byte[size];
        new SplittableRandom(number << 32 | size).nextBytes(body);
        for (int i = 0; i < size; i++) {
            // Sixteen letters leave compression something to do.
            body[i] = (byte) ('a' + (body[i] & 0xf));
        }
        return body;
    }
}

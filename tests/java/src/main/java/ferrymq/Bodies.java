package ferrymq;

/** The bodies of numbered messages, which a consumer can check knowing only the number. Go makes the same ones. */
final class Bodies {
    static final String NUMBER_PROPERTY = "n";

    private Bodies() {}

    /** The size is part of the seed, so a truncated body is not a valid shorter one. */
    static byte[] numbered(long number, int size) {
        byte[] body = new byte[size];
        long state = number << 32 | size;
        for (int i = 0; i < size; i++) {
            state = state * 6364136223846793005L + 1442695040888963407L;
            // Sixteen letters leave compression something to do.
            body[i] = (byte) ('a' + (state >>> 60));
        }
        return body;
    }
}

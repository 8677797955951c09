package ferrymq;

import java.io.PrintStream;
import java.util.StringJoiner;

/** Standard output, which carries events and nothing else. */
final class Events {
    private static final PrintStream OUT = System.out;
    private static final int CAUSES_MAX = 5;

    private Events() {}

    /** Sends whatever a library prints to standard error instead. */
    static void claimStdout() {
        System.setOut(System.err);
    }

    static synchronized void print(Object... words) {
        StringJoiner line = new StringJoiner(" ", "", "\n");
        for (Object word : words) {
            line.add(String.valueOf(word));
        }
        OUT.print(line);
        // This also flushes. A driver whose test has gone must not live on.
        if (OUT.checkError()) {
            Runtime.getRuntime().halt(1);
        }
    }

    /** Holds the lock to the end, so that no event follows the last line. */
    static synchronized void exit(int status, String lastLine) {
        print(lastLine);
        System.exit(status);
    }

    static String reason(Throwable error) {
        StringJoiner reason = new StringJoiner("; caused by ");
        Throwable cause = error;
        for (int depth = 0; cause != null && depth < CAUSES_MAX; depth++) {
            reason.add(cause.getClass().getSimpleName() + ": " + cause.getMessage());
            cause = cause.getCause();
        }
        return reason.toString().replaceAll("\\s+", " ");
    }
}

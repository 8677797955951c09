package ferrymq;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Map;

/** Standard output, which carries replies and events and nothing else. */
final class Events {
    static final Gson JSON = new GsonBuilder()
            .setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES).disableHtmlEscaping().create();

    private static final PrintStream OUT = System.out;

    private Events() {}

    /** Sends whatever a library prints to standard error instead. */
    static void claimStdout() {
        System.setOut(System.err);
    }

    static void print(String kind, Object content) {
        byte[] line = (JSON.toJson(Map.of(kind, content)) + "\n").getBytes(StandardCharsets.UTF_8);
        OUT.write(line, 0, line.length);
        // This also flushes. A driver whose test has gone must not live on.
        if (OUT.checkError()) {
            Runtime.getRuntime().halt(1);
        }
    }
}

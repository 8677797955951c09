package ferrymq;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** The loop over standard input. The protocol is described in tests/README.md. */
final class Requests {
    private record Reply(long id, Object ok, Failure error) {}

    private Requests() {}

    /** Gives each request a thread, so that a long one holds up no other. Ends the process with its input. */
    static void serve(Handler handler) throws IOException {
        Events.claimStdout();
        ExecutorService threads = Executors.newCachedThreadPool();
        try (BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
            input.lines().map(line -> Events.JSON.fromJson(line, Request.class))
                    .forEach(request -> threads.execute(() -> Events.print("reply", answer(handler, request))));
        }
        Runtime.getRuntime().halt(0);
    }

    private static Reply answer(Handler handler, Request request) {
        try {
            return new Reply(request.id(), handler.handle(request), null);
        } catch (Exception | LinkageError e) {
            return new Reply(request.id(), null, Failure.of(e));
        }
    }
}

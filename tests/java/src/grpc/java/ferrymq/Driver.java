package ferrymq;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Map;

/** Drives the stock Java SDK for gRPC, by the protocol of tests/README.md. */
public final class Driver {
    private static final Gson JSON =
            new GsonBuilder().setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES).create();
    private static final PrintStream OUTPUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);

    private record Request(long id, String op, String client, Arguments args) {}

    private record Reply(long id, Object ok, Map<String, String> error) {}

    private Driver() {}

    public static void main(String[] args) throws IOException {
        System.setOut(System.err);
        var clients = new Clients();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            Request request = JSON.fromJson(line, Request.class);
            new Thread(() -> emit("reply", answer(clients, request))).start();
        }
        Runtime.getRuntime().halt(0);
    }

    static void emit(String kind, Object value) {
        OUTPUT.println(JSON.toJson(Map.of(kind, value)));
    }

    private static Reply answer(Clients clients, Request request) {
        try {
            return new Reply(request.id(), clients.handle(request.op(), request.client(), request.args()), null);
        } catch (Exception e) {
            var text = new StringBuilder(e.toString());
            for (Throwable cause = e.getCause(); cause != null; cause = cause.getCause()) {
                text.append("; ").append(cause);
            }
            return new Reply(request.id(), null, Map.of("text", text.toString()));
        }
    }
}

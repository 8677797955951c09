package ferrymq;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.lang.reflect.Field;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Runs one command of the stock mqadmin after another, and answers with what each has printed. */
public final class MqAdmin implements Handler {
    private final Dashboard dashboard = new Dashboard();

    private MqAdmin() {}

    public static void main(String[] args) throws IOException {
        // Version 4 runs no command without this file.
        System.setProperty("rocketmq.home.dir", Path.of("").toAbsolutePath().toString());
        Files.writeString(Files.createDirectories(Path.of("conf")).resolve("logback_tools.xml"),
                "<configuration><root level=\"OFF\"/></configuration>");
        Requests.serve(new MqAdmin());
    }

    @Override
    public synchronized Object handle(Request request) throws Exception {
        switch (request.op()) {
            case "configure" -> {
                Configuration configuration = request.as(Configuration.class);
                configuration.install();
                WarmUp.run(configuration);
                return null;
            }
            case "run" -> {
                RPCHook signer = Credentials.signer(request.get("credentials", Credentials.class));
                return run(request.get("words", String[].class), signer);
            }
            case "call" -> {
                return dashboard.call(request.text("method"), request.args().getAsJsonArray("arguments"));
            }
            default -> throw request.unsupported();
        }
    }

    private static String run(String[] words, RPCHook signer) throws IllegalAccessException {
        forgetCommands();
        PrintStream log = System.err;
        var printed = new ByteArrayOutputStream();
        // A command that fails prints a stack trace, and returns as any other.
        divert(new PrintStream(printed, true, StandardCharsets.UTF_8));
        try {
            MQAdminStartup.main0(words, signer);
        } finally {
            divert(log);
        }
        return printed.toString(StandardCharsets.UTF_8);
    }

    /** Each run adds all commands to a list and takes the first of its name, and some commands work only once. */
    private static void forgetCommands() throws IllegalAccessException {
        for (Field field : MQAdminStartup.class.getDeclaredFields()) {
            field.setAccessible(true);
            if (field.get(null) instanceof List<?> commands) {
                commands.clear();
            }
        }
    }

    private static void divert(PrintStream stream) {
        System.setOut(stream);
        System.setErr(stream);
    }
}

package ferrymq;

import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.rocketmq.client.ClientConfig;

/**
 * Runs a stock RocketMQ client and prints what it sees, one event a line.
 *
 * <pre>
 * ferrymq.Driver COMMAND --namesrv HOST:PORT --log-dir DIR [--topic TOPIC] ...
 *
 * produce --count N [--first K] [--threads T] [--size BYTES] [--rate PER_SECOND]
 *         [--mode sync|async|oneway|batch] [--batch B] [--in-flight N]
 *     acked I QUEUE QUEUE_OFFSET OFFSET_MSG_ID MICROSECONDS | sent I | failed I REASON
 * consume --group G --instance NAME [--from first|last] [--expression TAGS]   (until stdin closes)
 *     ready | assigned QUEUE,...|- | got I QUEUE QUEUE_OFFSET COMMIT_LOG_OFFSET | corrupt I WHAT
 * create-topic --queues N
 * delete-topic
 * cluster-info
 *     broker CLUSTER BROKER_NAME ID ADDRESS
 * offsets --group G
 *     queue ID MIN MAX COMMITTED|-
 * </pre>
 *
 * <p>The last line is {@code done} with exit status 0, or {@code error REASON} with status 1.
 */
public final class Driver {
    private Driver() {}

    public static void main(String[] args) {
        Events.claimStdout();
        try {
            run(args);
            Events.exit(0, "done");
        } catch (Exception | LinkageError e) {
            Events.exit(1, "error " + Events.reason(e));
        }
    }

    private static void run(String[] args) throws Exception {
        Flags flags = new Flags(args);
        confine(Files.createDirectories(Path.of(flags.text("log-dir"))).toAbsolutePath().toString());
        switch (flags.command()) {
            case "produce" -> new Produce(flags).run();
            case "consume" -> new Consume(flags).run();
            case "create-topic" -> Admin.createTopic(flags);
            case "delete-topic" -> Admin.deleteTopic(flags);
            case "cluster-info" -> Admin.clusterInfo(flags);
            case "offsets" -> Admin.offsets(flags);
            default -> throw new IllegalArgumentException("unknown command " + flags.command()
                    + "; use produce, consume, create-topic, delete-topic, cluster-info or offsets");
        }
    }

    /** Must run before any client class is initialised, which is when these properties are read. */
    private static void confine(String logDir) {
        System.setProperty("rocketmq.client.logRoot", logDir); // 4.x
        System.setProperty("rocketmq.log.root", logDir); // 5.x
        System.setProperty("user.home", logDir);
        // The clients resolve this machine's own name as they load; that must not reach a DNS server.
        System.setProperty("jdk.net.hosts.file", "/etc/hosts");
    }

    /** Takes the last of the flags. Without a name server's address, a client would ask a public host for one. */
    static <C extends ClientConfig> C configure(C client, Flags flags) {
        client.setNamesrvAddr(flags.text("namesrv"));
        client.setClientIP("127.0.0.1");
        flags.rejectUnused();
        return client;
    }
}

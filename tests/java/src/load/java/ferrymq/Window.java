package ferrymq;

import com.google.gson.Gson;
import java.util.HashMap;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import org.HdrHistogram.Histogram;

/** Keeps a number of sends in flight, and reports as `ferrymq bench produce --json` does. Flags are --NAME=VALUE. */
final class Window {
    private static final int LAST_ANSWER_SECONDS = 30;

    private final Map<String, String> flags = new HashMap<>();
    private final Histogram latencyMicros = new Histogram(3);
    private long start;
    private long acknowledgedAt;
    private long longestPause;
    private long failed;
    private Throwable firstFailure;

    interface Send {
        /** Calls {@code done} once: with null if the message was acknowledged. */
        void start(byte[] body, Consumer<Throwable> done) throws Exception;
    }

    Window(String[] args) {
        for (String argument : args) {
            String[] parts = argument.substring(2).split("=", 2);
            flags.put(parts[0], parts[1]);
        }
    }

    String flag(String name) {
        return flags.get(name);
    }

    /** Ends the process. */
    void run(Send send) throws Exception {
        byte[] body = new byte[Integer.parseInt(flag("size"))];
        new Random().nextBytes(body);
        int inFlight = Integer.parseInt(flag("in-flight"));
        long warmup = TimeUnit.SECONDS.toNanos(Long.parseLong(flag("warmup")));
        long startMillis = System.currentTimeMillis() + TimeUnit.NANOSECONDS.toMillis(warmup);
        start = System.nanoTime() + warmup;
        acknowledgedAt = start;
        long end = start + TimeUnit.SECONDS.toNanos(Long.parseLong(flag("seconds")));

        Semaphore room = new Semaphore(inFlight);
        while (System.nanoTime() < end && room.tryAcquire(LAST_ANSWER_SECONDS, TimeUnit.SECONDS)) {
            long sentAt = System.nanoTime();
            send.start(body, failure -> {
                note(sentAt, failure);
                room.release();
            });
        }
        if (!room.tryAcquire(inFlight, LAST_ANSWER_SECONDS, TimeUnit.SECONDS)) {
            note(end, new IllegalStateException("some sends got no outcome"));
        }
        System.out.println(new Gson().toJson(report(startMillis, end)));
        Runtime.getRuntime().halt(0);
    }

    private synchronized void note(long sentAt, Throwable failure) {
        long now = System.nanoTime();
        if (now < start) {
            return;
        }
        if (failure == null) {
            latencyMicros.recordValue((now - sentAt) / 1000);
            longestPause = Math.max(longestPause, now - acknowledgedAt);
            acknowledgedAt = now;
        } else if (failed++ == 0) {
            firstFailure = failure;
        }
    }

    private synchronized Map<String, Object> report(long startMillis, long end) {
        double seconds = (Math.max(end, acknowledgedAt) - start) / 1e9;
        return Map.of(
                "messages_per_second", latencyMicros.getTotalCount() / seconds,
                "latency_ms", Map.of("p50", millisAt(50), "p99", millisAt(99), "p999", millisAt(99.9)),
                "longest_pause_ms", Math.max(longestPause, end - acknowledgedAt) / 1e6,
                "failed", failed,
                "first_failure", String.valueOf(firstFailure),
                "started_unix_ms", startMillis,
                "measured_seconds", seconds);
    }

    private double millisAt(double percentile) {
        return latencyMicros.getValueAtPercentile(percentile) / 1e3;
    }
}

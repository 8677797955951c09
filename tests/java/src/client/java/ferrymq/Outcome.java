package ferrymq;

import java.util.List;
import java.util.concurrent.TimeUnit;

/** What became of a message that no request waits for. A one-way send has neither {@code sent} nor {@code error}. */
record Outcome(String client, Long number, long startedMs, long micros, Sent sent, Failure error) {
    /** One send, of {@code count} messages numbered from {@code first}. */
    record Pending(String client, Long first, int count, long startedMs, long startedNanos) {
        Pending(String client, Long first, int count) {
            this(client, first, count, System.currentTimeMillis(), System.nanoTime());
        }

        void report(List<Sent> sent, Throwable error) {
            long micros = TimeUnit.NANOSECONDS.toMicros(System.nanoTime() - startedNanos);
            for (int i = 0; i < count; i++) {
                Events.print("outcome", new Outcome(client, first == null ? null : first + i, startedMs, micros,
                        sent == null || sent.isEmpty() ? null : sent.get(i), error == null ? null : Failure.of(error)));
            }
        }
    }
}

package ferrymq;

import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.LongStream;

/** Hands numbered messages to a producer, each once, and reports exactly one outcome for each. */
final class Load {
    record Plan(List<Draft> templates, String mode, long first, long count, int threads, Integer rate, int batch,
            int inFlight) {
        Draft draft(long index) {
            return templates.get((int) (index % templates.size())).withNumber(first + index);
        }
    }

    private static final int CALLBACK_WAIT_SECONDS = 60;

    private final String client;
    private final Producer producer;
    private final AtomicLong next = new AtomicLong();
    // Unbounded, asynchronous sends would time out in the client's own queue.
    private final Semaphore window = new Semaphore(0);
    private volatile boolean stopped;

    Load(String client, Producer producer) {
        this.client = client;
        this.producer = producer;
    }

    void stop() {
        stopped = true;
    }

    void run(Plan plan) throws Exception {
        window.release(plan.inFlight());
        long startNanos = System.nanoTime();
        Callable<Void> sender = () -> {
            sendUntilEnd(plan, startNanos);
            return null;
        };
        ExecutorService pool = Executors.newFixedThreadPool(plan.threads());
        List<Future<Void>> senders = pool.invokeAll(Collections.nCopies(plan.threads(), sender));
        pool.shutdown();
        for (Future<Void> finished : senders) {
            finished.get();
        }
        awaitOutcomes(plan.inFlight());
    }

    private void sendUntilEnd(Plan plan, long startNanos) throws InterruptedException, TimeoutException {
        int step = plan.mode().equals("batch") ? plan.batch() : 1;
        while (!stopped) {
            long from = next.getAndAdd(step);
            if (from >= plan.count()) {
                return;
            }
            if (plan.rate() != null) {
                long dueNanos = startNanos + TimeUnit.SECONDS.toNanos(from) / plan.rate();
                TimeUnit.NANOSECONDS.sleep(dueNanos - System.nanoTime());
            }
            awaitOutcomes(1);
            long to = Math.min(from + step, plan.count());
            send(plan.mode(), LongStream.range(from, to).mapToObj(plan::draft).toList());
        }
    }

    private void send(String mode, List<Draft> drafts) {
        Outcome.Pending outcome = new Outcome.Pending(client, drafts.get(0).number(), drafts.size());
        CompletableFuture<List<Sent>> result;
        try {
            result = producer.send(mode, drafts);
        } catch (Exception e) {
            result = CompletableFuture.failedFuture(e);
        }
        result.whenComplete((sent, error) -> {
            outcome.report(sent, error);
            window.release();
        });
    }

    private void awaitOutcomes(int count) throws InterruptedException, TimeoutException {
        if (!window.tryAcquire(count, CALLBACK_WAIT_SECONDS, TimeUnit.SECONDS)) {
            throw new TimeoutException("a send had no outcome after " + CALLBACK_WAIT_SECONDS + " s");
        }
    }
}

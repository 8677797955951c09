package ferrymq;

import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.LongStream;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.exception.RemotingException;

/** Hands each message to the client once, and reports exactly one outcome for it. */
final class Produce {
    private enum Mode { SYNC, ASYNC, ONEWAY, BATCH }

    private static final int CALLBACK_WAIT_SECONDS = 60;

    private final String topic;
    private final long first;
    private final long end;
    private final int threads;
    private final int size;
    private final Mode mode;
    private final int messagesPerSend;
    private final int perSecond;
    private final int inFlightMax;
    private final DefaultMQProducer producer;
    private final AtomicLong next;
    // Unbounded, asynchronous sends would time out in the client's own queue.
    private final Semaphore window;

    Produce(Flags flags) {
        topic = flags.text("topic");
        first = flags.number("first", 0, 0);
        end = first + flags.number("count", 0);
        threads = flags.number("threads", 1, 1);
        size = flags.number("size", 1, 128);
        mode = flags.choice("mode", Mode.SYNC);
        int batch = flags.number("batch", 1, 16);
        messagesPerSend = mode == Mode.BATCH ? batch : 1;
        perSecond = flags.number("rate", 1, Integer.MAX_VALUE);
        inFlightMax = flags.number("in-flight", 1, 256);
        producer = Driver.configure(new DefaultMQProducer("ferrymq-driver"), flags);
        next = new AtomicLong(first);
        window = new Semaphore(inFlightMax);
    }

    void run() throws Exception {
        producer.start();
        long startNanos = System.nanoTime();
        Callable<Void> sender = () -> {
            sendUntilEnd(startNanos);
            return null;
        };
        ExecutorService pool = Executors.newFixedThreadPool(threads);
        for (Future<Void> finished : pool.invokeAll(Collections.nCopies(threads, sender))) {
            finished.get();
        }
        pool.shutdown();
        awaitCallbacks(inFlightMax);
        // This waits for an answer on the broker's connection, which pushes one-way sends out ahead of it.
        producer.shutdown();
    }

    private void sendUntilEnd(long startNanos) throws InterruptedException, TimeoutException {
        for (long from = next.getAndAdd(messagesPerSend); from < end; from = next.getAndAdd(messagesPerSend)) {
            long dueNanos = startNanos + TimeUnit.SECONDS.toNanos(from - first) / perSecond;
            TimeUnit.NANOSECONDS.sleep(dueNanos - System.nanoTime());
            send(from, Math.min(from + messagesPerSend, end));
        }
    }

    private void send(long from, long to) throws InterruptedException, TimeoutException {
        List<Message> messages = LongStream.range(from, to).mapToObj(i -> Messages.make(topic, i, size)).toList();
        if (mode == Mode.ASYNC) {
            awaitCallbacks(1);
        }
        Outcome outcome = new Outcome(from, to);
        try {
            switch (mode) {
                case SYNC -> outcome.onSuccess(producer.send(messages.get(0)));
                case BATCH -> outcome.onSuccess(producer.send(messages));
                case ASYNC -> producer.send(messages.get(0), outcome);
                case ONEWAY -> {
                    producer.sendOneway(messages.get(0));
                    Events.print("sent", from);
                }
            }
        } catch (MQClientException | MQBrokerException | RemotingException | IllegalStateException e) {
            // The last of these is how the client says that it reached no name server.
            outcome.onException(e);
        }
    }

    private void awaitCallbacks(int count) throws InterruptedException, TimeoutException {
        if (!window.tryAcquire(count, CALLBACK_WAIT_SECONDS, TimeUnit.SECONDS)) {
            throw new TimeoutException("an asynchronous send got no callback in " + CALLBACK_WAIT_SECONDS + " s");
        }
    }

    /** Reports on the messages of one send, numbered from {@code from} up to but excluding {@code to}. */
    private final class Outcome implements SendCallback {
        private final long from;
        private final long to;
        private final long startNanos = System.nanoTime();

        Outcome(long from, long to) {
            this.from = from;
            this.to = to;
        }

        @Override
        public void onSuccess(SendResult result) {
            long micros = TimeUnit.NANOSECONDS.toMicros(System.nanoTime() - startNanos);
            // A batch is answered with its first offset and every entry's id.
            String[] ids = String.valueOf(result.getOffsetMsgId()).split(",");
            if (result.getSendStatus() != SendStatus.SEND_OK) {
                fail("status " + result.getSendStatus());
            } else if (result.getOffsetMsgId() == null || ids.length != to - from) {
                fail("expected " + (to - from) + " message ids, got " + result.getOffsetMsgId());
            } else {
                int queue = result.getMessageQueue().getQueueId();
                for (int i = 0; i < ids.length; i++) {
                    Events.print("acked", from + i, queue, result.getQueueOffset() + i, ids[i], micros);
                }
                finish();
            }
        }

        @Override
        public void onException(Throwable error) {
            fail(Events.reason(error));
        }

        private void fail(String reason) {
            for (long number = from; number < to; number++) {
                Events.print("failed", number, reason);
            }
            finish();
        }

        private void finish() {
            if (mode == Mode.ASYNC) {
                window.release();
            }
        }
    }
}

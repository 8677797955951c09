package ferrymq;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.UnaryOperator;
import org.apache.rocketmq.common.message.MessageExt;

/** Decides a producer's transactions as their properties say: "commit", "rollback" or "unknown". */
final class Verdicts {
    private record Check(Delivery message, String answer) {}

    private final String client;
    private final Map<String, Integer> checksSoFar = new ConcurrentHashMap<>();
    private final Map<Long, String> answers = new ConcurrentHashMap<>();

    Verdicts(String client) {
        this.client = client;
    }

    /** Overrules the properties of the given messages. */
    void answerChecks(Request request) {
        request.list("numbers", Long[].class).forEach(number -> answers.put(number, request.text("answer")));
    }

    String local(UnaryOperator<String> properties) {
        String verdict = properties.apply("local");
        return verdict == null ? "commit" : verdict;
    }

    String check(MessageExt half) {
        Delivery message = Delivery.of(client, half);
        String[] script = half.getProperties().getOrDefault("checks", "unknown").split(",");
        int turn = checksSoFar.merge(message.msgId(), 1, Integer::sum);
        String answer = script[Math.min(turn, script.length) - 1];
        if (message.number() != null) {
            answer = answers.getOrDefault(message.number(), answer);
        }
        Events.print("check", new Check(message, answer));
        return answer;
    }
}

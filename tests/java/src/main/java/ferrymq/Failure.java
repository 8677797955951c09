package ferrymq;

import java.util.StringJoiner;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;

/** An error, with the response code and remark that the client wrapped in it. */
record Failure(Integer code, String remark, String text, boolean unsupported) {
    private static final int CAUSES_MAX = 8;

    /** The innermost code wins: the outer exceptions only sum up the retries. */
    static Failure of(Throwable error) {
        StringJoiner text = new StringJoiner("; caused by ");
        Integer code = null;
        String remark = null;
        Throwable cause = error;
        for (int depth = 0; cause != null && depth < CAUSES_MAX; depth++) {
            text.add(cause.getClass().getSimpleName() + ": " + cause.getMessage());
            if (cause instanceof MQBrokerException e && e.getResponseCode() > 0) {
                code = e.getResponseCode();
                remark = e.getErrorMessage();
            } else if (cause instanceof MQClientException e && e.getResponseCode() > 0) {
                code = e.getResponseCode();
                remark = e.getErrorMessage();
            }
            cause = cause.getCause();
        }
        boolean unsupported = error instanceof UnsupportedOperationException;
        return new Failure(code, remark, text.toString().replaceAll("\\s+", " "), unsupported);
    }
}

package ferrymq;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.util.List;

/** One line of standard input. */
record Request(long id, String op, String client, JsonObject args) {
    <T> T as(Class<T> type) {
        return Events.JSON.fromJson(args, type);
    }

    /** Null if the argument is absent. */
    <T> T get(String name, Class<T> type) {
        return Events.JSON.fromJson(args.get(name), type);
    }

    <T> List<T> list(String name, Class<T[]> type) {
        return List.of(get(name, type));
    }

    String text(String name) {
        return required(name).getAsString();
    }

    long number(String name) {
        return required(name).getAsLong();
    }

    boolean flag(String name) {
        return required(name).getAsBoolean();
    }

    UnsupportedOperationException unsupported() {
        return new UnsupportedOperationException(op);
    }

    private JsonElement required(String name) {
        JsonElement value = args.get(name);
        if (value == null || value.isJsonNull()) {
            throw new IllegalArgumentException(op + " needs the argument " + name);
        }
        return value;
    }
}

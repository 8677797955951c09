package ferrymq;

import java.util.Arrays;
import java.util.HashSet;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;

/** A command followed by {@code --name value} pairs. */
final class Flags {
    private final String command;
    private final Map<String, String> values = new TreeMap<>();
    // Every command accepts a topic, so that callers can pass the same common flags to all.
    private final Set<String> used = new HashSet<>(Set.of("topic"));

    Flags(String[] args) {
        if (args.length % 2 == 0) {
            throw new IllegalArgumentException("expected a command followed by --name value pairs");
        }
        command = args[0];
        for (int i = 1; i < args.length; i += 2) {
            if (!args[i].startsWith("--") || args[i + 1].isBlank()) {
                throw new IllegalArgumentException("expected --name value, not '" + args[i] + " " + args[i + 1] + "'");
            }
            values.put(args[i].substring(2), args[i + 1]);
        }
    }

    String command() {
        return command;
    }

    String text(String name) {
        if (!values.containsKey(name)) {
            throw new IllegalArgumentException(command + " needs --" + name);
        }
        return text(name, null);
    }

    String text(String name, String fallback) {
        used.add(name);
        return values.getOrDefault(name, fallback);
    }

    int number(String name, int min) {
        String text = text(name);
        if (!text.matches("\\d{1,9}") || Integer.parseInt(text) < min) {
            throw new IllegalArgumentException("--" + name + " must be from " + min + " to 999999999, not " + text);
        }
        return Integer.parseInt(text);
    }

    int number(String name, int min, int fallback) {
        return values.containsKey(name) ? number(name, min) : fallback;
    }

    <E extends Enum<E>> E choice(String name, E fallback) {
        String text = text(name, fallback.name());
        E[] choices = fallback.getDeclaringClass().getEnumConstants();
        for (E choice : choices) {
            if (choice.name().equalsIgnoreCase(text)) {
                return choice;
            }
        }
        String allowed = Arrays.toString(choices).toLowerCase(Locale.ROOT);
        throw new IllegalArgumentException("--" + name + " must be one of " + allowed + ", not " + text);
    }

    /** A misspelt flag would otherwise make a test check something other than what it says. */
    void rejectUnused() {
        for (String name : values.keySet()) {
            if (!used.contains(name)) {
                throw new IllegalArgumentException(command + " has no flag --" + name);
            }
        }
    }
}

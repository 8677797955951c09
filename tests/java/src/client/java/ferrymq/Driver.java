package ferrymq;

import java.io.IOException;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Holds stock Java clients by name, and passes each request to the one that it names. */
public final class Driver implements Handler {
    private final Map<String, Handler> clients = new ConcurrentHashMap<>();
    private volatile Configuration configuration;

    private Driver() {}

    public static void main(String[] args) throws IOException {
        Requests.serve(new Driver());
    }

    @Override
    public Object handle(Request request) throws Exception {
        switch (request.op()) {
            case "configure" -> {
                configuration = request.as(Configuration.class);
                configuration.install();
                WarmUp.run(configuration);
            }
            case "producer" -> clients.put(request.client(), new Producer(request, site(request)));
            case "push_consumer" -> clients.put(request.client(), new PushConsumer(request, site(request), this));
            case "pull_consumer" -> clients.put(request.client(), new PullConsumer(request, site(request)));
            case "lite_consumer" -> clients.put(request.client(), new LiteConsumer(request, site(request)));
            case "admin" -> clients.put(request.client(), new Admin(site(request)));
            default -> {
                return client(request.client()).handle(request);
            }
        }
        return null;
    }

    Handler client(String name) {
        Handler client = clients.get(name);
        if (client == null) {
            throw new IllegalArgumentException("there is no client named " + name);
        }
        return client;
    }

    private Site site(Request request) {
        if (configuration == null) {
            throw new IllegalStateException("configure must come first");
        }
        return new Site(configuration, request.client(), request.get("common", Site.Options.class));
    }
}

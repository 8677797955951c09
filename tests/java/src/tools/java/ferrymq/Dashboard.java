package ferrymq;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonNull;
import com.google.gson.JsonPrimitive;
import com.google.gson.JsonSerializer;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.net.SocketAddress;
import java.util.Arrays;
import java.util.Random;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.apache.rocketmq.tools.admin.MQAdminExt;

/** Calls the library that RocketMQ's dashboard is built on, set up as the dashboard does it: on the VIP channel. */
final class Dashboard {
    private static final Gson JSON = new GsonBuilder().enableComplexMapKeySerialization()
            .registerTypeHierarchyAdapter(SocketAddress.class,
                    (JsonSerializer<SocketAddress>) (address, type, context) -> new JsonPrimitive(address.toString()))
            .registerTypeAdapter(Random.class, (JsonSerializer<Random>) (random, type, context) -> JsonNull.INSTANCE)
            .create();

    private DefaultMQAdminExt admin;

    /** A map whose keys are objects comes back as a list of pairs. */
    JsonElement call(String name, JsonArray arguments) throws Exception {
        Method method = Arrays.stream(MQAdminExt.class.getMethods())
                .filter(it -> it.getName().equals(name) && it.getParameterCount() == arguments.size())
                .findFirst().orElseThrow(() -> new NoSuchMethodException(name));
        Object[] values = new Object[arguments.size()];
        Arrays.setAll(values, place -> JSON.fromJson(arguments.get(place), method.getGenericParameterTypes()[place]));
        try {
            return JSON.toJsonTree(method.invoke(started(), values));
        } catch (InvocationTargetException e) {
            throw e.getCause() instanceof Exception cause ? cause : e;
        }
    }

    private DefaultMQAdminExt started() throws MQClientException {
        if (admin == null) {
            admin = new DefaultMQAdminExt();
            admin.setInstanceName("dashboard");
            admin.setVipChannelEnabled(true);
            admin.start();
        }
        return admin;
    }
}

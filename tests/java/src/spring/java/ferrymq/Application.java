package ferrymq;

import java.io.IOException;
import java.util.Map;
import org.apache.rocketmq.client.ClientConfig;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ApplicationContext;

/** An application on rocketmq-spring-boot-starter. It starts at "configure", and then speaks the driver protocol. */
@SpringBootApplication(proxyBeanMethods = false)
public class Application {
    private static volatile ApplicationContext context;

    public static void main(String[] args) throws IOException {
        Requests.serve(request -> {
            if (!request.op().equals("configure")) {
                return context.getBean(Sender.class).handle(request);
            }
            context = start(request.as(Configuration.class));
            return null;
        });
    }

    private static ApplicationContext start(Configuration configuration) {
        configuration.install();
        WarmUp.run(configuration);
        SpringApplication application = new SpringApplication(Application.class);
        application.setDefaultProperties(Map.of("spring.main.banner-mode", "off",
                "rocketmq.name-server", configuration.nameServer(), "rocketmq.producer.group", "spring-producer",
                "rocketmq.pull-consumer.group", "spring-polled", "rocketmq.pull-consumer.topic", "spring-polled"));
        application.addInitializers(starting -> {
            starting.getBeanFactory().registerSingleton("configuration", configuration);
            starting.getBeanFactory().addBeanPostProcessor(new Placement(configuration));
        });
        return application.run();
    }

    /** The starter has no properties for its producer's address and intervals. */
    private record Placement(Configuration configuration) implements BeanPostProcessor {
        @Override
        public Object postProcessBeforeInitialization(Object bean, String name) {
            if (bean instanceof ClientConfig client) {
                configuration.applyTo(client);
            }
            return bean;
        }
    }
}

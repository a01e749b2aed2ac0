import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The program that tests/security/clients.rs describes. */
final class Logins {
  private static final String SECURITY = "org.apache.kafka.common.security.";

  private Logins() {}

  public static void main(String[] arguments) throws Exception {
    for (String argument : arguments) {
      String way = argument.split("=")[0];
      Map<String, Object> settings = settings(way);
      settings.put("bootstrap.servers", argument.split("=")[1]);
      var out = new StringSerializer();
      try (var producer = new KafkaProducer<>(settings, out, out)) {
        producer.send(new ProducerRecord<>(way, "first")).get();
        Thread.sleep(way.equals("SCRAM-SHA-256") ? 3200 : 0);
        producer.send(new ProducerRecord<>(way, "second")).get();
      }
      var in = new StringDeserializer();
      try (var consumer = new KafkaConsumer<>(settings, in, in)) {
        var partition = new TopicPartition(way, 0);
        consumer.assign(List.of(partition));
        consumer.seek(partition, 0);
        while (consumer.position(partition) < 2) {
          consumer.poll(Duration.ofSeconds(1))
              .forEach(one -> System.out.println(way + " " + one.value()));
        }
      }
    }
  }

  private static Map<String, Object> settings(String way) throws IOException {
    Map<String, Object> settings = new HashMap<>(Map.of("fetch.max.wait.ms", "10"));
    settings.putAll(Map.of("ssl.truststore.type", "PEM", "ssl.truststore.location", "ca"));
    if (way.equals("SSL")) {
      settings.putAll(Map.of("ssl.keystore.type", "PEM", "ssl.keystore.location", "identity"));
      settings.put("security.protocol", "SSL");
      return settings;
    }
    settings.putAll(Map.of("security.protocol", "SASL_SSL", "sasl.mechanism", way));
    if (way.equals("OAUTHBEARER")) {
      String token = Path.of("token").toUri().toString();
      System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", token);
      settings.put("sasl.oauthbearer.token.endpoint.url", token);
      String oauth = SECURITY + "oauthbearer.OAuthBearerLogin";
      settings.put("sasl.login.callback.handler.class", oauth + "CallbackHandler");
      settings.put("sasl.jaas.config", oauth + "Module required;");
      return settings;
    }
    String module = way.equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
    String login = "username=\"ann\" password=\"" + Files.readString(Path.of("password")) + "\";";
    settings.put("sasl.jaas.config", SECURITY + module + " required " + login);
    return settings;
  }
}

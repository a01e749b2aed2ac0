import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * A member of the share group workers, in topic jobs. Takes BOOTSTRAP. For each poll it prints a
 * line: "done" if the acceptance was confirmed or else "tried", and the values.
 */
final class Worker {
  private Worker() {}

  public static void main(String[] arguments) {
    Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0], "group.id", "workers");
    var text = new StringDeserializer();
    try (var consumer = new KafkaShareConsumer<>(settings, text, text)) {
      consumer.subscribe(List.of("jobs"));
      while (true) {
        var records = consumer.poll(Duration.ofSeconds(1));
        if (records.isEmpty()) {
          continue;
        }
        var values = new StringJoiner(" ");
        records.forEach(record -> values.add(record.value()));
        boolean isConfirmed = false;
        try {
          var results = consumer.commitSync(Duration.ofSeconds(10)).values();
          isConfirmed = !results.isEmpty() && results.stream().allMatch(error -> error.isEmpty());
        } catch (RetriableException error) {
          error.printStackTrace();
        }
        System.out.println((isConfirmed ? "done " : "tried ") + values);
      }
    }
  }
}

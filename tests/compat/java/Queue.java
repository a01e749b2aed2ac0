import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Stock members of a share group, each on a thread, which accept all that they get.
 *
 * <pre>
 * BOOTSTRAP TOPIC GROUP MEMBERS STEP
 * </pre>
 *
 * <p>It prints a line each time that another STEP records have come, and runs until it is killed.
 */
final class Queue {
  private static final AtomicLong RECORDS = new AtomicLong();

  private Queue() {}

  public static void main(String[] arguments) {
    for (int member = 0; member < Integer.parseInt(arguments[3]); member++) {
      new Thread(() -> work(arguments, Long.parseLong(arguments[4]))).start();
    }
  }

  private static void work(String[] arguments, long step) {
    Map<String, Object> settings =
        Map.of("bootstrap.servers", arguments[0], "group.id", arguments[2]);
    var bytes = new ByteArrayDeserializer();
    try (var consumer = new KafkaShareConsumer<>(settings, bytes, bytes)) {
      consumer.subscribe(List.of(arguments[1]));
      while (true) {
        int count = consumer.poll(Duration.ofSeconds(1)).count();
        long total = RECORDS.addAndGet(count);
        if (total / step > (total - count) / step) {
          System.out.println(total);
        }
      }
    }
  }
}

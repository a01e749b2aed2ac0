import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Times a stock producer of 1 KiB records.
 *
 * <pre>
 * BOOTSTRAP TOPIC RECORDS@PER_SECOND...
 * </pre>
 *
 * <p>For each phase it prints a line: the seconds taken, and the p50 and p99 of the
 * acknowledgements in milliseconds. A rate of 0 is as fast as it can, and one of -1 waits for each
 * acknowledgement.
 */
final class Pace {
  private static final long SECOND = 1_000_000_000L;

  private Pace() {}

  public static void main(String[] arguments) throws Exception {
    Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0]);
    var bytes = new ByteArraySerializer();
    try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
      producer.partitionsFor(arguments[1]);
      for (String phase : List.of(arguments).subList(2, arguments.length)) {
        String[] numbers = phase.split("@");
        send(producer, arguments[1], Integer.parseInt(numbers[0]), Integer.parseInt(numbers[1]));
      }
    }
  }

  private static void send(
      KafkaProducer<byte[], byte[]> producer, String topic, int records, int perSecond)
      throws Exception {
    byte[] value = new byte[1024];
    new Random(1).nextBytes(value);
    long[] waits = new long[records];
    long began = System.nanoTime();
    for (int number = 0; number < records; number++) {
      if (perSecond > 0) {
        LockSupport.parkNanos(began + SECOND * number / perSecond - System.nanoTime());
      }
      int at = number;
      long sent = System.nanoTime();
      var acknowledged =
          producer.send(
              new ProducerRecord<>(topic, value),
              (metadata, error) -> {
                if (error != null) {
                  error.printStackTrace();
                  Runtime.getRuntime().halt(1);
                }
                waits[at] = System.nanoTime() - sent;
              });
      if (perSecond < 0) {
        acknowledged.get();
      }
    }
    producer.flush();
    double seconds = (double) (System.nanoTime() - began) / SECOND;
    Arrays.sort(waits);
    System.out.println(
        seconds + " " + waits[records / 2] / 1e6 + " " + waits[records / 100 * 99] / 1e6);
  }
}

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.BufferedWriter;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStreamWriter;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Carries lines as records, with tabs between the fields.
 *
 * <pre>
 * write BOOTSTRAP TOPIC [KEY=VALUE]...   sends each key and value on standard input
 * read BOOTSTRAP TOPIC COUNT             prints each partition, key and value
 * </pre>
 */
final class Lines {
  private Lines() {}

  public static void main(String[] arguments) throws IOException {
    Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", arguments[1]));
    if (arguments[0].equals("read")) {
      read(settings, arguments[2], Integer.parseInt(arguments[3]));
      return;
    }
    for (String setting : List.of(arguments).subList(3, arguments.length)) {
      settings.put(setting.split("=")[0], setting.split("=")[1]);
    }
    write(settings, arguments[2]);
  }

  private static void write(Map<String, Object> settings, String topic) throws IOException {
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    var strings = new StringSerializer();
    try (var producer = new KafkaProducer<>(settings, strings, strings)) {
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        String[] fields = line.split("\t", 2);
        producer.send(new ProducerRecord<>(topic, fields[0], fields[1]), Lines::mustSucceed);
      }
    }
  }

  private static void mustSucceed(RecordMetadata metadata, Exception error) {
    if (error != null) {
      error.printStackTrace();
      System.exit(1);
    }
  }

  private static void read(Map<String, Object> settings, String topic, int count)
      throws IOException {
    var strings = new StringDeserializer();
    try (var consumer = new KafkaConsumer<>(settings, strings, strings);
        var output = new BufferedWriter(new OutputStreamWriter(System.out, UTF_8))) {
      var partitions =
          consumer.partitionsFor(topic).stream()
              .map(info -> new TopicPartition(topic, info.partition()))
              .toList();
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      int left = count;
      while (left > 0) {
        for (var record : consumer.poll(Duration.ofSeconds(1))) {
          output.write(record.partition() + "\t" + record.key() + "\t" + record.value() + "\n");
          left--;
        }
      }
    }
  }
}

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.stream.Stream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * The verbs of clients.rs, in the part of the API that releases 2.8 to 4.4 share. The arguments are
 * the bootstrap servers and the group protocol.
 */
final class Scenario {
  private static final String NAME = "scenario";
  private static final String RETENTION = "retention.ms";
  private static final ConfigResource TOPIC = new ConfigResource(ConfigResource.Type.TOPIC, NAME);
  private static final BufferedReader INPUT =
      new BufferedReader(new InputStreamReader(System.in, UTF_8));
  private static final Map<String, Object> SETTINGS = new HashMap<>();

  private Scenario() {}

  public static void main(String[] arguments) throws IOException, InterruptedException {
    SETTINGS.put("bootstrap.servers", arguments[0]);
    String line = INPUT.readLine();
    if (line.startsWith("consume ")) {
      consume(arguments[1]);
      return;
    }
    try (Admin admin = Admin.create(SETTINGS)) {
      for (; line != null; line = INPUT.readLine()) {
        String[] words = line.split(" ");
        try {
          Object answer = answer(admin, words[0], Integer.parseInt(words[1]));
          System.out.println(answer == null ? "" : answer);
        } catch (ExecutionException error) {
          System.out.println("error " + error.getCause());
        }
      }
    }
  }

  // The successor of listConsumerGroups came with 4.1.
  @SuppressWarnings({"deprecation", "removal"})
  private static Object answer(Admin admin, String verb, int number)
      throws ExecutionException, InterruptedException {
    var names = List.of(NAME);
    return switch (verb) {
      case "brokers" -> admin.describeCluster().nodes().get().size();
      case "create" -> {
        var topic = new NewTopic(NAME, 3, (short) 3).configs(Map.of(RETENTION, "" + number));
        yield admin.createTopics(List.of(topic)).all().get();
      }
      case "topics" -> words(admin.listTopics().names().get().stream());
      case "replicas" -> replicas();
      case "retention" ->
          admin.describeConfigs(List.of(TOPIC)).all().get().get(TOPIC).get(RETENTION).value();
      case "alter" -> {
        var entry = new ConfigEntry(RETENTION, "" + number);
        var set = new AlterConfigOp(entry, AlterConfigOp.OpType.SET);
        yield admin.incrementalAlterConfigs(Map.of(TOPIC, List.of(set))).all().get();
      }
      case "grow" ->
          admin.createPartitions(Map.of(NAME, NewPartitions.increaseTo(number))).all().get();
      case "produce" -> produce(number);
      case "groups" ->
          words(admin.listConsumerGroups().all().get().stream().map(group -> group.groupId()));
      case "members" ->
          words(
              admin.describeConsumerGroups(names).all().get().get(NAME).members().stream()
                  .map(member -> member.assignment().topicPartitions().size()));
      case "committed" ->
          admin.listConsumerGroupOffsets(NAME).partitionsToOffsetAndMetadata().get().values()
              .stream()
              .mapToLong(committed -> committed.offset())
              .sum();
      case "trim" -> {
        var first = new TopicPartition(NAME, 0);
        var result = admin.deleteRecords(Map.of(first, RecordsToDelete.beforeOffset(number)));
        yield result.lowWatermarks().get(first).get().lowWatermark();
      }
      case "delete-group" -> admin.deleteConsumerGroups(names).all().get();
      case "delete" -> admin.deleteTopics(names).all().get();
      default -> throw new IllegalArgumentException(verb);
    };
  }

  private static String words(Stream<?> items) {
    return items.map(String::valueOf).collect(joining(" "));
  }

  private static KafkaProducer<String, String> producer() {
    var settings = new HashMap<>(SETTINGS);
    settings.put("compression.type", "lz4");
    return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
  }

  private static String replicas() {
    try (var producer = producer()) {
      return words(producer.partitionsFor(NAME).stream().map(info -> info.replicas().length));
    }
  }

  private static String produce(int first) throws ExecutionException, InterruptedException {
    var sent = new ArrayList<Future<?>>();
    try (var producer = producer()) {
      for (int number = first; number < first + 600; number++) {
        var record = new ProducerRecord<>(NAME, number % 6, "k" + number, "v" + number);
        record.headers().add("header", ("h" + number).getBytes(UTF_8));
        sent.add(producer.send(record));
      }
    }
    for (var acknowledgement : sent) {
      acknowledgement.get();
    }
    return "";
  }

  private static void consume(String protocol) {
    SETTINGS.putAll(
        Map.of("group.id", NAME, "group.protocol", protocol, "auto.offset.reset", "earliest"));
    var inputEnded = CompletableFuture.supplyAsync(() -> INPUT.lines().count());
    var strings = new StringDeserializer();
    try (var consumer = new KafkaConsumer<>(SETTINGS, strings, strings)) {
      consumer.subscribe(List.of(NAME));
      while (!inputEnded.isDone()) {
        for (var record : consumer.poll(Duration.ofMillis(200))) {
          var header = new String(record.headers().lastHeader("header").value(), UTF_8);
          System.out.printf(
              "%d %d %s %s %s%n",
              record.partition(), record.offset(), record.key(), record.value(), header);
        }
      }
    }
  }
}

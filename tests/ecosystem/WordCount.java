import java.util.Arrays;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;

/** Writes each new count of a word in topic lines to topic counts. Takes BOOTSTRAP PROTOCOL. */
final class WordCount {
  private WordCount() {}

  public static void main(String[] arguments) {
    var settings = new Properties();
    settings.put("bootstrap.servers", arguments[0]);
    settings.put("application.id", "words");
    settings.put("group.protocol", arguments[1]);
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("default.key.serde", Serdes.StringSerde.class);
    settings.put("default.value.serde", Serdes.StringSerde.class);
    settings.put("state.dir", "state");
    settings.put("statestore.cache.max.bytes", 0);
    // Transactions stay open for long enough to be hit, and a killed member is soon missed.
    settings.put("commit.interval.ms", 2000);
    if (arguments[1].equals("classic")) {
      settings.put("session.timeout.ms", 10_000);
    }

    var builder = new StreamsBuilder();
    builder.<String, String>stream("lines")
        .flatMapValues(line -> Arrays.asList(line.split("[^A-Za-z]+")))
        .filter((key, word) -> !word.isEmpty())
        .groupBy((key, word) -> word)
        .count()
        .toStream()
        .mapValues(count -> count.toString())
        .to("counts");
    var streams = new KafkaStreams(builder.build(), settings);
    streams.setStateListener(
        (state, before) -> {
          if (state == KafkaStreams.State.ERROR) {
            System.exit(1);
          }
        });
    streams.start();
  }
}

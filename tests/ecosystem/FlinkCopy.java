import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.FilterFunction;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.api.common.state.CheckpointListener;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * Copies topic lines to topic copies, exactly once. Takes BOOTSTRAP NAMING CHECKPOINTS [RESTORE].
 * With no checkpoint to restore, it dies between the two phases of its first commit.
 */
final class FlinkCopy {
  private FlinkCopy() {}

  public static void main(String[] arguments) throws Exception {
    var settings =
        Configuration.fromMap(
            Map.of(
                "parallelism.default", "1",
                "restart-strategy.type", "none",
                "execution.checkpointing.interval", "2 s",
                "execution.checkpointing.dir", "file://" + arguments[2],
                "execution.checkpointing.create-subdir", "false"));
    for (String key : new String[] {"jobmanager.bind-host", "taskmanager.bind-host"}) {
      settings.setString(key, "127.0.0.1");
    }
    for (String key : new String[] {"rest.bind-address", "rest.address", "taskmanager.host"}) {
      settings.setString(key, "127.0.0.1");
    }
    if (arguments.length > 3) {
      settings.setString("execution.state-recovery.path", "file://" + arguments[3]);
    }
    var flink = StreamExecutionEnvironment.createLocalEnvironment(settings);
    var source =
        KafkaSource.<String>builder()
            .setBootstrapServers(arguments[0])
            .setTopics("lines")
            .setValueOnlyDeserializer(new SimpleStringSchema())
            .build();
    var lines = flink.fromSource(source, WatermarkStrategy.noWatermarks(), "lines");
    // The first branch of a chain is the first to hear that a checkpoint is complete.
    lines.filter(new Death()).print();
    lines.sinkTo(
        KafkaSink.<String>builder()
            .setBootstrapServers(arguments[0])
            .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
            .setTransactionalIdPrefix("copy")
            .setTransactionNamingStrategy(TransactionNamingStrategy.valueOf(arguments[1]))
            .setProperty("transaction.timeout.ms", "900000")
            .setRecordSerializer(
                KafkaRecordSerializationSchema.builder()
                    .setTopic("copies")
                    .setValueSerializationSchema(new SimpleStringSchema())
                    .build())
            .build());
    flink.execute();
  }

  private static final class Death
      implements FilterFunction<String>, CheckpointedFunction, CheckpointListener {
    private static final long serialVersionUID = 1;
    private boolean isRestored;
    private boolean hasRecords;
    private long fatalCheckpoint = Long.MAX_VALUE;

    @Override
    public void initializeState(FunctionInitializationContext context) {
      isRestored = context.isRestored();
    }

    @Override
    public boolean filter(String line) {
      hasRecords = true;
      return false;
    }

    @Override
    public void snapshotState(FunctionSnapshotContext context) {
      if (hasRecords && !isRestored) {
        fatalCheckpoint = Math.min(fatalCheckpoint, context.getCheckpointId());
      }
    }

    @Override
    public void notifyCheckpointComplete(long checkpoint) {
      if (checkpoint >= fatalCheckpoint) {
        Runtime.getRuntime().halt(9);
      }
    }
  }
}

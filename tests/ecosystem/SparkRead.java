import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.streaming.Trigger;

/** Writes what is new in topic lines since its checkpoint to the folder read. Takes BOOTSTRAP. */
final class SparkRead {
  private SparkRead() {}

  public static void main(String[] arguments) throws Exception {
    SparkSession spark =
        SparkSession.builder()
            .master("local[*]")
            .config("spark.ui.enabled", "false")
            .config("spark.driver.host", "127.0.0.1")
            .config("spark.driver.bindAddress", "127.0.0.1")
            .config("spark.log.level", "WARN")
            .getOrCreate();
    spark
        .readStream()
        .format("kafka")
        .option("kafka.bootstrap.servers", arguments[0])
        .option("subscribe", "lines")
        .option("startingOffsets", "earliest")
        .load()
        .selectExpr("string(value)")
        .writeStream()
        .format("text")
        .option("checkpointLocation", "checkpoint")
        .trigger(Trigger.AvailableNow())
        .start("read")
        .awaitTermination();
    spark.stop();
  }
}

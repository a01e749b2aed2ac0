import org.apache.spark.sql.SparkSession;

/**
 * Writes records of 1 KB through Spark's Kafka sink, with its default settings.
 *
 * <pre>
 * ROWS BOOTSTRAP TOPIC [BOOTSTRAP TOPIC]...
 * </pre>
 */
final class SparkWrite {
  private SparkWrite() {}

  public static void main(String[] arguments) {
    SparkSession spark =
        SparkSession.builder()
            .master("local[*]")
            .config("spark.ui.enabled", "false")
            .config("spark.driver.host", "127.0.0.1")
            .config("spark.driver.bindAddress", "127.0.0.1")
            .config("spark.log.level", "WARN")
            .getOrCreate();
    for (int at = 1; at < arguments.length; at += 2) {
      long began = System.nanoTime();
      spark
          .range(Long.parseLong(arguments[0]))
          .selectExpr("rpad(concat(id, ' '), 1000, sha2(string(id), 512)) AS value")
          .write()
          .format("kafka")
          .option("kafka.bootstrap.servers", arguments[at])
          .option("topic", arguments[at + 1])
          .save();
      System.out.println("seconds " + (System.nanoTime() - began) / 1e9);
    }
    spark.stop();
  }
}

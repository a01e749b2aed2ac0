import org.apache.spark.sql.SparkSession;

/**
 * Reads Iceberg tables through a REST catalog. Takes its URL, and questions as TABLE:CONDITION.
 * Each answer is a line that begins with "rows " and has a JSON array.
 */
final class SparkTables {
  private SparkTables() {}

  public static void main(String[] arguments) {
    SparkSession spark =
        SparkSession.builder()
            .master("local[*]")
            .config("spark.ui.enabled", "false")
            .config("spark.driver.host", "127.0.0.1")
            .config("spark.driver.bindAddress", "127.0.0.1")
            .config("spark.log.level", "WARN")
            .config("spark.sql.session.timeZone", "UTC")
            .config("spark.sql.catalog.lake", "org.apache.iceberg.spark.SparkCatalog")
            .config("spark.sql.catalog.lake.type", "rest")
            .config("spark.sql.catalog.lake.uri", arguments[0])
            .getOrCreate();
    for (int at = 1; at < arguments.length; at++) {
      String[] question = arguments[at].split(":", 2);
      String query = "SELECT * FROM lake.alluvion.`" + question[0] + "` WHERE " + question[1];
      System.out.println("rows " + spark.sql(query).toJSON().collectAsList());
    }
    spark.stop();
  }
}

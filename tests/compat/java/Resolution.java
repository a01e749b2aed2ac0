import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.avro.Schema;
import org.apache.avro.SchemaCompatibility;

/** Each line of a file has a reader's schema, a tab, and a writer's. Prints Avro's verdicts. */
public final class Resolution {
  private Resolution() {}

  private static Schema parse(String text) {
    return new Schema.Parser().setValidateDefaults(false).parse(text);
  }

  /** The argument names the file. */
  public static void main(String[] arguments) throws Exception {
    for (String line : Files.readAllLines(Path.of(arguments[0]))) {
      String[] pair = line.split("\t");
      System.out.println(
          SchemaCompatibility.checkReaderWriterCompatibility(parse(pair[0]), parse(pair[1]))
              .getType());
    }
  }
}

//! How query engines reach a table.

use super::{Listing, NAMESPACE};

impl Listing {
    /// The catalog's URL, for a client that reaches the admin port at this host and port.
    pub fn catalog_url(&self, address: impl std::fmt::Display) -> String {
        format!("{}://{address}/iceberg", if self.has_tls { "https" } else { "http" })
    }

    /// For each engine, the lines that read a table. Topics' names need no escapes.
    pub fn connections(&self, url: &str, name: &str) -> [(&'static str, String); 4] {
        let if_logins = |text: &'static str| if self.has_logins { text } else { "" };
        let login = if self.has_logins { "TOKEN 'TOKEN'" } else { "AUTHORIZATION_TYPE 'none'" };
        let spark = [
            "=org.apache.iceberg.spark.SparkCatalog",
            ".type=rest",
            &format!(".uri={url}"),
            if_logins(".token=TOKEN"),
        ]
        .map(|it| {
            if it.is_empty() {
                String::new()
            } else {
                format!(" \\\n  --conf spark.sql.catalog.lake{it}")
            }
        });
        let file_system = match self.store.split(':').next() {
            Some("s3") => "fs.native-s3",
            Some("gs") => "fs.native-gcs",
            Some("abfss") => "fs.native-azure",
            _ => "fs.hadoop",
        };
        let trino = format!(
            "# etc/catalog/lake.properties\nconnector.name=iceberg\niceberg.catalog.type=rest\niceberg.rest-catalog.uri={url}\n{}{file_system}.enabled=true",
            if_logins(
                "iceberg.rest-catalog.security=OAUTH2\niceberg.rest-catalog.oauth2.token=TOKEN\n"
            )
        );
        let python = format!(
            "from pyiceberg.catalog import load_catalog\nlake = load_catalog(\"lake\", uri=\"{url}\"{})\nprint(lake.load_table((\"{NAMESPACE}\", \"{name}\")).scan(limit=10).to_arrow())",
            if_logins(", token=\"TOKEN\"")
        );
        [
            (
                "DuckDB",
                format!(
                    "ATTACH '' AS lake (TYPE iceberg, ENDPOINT '{url}', {login});\nSELECT * FROM lake.{NAMESPACE}.\"{name}\" LIMIT 10;"
                ),
            ),
            (
                "Spark",
                format!(
                    "spark-sql --packages org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0{} \\\n  -e 'SELECT * FROM lake.{NAMESPACE}.`{name}` LIMIT 10'",
                    spark.concat()
                ),
            ),
            ("Trino", trino),
            ("PyIceberg", python),
        ]
    }
}

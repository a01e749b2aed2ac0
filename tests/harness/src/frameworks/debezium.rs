//! Debezium on Kafka Connect, following a table of orders in a PostgreSQL of its own.

use std::fs;

use tempfile::TempDir;

use super::Postgres;
use crate::{Application, Port, tool};

/// Connect has no default converter. JSON with a schema in each record is what Debezium's tutorial uses.
const WORKER: &str = "
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
offset.storage.file.filename=offsets
plugin.discovery=service_load
";

const CONNECTOR: &str = "
name=orders
connector.class=io.debezium.connector.postgresql.PostgresConnector
plugin.name=pgoutput
database.user=postgres
database.password=unused
database.dbname=postgres
topic.prefix=shop
";

pub struct Debezium {
    pub application: Application,
    pub database: Postgres,
    _folder: TempDir,
    _rest: Port,
}

impl Debezium {
    pub const TOPIC: &str = "shop.public.orders";

    /// It begins with a snapshot of `rows` orders, whose ids count from 1.
    pub fn start(bootstrap: &str, rows: i64) -> Self {
        let (database, folder, rest) =
            (Postgres::start(), TempDir::new().unwrap(), Port::reserve());
        database.sql(&format!(
            "CREATE TABLE orders (id int PRIMARY KEY, customer text, cents bigint, state text);
             INSERT INTO orders SELECT n, md5(n::text), 7 * n, 'new' FROM generate_series(1, {rows}) n"
        ));
        let (host, port) = database.address();
        let worker = format!("bootstrap.servers={bootstrap}\nlisteners=http://{rest}{WORKER}");
        let connector = format!("database.hostname={host}\ndatabase.port={port}{CONNECTOR}");
        fs::write(folder.path().join("worker.properties"), worker).unwrap();
        fs::write(folder.path().join("orders.properties"), connector).unwrap();
        let class_path = [&*tool("connect").join("*"), &tool("debezium").join("*")];
        let arguments = [
            "org.apache.kafka.connect.cli.ConnectStandalone",
            "worker.properties",
            "orders.properties",
        ];
        let application = Application::at_full_speed(&class_path, folder.path(), &arguments);
        Self { application, database, _folder: folder, _rest: rest }
    }
}

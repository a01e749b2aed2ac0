//! The web console. Its logins and ACLs are tested in `security/console.rs`.

pub mod browser;
mod groups;
mod records;

use alluvion_harness::{Broker, Cluster, eventually, kafka::Requests, transactor::Transactor};
use reqwest::{RequestBuilder, StatusCode};
use serde_json::{Value, json};

pub fn client() -> reqwest::Client {
    alluvion_harness::install_tls_provider();
    // With no authorities to load, it is quick to make.
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

pub fn request(broker: &Broker, path: &str) -> RequestBuilder {
    client().get(format!("http://{}{path}", broker.admin_port))
}

pub async fn status(request: RequestBuilder) -> StatusCode {
    request.send().await.unwrap().status()
}

async fn try_api(broker: &Broker, path: &str) -> (StatusCode, String) {
    let reply = request(broker, &format!("/api/{path}")).send().await.unwrap();
    (reply.status(), reply.text().await.unwrap())
}

/// Null unless it is served.
async fn api(broker: &Broker, path: &str) -> Value {
    serde_json::from_str(&try_api(broker, path).await.1).unwrap_or_default()
}

/// Each record is a line of `produce --input json`.
async fn write(broker: &Broker, topic: &str, records: impl IntoIterator<Item = Value>) {
    let lines = String::from_iter(records.into_iter().map(|record| format!("{record}\n")));
    let output = broker.try_cli(&["produce", topic, "--input", "json"], lines.as_bytes()).await;
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
async fn any_broker_shows_the_whole_cluster() {
    let settings = ["reconciler.interval.ms=1h", "offsets.topic.num.partitions=3"];
    let mut cluster = Cluster::started(3, &settings).await;
    let broker = &cluster.brokers[0];
    broker.cli("topic create t --partitions 3 --replication-factor 1").await;
    cluster.healthy().await;
    for partition in ["0", "1", "2"] {
        broker.try_cli(&["produce", "t", "-p", partition], "record\n".repeat(30).as_bytes()).await;
    }
    broker.cli("group reset-offsets readers --topic t --to 20 --yes").await;

    let stored = broker.cli_json("storage status").await;
    let l0: u64 = (0..3).map(|index| stored[index]["l0_bytes"].as_u64().unwrap()).sum();
    for broker in &cluster.brokers {
        let topic = &api(broker, "topics").await["rows"][0];
        assert_eq!(topic["offsets"], 90);
        assert_eq!(topic["tiers"], json!({ "l1": 0, "l0": l0, "inline": 0 }));
        eventually("the group is shown", async || {
            api(broker, "groups").await["groups"]["rows"][0]["lag"] == 30
        })
        .await;
        let group = api(broker, "group?name=readers").await;
        assert_eq!(group["positions"]["rows"][2]["at"]["lag"], 10);
        let page = api(broker, "records?name=t&partition=1&offset=2").await;
        assert_eq!((&page["records"][0]["offset"], &page["cursor"]), (&json!(2), &json!("1.2-27")));
    }
    eventually("the overview counts all brokers", async || {
        let overview = api(broker, "overview").await;
        overview["health"] == "healthy"
            && overview["cost"]["stored_bytes"] == l0
            && overview["cost"]["put_dollars"].as_f64() > Some(0.0)
    })
    .await;

    cluster.brokers[2].kill();
    let broker = &cluster.brokers[0];
    eventually("the loss is shown, and no figure that would be too low", async || {
        let (groups, topics) = (api(broker, "groups").await, api(broker, "topics").await);
        let (topic, overview) = (&topics["rows"][0], api(broker, "overview").await);
        let figures = [
            groups["groups"]["rows"][0].get("lag"),
            topic.get("offsets"),
            topic.get("tiers"),
            overview.get("cost"),
        ];
        topic["unavailable"] == 1
            && overview["attention"][0]["cause"] == "broker 2 is down"
            && overview["attention"][0]["command"] == "alluvion cluster decommission 2"
            && figures == [Some(&Value::Null); 4]
    })
    .await;
    let page = api(broker, "records?name=t").await;
    assert_eq!(
        (&page["failure_count"], page["records"].as_array().unwrap().len()),
        (&json!(1), 25)
    );
}

#[tokio::test]
async fn an_idle_cluster_is_not_called_healthy_without_its_store() {
    let broker = Broker::started(&[]).await;
    let bucket = broker.data_dir().join("bucket");
    std::fs::rename(&bucket, bucket.with_extension("away")).unwrap();
    eventually("the store is named", async || {
        let overview = api(&broker, "overview").await;
        assert_ne!(overview["health"], "healthy");
        overview["attention"][0]["command"] == "alluvion doctor"
    })
    .await;
}

#[tokio::test]
async fn records_are_committed_ones_and_cut_to_size() {
    let broker = Broker::started(&["offsets.topic.num.partitions=1", "l0.window.ms=5"]).await;
    let (mut connection, mut writer) = (broker.connect().await, Transactor::new("id", "t", false));
    connection.create("t", 1).await.unwrap();
    writer.coordinator(&mut connection).await.unwrap();
    eventually("it has an id", async || writer.init(&mut connection).await.is_ok()).await;
    writer.write(&mut connection, 0, "aborted").await.unwrap();
    writer.end(&mut connection, false).await.unwrap();
    let long = format!("x{}", "é".repeat(5000));
    let line = json!({ "key": { "base64": "/wA=" }, "value": long, "timestamp": 7 }).to_string();
    broker.try_cli(&["produce", "t", "-i", "json", "-z", "gzip"], line.as_bytes()).await;

    let records = async |place| {
        api(&broker, &format!("records?name=t&partition=0{place}")).await["records"].take()
    };
    eventually("the abort is through", async || records("").await[0].is_object()).await;
    for place in ["", "&offset=-9223372036854775808", "&time=-1"] {
        let records = records(place).await;
        assert_eq!((records[0]["key"]["text"].as_str(), records.get(1)), (Some("ff 00"), None));
        let value = json!({
            "text": long[..4095], "is_hex": false, "is_cut": true, "bytes": 10_001,
            "decoded_by": null, "undecoded": null,
        });
        assert_eq!(records[0]["value"], value);
    }
    assert_eq!(records("&offset=9223372036854775807").await, json!([]));
    for (path, code) in [
        ("records?name=t&partition=-1", 404),
        ("records?name=t&partition=first", 400),
        ("records?name=__consumer_offsets&partition=0", 404),
        ("topic?name=%ff", 404),
        ("group?name=absent", 404),
        ("records?name=t&at=0.5-1", 400),
        (
            "records?name=t&before=9.0-9223372036854775807_0.9223372036854775807-9223372036854775807",
            200,
        ),
        ("records?name=t&after=0.0-9223372036854775807", 200),
        ("search?name=t&before=1_2", 400),
        ("topics?from=-1", 400),
        ("topics?from=4294967295", 200),
        ("schema?name=absent", 404),
        ("table?name=t", 404),
        ("mirror?name=absent", 404),
    ] {
        assert_eq!(try_api(&broker, path).await.0, code, "{path}");
    }
}

#[tokio::test]
async fn it_only_reads_and_only_for_its_own_pages() {
    let mut broker = Broker::started(&["console.hosts=console.example"]).await;
    for (header, value, code) in [
        ("host", "rebound.example:9644", 421),
        ("host", "localhost.rebound.example", 421),
        ("host", "Console.Example:80", 200),
        ("host", "[::1]:9644", 200),
        ("sec-fetch-site", "same-site", 403),
        ("origin", "http://other.example", 200),
    ] {
        let reply = request(&broker, "/api/topics").header(header, value).send().await.unwrap();
        assert_eq!(reply.status(), code, "{header}: {value}");
        assert_eq!(reply.headers()["cross-origin-resource-policy"], "same-origin");
        assert!(!reply.headers().contains_key("access-control-allow-origin"));
    }
    assert_eq!(status(request(&broker, "/metrics").header("host", "scraped.example")).await, 200);
    assert_eq!(
        status(client().post(format!("http://{}/api/topics", broker.admin_port))).await,
        405
    );

    broker.stop().await;
    broker.settings.push("console.enable=false".to_owned());
    broker.start().await;
    assert_eq!([broker.http("/").await.0, broker.http("/api/topics").await.0], [404, 404]);
}

#[tokio::test]
async fn a_record_of_countless_headers_hides_no_other() {
    let broker = Broker::started(&["l0.window.ms=5"]).await;
    let crowded = json!({ "value": "crowded", "headers": vec![json!({ "key": "" }); 10_001] });
    let lines = format!("{crowded}\n{}\n", json!({ "value": "after" }));
    broker.try_cli(&["produce", "t", "--input", "json"], lines.as_bytes()).await;
    let page = api(&broker, "records?name=t&partition=0").await;
    assert_eq!([0, 1].map(|at| &page["records"][at]["value"]["text"]), ["crowded", "after"]);
}

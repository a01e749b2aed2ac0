//! The web console. Its logins and ACLs are tested in `security/console.rs`.

pub mod browser;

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
        let topic = &api(broker, "topics").await[0];
        assert_eq!(topic["offsets"], 90);
        assert_eq!(topic["tiers"], json!({ "l1": 0, "l0": l0, "inline": 0 }));
        eventually("the group is shown", async || {
            api(broker, "groups").await["groups"][0]["lag"] == 30
        })
        .await;
        assert_eq!(api(broker, "group?name=readers").await["group"]["topics"]["t"][2]["lag"], 10);
        let page = api(broker, "records?name=t&partition=1&offset=2").await;
        assert_eq!([&page["records"][0]["offset"], &page["next"]], [2, 27]);
    }
    eventually("the overview counts all brokers", async || {
        let overview = api(broker, "overview").await;
        overview["cost"]["stored_bytes"] == l0
            && overview["cost"]["put_dollars"].as_f64() > Some(0.0)
    })
    .await;

    cluster.brokers[2].kill();
    let broker = &cluster.brokers[0];
    eventually("the loss is shown, and no lag that would be too low", async || {
        let groups = api(broker, "groups").await;
        api(broker, "topics").await[0]["leaderless"] == 1
            && api(broker, "overview").await["cluster"]["problems"][0] == "broker 2 is down"
            && groups["groups"][0].get("lag") == Some(&Value::Null)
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
        let value =
            json!({ "text": long[..4095], "is_hex": false, "is_cut": true, "bytes": 10_001 });
        assert_eq!(records[0]["value"], value);
    }
    assert_eq!(records("&offset=9223372036854775807").await, json!([]));
    for (path, code) in [
        ("records?name=t&partition=-1", 404),
        ("records?name=t&partition=first", 400),
        ("records?name=__consumer_offsets&partition=0", 404),
        ("topic?name=%ff", 404),
        ("group?name=absent", 404),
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

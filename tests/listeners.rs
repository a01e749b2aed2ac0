//! Several listeners on a broker, each with an address of its own.

use std::collections::BTreeMap;

use alluvion_client::Connection;
use alluvion_harness::{
    Cluster, Port, eventually,
    kafka::{self, Requests},
};
use alluvion_runtime::Tcp;
use kafka_protocol::{
    ResponseError,
    messages::{DescribeClusterRequest, FindCoordinatorRequest, MetadataRequest},
};
use rdkafka::{
    ClientConfig,
    producer::{FutureProducer, FutureRecord},
};

type Addresses = BTreeMap<i32, (String, i32)>;

async fn told_by(connection: &mut Connection) -> Addresses {
    let metadata = connection.call(12, &MetadataRequest::default()).await.unwrap().brokers;
    let told: Addresses =
        metadata.iter().map(|it| (it.node_id.0, (it.host.to_string(), it.port))).collect();
    let cluster = connection.call(2, &DescribeClusterRequest::default()).await.unwrap().brokers;
    let described = cluster.iter().map(|it| (it.broker_id.0, (it.host.to_string(), it.port)));
    assert_eq!(told, described.collect());
    told
}

#[tokio::test]
async fn a_client_hears_the_same_node_ids_with_the_addresses_of_its_own_listener() {
    let mut cluster = Cluster::new(
        2,
        &[
            "offsets.topic.num.partitions=1",
            "listener.security.protocol.map=SIX:PLAINTEXT, lone:plaintext",
        ],
    );
    let (ports, lone) = ([Port::reserve(), Port::reserve()], Port::reserve());
    for (broker, port) in cluster.brokers.iter_mut().zip(&ports) {
        broker.listen += &format!(",six://[::1]:{}", port.number);
    }
    cluster.brokers[0].listen += &format!(",LONE://{lone}");
    cluster.brokers[0].settings.push("advertise=LONE://outside.test:7".into());
    cluster.start().await;
    let open = async |address: &str| Connection::open(&Tcp, &address.parse().unwrap()).await;
    let bootstrap = format!("[::1]:{}", ports[0].number);
    let (mut first, mut six) =
        (cluster.brokers[0].connect().await, open(&bootstrap).await.unwrap());

    let on = |host: &str, ports: [&Port; 2]| -> Addresses {
        (0..).zip(ports.map(|port| (host.to_owned(), port.number.into()))).collect()
    };
    let sixes = on("::1", ports.each_ref());
    let firsts = on("127.0.0.1", [&cluster.brokers[0].port, &cluster.brokers[1].port]);
    assert_eq!((told_by(&mut first).await, told_by(&mut six).await), (firsts, sixes.clone()));

    first.create("t", 2).await.unwrap();
    let find = FindCoordinatorRequest::default().with_key("group".into());
    eventually("there is a coordinator", async || {
        let found = six.call(3, &find).await.unwrap();
        sixes.get(&found.node_id.0) == Some(&(found.host.to_string(), found.port))
    })
    .await;
    let both = kafka::produce_request("t", [(0, kafka::batch("a")), (1, kafka::batch("b"))]);
    let hints = six.call(kafka::PRODUCE, &both).await.unwrap().node_endpoints;
    let hints: Vec<_> = hints.iter().map(|it| (it.host.to_string(), it.port)).collect();
    assert_eq!(hints, [sixes[&1].clone()]);

    let producer: FutureProducer =
        ClientConfig::new().set("bootstrap.servers", &bootstrap).create().unwrap();
    for partition in 0..2 {
        let record = FutureRecord::<str, _>::to("t").partition(partition).payload("over IPv6");
        producer.send(record, None).await.unwrap();
    }

    // As in Kafka, a broker without the listener is left out, and so is its lead.
    let mut lone = open(&lone.to_string()).await.unwrap();
    assert_eq!(told_by(&mut lone).await, [(0, ("outside.test".into(), 7))].into());
    let topics = lone.call(12, &MetadataRequest::default().with_topics(None)).await.unwrap().topics;
    let mut leaders: Vec<_> = topics
        .last()
        .unwrap()
        .partitions
        .iter()
        .map(|it| (it.leader_id.0, it.error_code))
        .collect();
    leaders.sort();
    assert_eq!(leaders, [(-1, ResponseError::ListenerNotFound.code()), (0, 0)]);
}

//! 1,000 records of 1 KiB a second from a stock librdkafka producer, with a reader at the tail.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use alluvion_harness::{
    Minio, PATIENCE,
    load::{assigned_consumer, client_config},
};
use object_store::ObjectStoreExt;
use parking_lot::Mutex;
use rdkafka::{
    ClientContext, Message,
    consumer::DefaultConsumerContext,
    producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer},
};
use tokio::task::spawn_blocking;

use crate::{
    measure::{noise, percentile_ms, show, show_at_most},
    model::Model,
};

const PARTITIONS: i32 = 64;
/// Long enough for two rounds of the reconciler.
const RECORDS: u32 = 65_000;
const GAP: Duration = Duration::from_millis(1);

#[derive(Clone, Default)]
struct Acks(Arc<Mutex<Vec<Duration>>>);

impl ClientContext for Acks {}

impl ProducerContext for Acks {
    type DeliveryOpaque = Box<Instant>;

    fn delivery(&self, result: &DeliveryResult<'_>, sent: Box<Instant>) {
        assert!(result.is_ok(), "{result:?}");
        self.0.lock().push(sent.elapsed());
    }
}

fn produce(bootstrap: &str, origin: Instant) -> Vec<Duration> {
    let (acks, mut value) = (Acks::default(), noise(1024));
    let producer: ThreadedProducer<_> =
        client_config(bootstrap, &[]).create_with_context(acks.clone()).unwrap();
    producer.client().fetch_metadata(Some("t"), PATIENCE).unwrap();
    let began = Instant::now();
    for number in 0..RECORDS {
        std::thread::sleep((began + GAP * number).saturating_duration_since(Instant::now()));
        let sent = Instant::now();
        value[..16].copy_from_slice(&(sent - origin).as_nanos().to_be_bytes());
        producer
            .send(BaseRecord::<(), _, _>::with_opaque_to("t", Box::new(sent)).payload(&value))
            .unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    acks.0.lock().clone()
}

fn tail(bootstrap: &str, origin: Instant) -> Vec<Duration> {
    let consumer = assigned_consumer(bootstrap, "t", PARTITIONS, DefaultConsumerContext);
    let ages = (0..RECORDS).map(|_| {
        let message = consumer.poll(PATIENCE).unwrap().unwrap();
        let sent = u128::from_be_bytes(*message.payload().unwrap().first_chunk().unwrap());
        origin.elapsed() - Duration::from_nanos(sent as u64)
    });
    ages.collect()
}

pub async fn run() {
    let model = Model::start().await;
    let (store, mut raw) = (Minio::client(&model.proxy.port), Vec::new());
    for number in 0..100 {
        let (body, began) = (noise(256 << 10), Instant::now());
        store.put(&format!("raw/{number}").into(), body.into()).await.unwrap();
        raw.push(began.elapsed());
    }
    show("raw store: PUT of 256 KiB, p50", percentile_ms(&mut raw, 50), "ms");
    show("raw store: PUT of 256 KiB, p99", percentile_ms(&mut raw, 99), "ms");

    let (broker, origin) = (model.broker(&[], PARTITIONS).await, Instant::now());
    let (to_read, to_write) = (broker.address(), broker.address());
    let reader = spawn_blocking(move || tail(&to_read, origin));
    tokio::time::sleep(Duration::from_secs(3)).await;
    let (before, began) = (model.proxy.counts(), Instant::now());
    let mut acks = spawn_blocking(move || produce(&to_write, origin)).await.unwrap();
    let mut ends = reader.await.unwrap();
    let (after, seconds) = (model.proxy.counts(), began.elapsed().as_secs_f64());
    show_at_most("ack, p50", percentile_ms(&mut acks, 50), "ms", 220.0);
    show_at_most("ack, p99", percentile_ms(&mut acks, 99), "ms", 450.0);
    show("end to end, p50", percentile_ms(&mut ends, 50), "ms");
    show("end to end, p99", percentile_ms(&mut ends, 99), "ms");
    show_at_most("PUTs of all kinds", (after.0 - before.0) as f64 / seconds, "/s", 6.0);
    show_at_most("GETs, with a tailing reader", (after.1 - before.1) as f64, "", 0.0);
}

//! Five times the memory limit in records of 1 KiB, as fast as a stock librdkafka producer sends
//! them; then all of it back from L1, through a restarted broker.

use std::time::{Duration, Instant};

use alluvion_harness::{
    Broker, Minio, PATIENCE,
    load::{assigned_consumer, client_config},
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, path::Path};
use rdkafka::{
    consumer::DefaultConsumerContext,
    producer::{BaseProducer, BaseRecord, Producer},
};
use tokio::task::spawn_blocking;

use crate::{
    measure::{GIB, MIB, cpu_seconds, noise, peak_mib, show, show_at_most},
    model::Model,
};

const PARTITIONS: i32 = 64;
const MEMORY_LIMIT_MIB: f64 = 1024.0;
const RECORD_BYTES: usize = 1024;
const RECORDS: usize = 5 << 20;
const BYTES: f64 = (RECORDS * RECORD_BYTES) as f64;
const RAW_OBJECT_BYTES: usize = 4 << 20;
const RAW_OBJECTS: usize = 400;
const RAW_REQUESTS_AT_ONCE: usize = 48;

/// The store's own PUT and GET rates in MiB/s.
async fn raw_rates(model: &Model) -> (f64, f64) {
    let (store, body) = (Minio::client(&model.proxy.port), Bytes::from(noise(RAW_OBJECT_BYTES)));
    let rate = async |put: bool| {
        let began = Instant::now();
        let requests = stream::iter(0..RAW_OBJECTS).map(|number| {
            let (store, body, key) =
                (store.clone(), body.clone(), Path::from(format!("raw/{number}")));
            tokio::spawn(async move {
                match put {
                    true => store.put(&key, body.into()).await.map(drop),
                    false => {
                        store.get(&key).await?.into_stream().try_for_each(async |_| Ok(())).await
                    }
                }
            })
        });
        requests
            .buffer_unordered(RAW_REQUESTS_AT_ONCE)
            .for_each(async |done| done.unwrap().unwrap())
            .await;
        (RAW_OBJECTS * RAW_OBJECT_BYTES) as f64 / MIB / began.elapsed().as_secs_f64()
    };
    (rate(true).await, rate(false).await)
}

fn produce(bootstrap: &str) {
    let producer: BaseProducer = client_config(bootstrap, &[]).create().unwrap();
    let values = noise(RECORD_BYTES << 10);
    for value in values.chunks(RECORD_BYTES).cycle().take(RECORDS) {
        while producer.send(BaseRecord::<(), _>::to("t").payload(value)).is_err() {
            producer.poll(Duration::from_millis(5));
        }
        producer.poll(Duration::ZERO);
    }
    producer.flush(PATIENCE).unwrap();
}

fn consume(bootstrap: &str) {
    let consumer = assigned_consumer(bootstrap, "t", PARTITIONS, DefaultConsumerContext);
    (0..RECORDS).for_each(|_| drop(consumer.poll(PATIENCE).unwrap().unwrap()));
}

/// The seconds, PUTs, GETs and broker CPU seconds since it was made.
fn meter<'a>(model: &'a Model, broker: &Broker) -> impl Fn() -> (f64, f64, f64, f64) + use<'a> {
    let (began, counts, pid) = (Instant::now(), model.proxy.counts(), broker.pid());
    let cpu = cpu_seconds(pid);
    move || {
        let (puts, gets) = model.proxy.counts();
        (
            began.elapsed().as_secs_f64(),
            (puts - counts.0) as f64,
            (gets - counts.1) as f64,
            cpu_seconds(pid) - cpu,
        )
    }
}

pub async fn run() {
    let model = Model::start().await;
    let (raw_put, raw_get) = raw_rates(&model).await;
    show("raw store: PUT rate, 48 of 4 MiB at once", raw_put, "MiB/s");
    show("raw store: GET rate, 48 of 4 MiB at once", raw_get, "MiB/s");
    let show_rate = |what, seconds: f64, raw: f64| {
        let rate = BYTES / MIB / seconds;
        show(what, rate, &format!("MiB/s   {:.2} of raw", rate / raw));
    };
    let gib = BYTES / GIB;

    let mut broker =
        model.broker(&[&format!("memory.limit.bytes={MEMORY_LIMIT_MIB}MiB")], PARTITIONS).await;
    let (ingest, bootstrap) = (meter(&model, &broker), broker.address());
    spawn_blocking(move || produce(&bootstrap)).await.unwrap();
    show_rate("ingest, until the last ack", ingest().0, raw_put);
    while broker.metric("alluvion_unreconciled_bytes", &[]).await > 0.0 {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    let (seconds, puts, gets, cpu) = ingest();
    show_rate("ingest, until all is in L1", seconds, raw_put);
    show_at_most("ingest: PUTs, L0 and L1 together", puts / gib, "/GiB", 350.0);
    show("ingest: GETs", gets / gib, "/GiB");
    show("ingest: broker CPU", cpu / gib, "s/GiB");
    show_at_most("ingest: peak memory", peak_mib(broker.pid()), "MiB", MEMORY_LIMIT_MIB);

    broker.stop().await;
    broker.start().await;
    let (replay, bootstrap) = (meter(&model, &broker), broker.address());
    spawn_blocking(move || consume(&bootstrap)).await.unwrap();
    let (seconds, _, gets, cpu) = replay();
    show_rate("cold replay", seconds, raw_get);
    show("cold replay: GETs", gets / gib, "/GiB");
    show("cold replay: broker CPU", cpu / gib, "s/GiB");
    show_at_most("cold replay: peak memory", peak_mib(broker.pid()), "MiB", MEMORY_LIMIT_MIB);
}

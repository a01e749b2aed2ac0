//! A search must equal a full scan, whatever has become of the topic and the cluster.

mod oracle;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use alluvion_client::Connection;
use alluvion_harness::{
    kafka::{self, Requests},
    transactor::Transactor,
};
use alluvion_protocol::{
    admin::{Part, Request, Verified},
    compression::Codec,
    search::{Explanation, Found, Listing, Query},
};
use anyhow::ensure;
use kafka_protocol::messages::{
    AlterConfigsRequest, DeleteRecordsRequest, DeleteTopicsRequest,
    alter_configs_request::{AlterConfigsResource, AlterableConfig},
    delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic},
};
use tokio::time::timeout;

use super::{
    restores::lose_all_and_restore,
    store::{Fate, Verb},
    world::{self, World, pass, with_broker},
};
use oracle::{PARTITIONS, ask, compare, full_scan, pick, random_record};

const SETTINGS: &[&str] = &[
    "metastore.partitions=2",
    "offsets.topic.num.partitions=1",
    "reconciler.interval.ms=1s",
    "metastore.checkpoint.interval.ms=2s",
    "log.retention.check.interval.ms=5s",
    "search.purge.delay.ms=8s",
    "gc.grace.ms=0",
    "gc.sweep.interval.ms=30s",
    "log.cleaner.dedupe.buffer.size=1024",
];
const SORTS: &[&str] = &["value.service,header.trace", "key,value.at.zone", "value.service", ""];

type Configs = Vec<(&'static str, &'static str)>;

fn random_configs(world: &World, policy: &'static str) -> Configs {
    vec![
        ("search.enable", "true"),
        ("search.sort.by", pick(world, SORTS)),
        ("search.columns", pick(world, &["", "header.trace,value.at.zone"])),
        ("search.bucket.ms", pick(world, &["20000", "3600000"])),
        ("search.fragment.rows", "10"),
        ("cleanup.policy", policy),
        ("retention.ms", pick(world, &["-1", "100000"])),
        ("delete.retention.ms", "10000"),
        ("max.compaction.lag.ms", "30000"),
    ]
}

async fn alter(world: &Arc<World>, configs: &Configs) {
    let config = |(key, value): &(&str, &str)| {
        AlterableConfig::default()
            .with_name(kafka::name(key).0)
            .with_value(Some(kafka::name(value).0))
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name("t".into())
        .with_configs(configs.iter().map(config).collect());
    let request = AlterConfigsRequest::default().with_resources(vec![resource]);
    let altered = async || world.client().call(2, &request).await;
    let is_altered = async || altered().await.is_ok_and(|it| it.responses[0].error_code == 0);
    world.until("the topic is altered", is_altered).await;
}

async fn delete_before(leader: &mut Connection, partition: i32, offset: i64) -> anyhow::Result<()> {
    let before =
        DeleteRecordsPartition::default().with_partition_index(partition).with_offset(offset);
    let topic = DeleteRecordsTopic::default().with_name(kafka::name("t"));
    let topics = vec![topic.with_partitions(vec![before])];
    leader.call(2, &DeleteRecordsRequest::default().with_topics(topics)).await.map(drop)
}

/// Whether it succeeds does not matter: the full scan says what is there.
async fn act(world: &Arc<World>, transactor: &mut Transactor) -> anyhow::Result<()> {
    let partition = world.between(0..PARTITIONS as u64) as i32;
    let mut leader = world.leader("t", partition).await?;
    match world.between(0..12) {
        0 => {
            let end = leader.offset_at("t", partition, -1).await?.offset;
            let offset = world.between(0..end.max(0) as u64 / 2 + 1) as i64;
            delete_before(&mut leader, partition, offset).await?;
        }
        1..4 => {
            let mut client = world.client();
            client.topic("t", false).await?;
            let mut coordinator = client.to(transactor.coordinator(&mut leader).await?).await?;
            // This aborts a transaction that was left open.
            transactor.init(&mut coordinator).await?;
            transactor.add(&mut coordinator, partition).await?;
            for _ in 0..world.between(1..4) {
                let batch = transactor.batch(partition, &random_record(world));
                transactor.send(&mut leader, partition, batch).await?;
            }
            ensure!(world.chance(0.7), "it stays open");
            transactor.end(&mut coordinator, world.chance(0.5)).await?;
        }
        _ => {
            let records = Vec::from_iter((0..world.between(1..25)).map(|_| random_record(world)));
            let batch = kafka::batch_of(&records, pick(world, &Codec::ALL), None);
            leader.produce("t", partition, batch).await?;
        }
    }
    Ok(())
}

async fn settled(world: &Arc<World>) -> Listing {
    let mut listing = Listing::default();
    let is_settled = async || {
        listing = ask(world, Request::SearchFiles("t".into())).await.unwrap_or_default();
        let objects = world.store.peek("search");
        let is_listed = |key| listing.files.iter().any(|file| file.location.ends_with(key));
        listing.is_settled
            && objects.len() == listing.files.len()
            && objects.iter().all(|(key, _)| is_listed(key))
    };
    world.until("the bucket has just the settled fragments", is_settled).await;
    listing
}

fn upset_store(world: &Arc<World>) {
    let weak = Arc::downgrade(world);
    world.store.set_rule(move |verb, key| match weak.upgrade().unwrap().between(0..40) {
        _ if !key.starts_with("search") => Fate::QUICK,
        0 => Fate::FAILS,
        1 => Fate::LOSES_REPLY,
        2 if verb == Verb::Put => Fate { lands: Some(12_000), ..Fate::FAILS },
        3 => Fate::after(1500),
        _ => Fate::QUICK,
    });
}

/// Returns what the searches have used, and the deepest level that was reached.
async fn search_at_random(world: &Arc<World>, seed: u64) -> (Vec<Explanation>, u8) {
    let size = if seed % 3 == 2 { 3 } else { 1 };
    world.start_cluster(size, SETTINGS).await;
    let policy = ["delete", "compact,delete"][seed as usize % 2];
    let (mut configs, mut used, mut deepest) = (random_configs(world, policy), Vec::new(), 0);
    // The first records are history by the time that the topic is searchable.
    world.connect(0).await.create_with("t", PARTITIONS, &configs[1..]).await.unwrap();
    let mut transactor = Transactor::new("one", "t", false);
    upset_store(world);
    for step in 0..70 {
        let node = world.between(0..size as u64) as usize;
        match (step, world.between(0..12)) {
            (10, _) => alter(world, &configs).await,
            (45, _) if seed.is_multiple_of(4) => lose_all_and_restore(world, size).await,
            (45, _) if seed % 4 == 1 => {
                configs = random_configs(world, policy);
                alter(world, &configs).await;
            }
            (_, 0) => world.crash(node),
            (_, 1..3) => {
                let steps = world.between(0..30) as u32;
                world.machine(node).inspect(|machine| machine.crash_after_steps(steps));
            }
            (_, 3) if size > 1 => {
                let machine = world.machine(node);
                machine.iter().for_each(|machine| machine.pause());
                pass(6000).await;
                machine.iter().for_each(|machine| machine.resume());
            }
            _ => {}
        }
        let _ = timeout(Duration::from_secs(10), act(world, &mut transactor)).await;
        pass(world.between(0..2000)).await;
        (0..size).for_each(|node| world.start(node));
        if step > 10 && step % 3 == 0 {
            (0..size).filter_map(|node| world.machine(node)).for_each(|machine| machine.resume());
            (0..size).for_each(|node| world.start(node));
            used.extend(compare(world, 4).await);
            let listing: Option<Listing> = ask(world, Request::SearchFiles("t".into())).await.ok();
            deepest =
                listing.iter().flat_map(|it| &it.files).fold(deepest, |at, it| at.max(it.level));
        }
    }
    world.store.set_rule(|_, _| Fate::QUICK);
    configs.retain(|(key, _)| *key != "retention.ms");
    alter(world, &configs).await;
    world
        .until("the fragments have a row for each record, and no other", async || {
            let rows: u64 = settled(world).await.files.iter().map(|file| file.rows).sum();
            rows == full_scan(world).await.len() as u64
        })
        .await;
    used.extend(compare(world, 8).await);
    for part in [Part::Fragments { from: Default::default() }, Part::Bucket] {
        let verified: Verified =
            ask(world, Request::Verify { part, accepts_loss: false }).await.unwrap();
        assert!(verified.findings.iter().all(|it| it.text.contains("next sweep")), "{verified:?}");
    }
    if world.chance(0.5) {
        alter(world, &configs.split_off(1)).await;
    } else {
        let delete = DeleteTopicsRequest::default().with_topic_names(vec![kafka::name("t")]);
        world.client().call(5, &delete).await.unwrap();
    }
    world.until("no fragment is left", async || world.store.peek("search").is_empty()).await;
    for broker in (0..size).filter_map(|node| world.broker(node)) {
        assert_eq!(broker.budget.replies.used_bytes(), 0);
    }
    (used, deepest)
}

#[test]
fn a_search_equals_a_full_scan_through_compaction_and_crashes() {
    let asked = std::env::var("SEARCH_SEEDS").ok();
    let asked = asked.as_ref().and_then(|seeds| seeds.split_once(".."));
    let seeds = asked.map_or(0..3, |(first, end)| first.parse().unwrap()..end.parse().unwrap());
    let (mut used, mut levels) = (Vec::new(), BTreeSet::new());
    for seed in seeds {
        println!("seed {seed}");
        let report = world::run(seed, async |world| {
            let (explanations, deepest) = search_at_random(&world, seed).await;
            used.extend(explanations);
            levels.insert(deepest);
        });
        assert_eq!(report.violations, [""; 0], "seed {seed}");
    }
    // Or the seeds would prove little.
    assert!(levels.last() >= Some(&2), "{levels:?}");
    assert!(used.iter().any(|it| it.opened.count > 0 && it.tail.count > 0));
    assert!(used.iter().any(|it| it.pruned_by_time.count > 0));
    assert!(used.iter().any(|it| it.pruned_by_key_range.count > 0));
    assert!(used.iter().any(|it| it.pruned_by_automata.count > 0));
}

#[test]
fn the_listed_files_have_a_row_for_each_record_and_no_other() {
    let settings = [SETTINGS, &["search.purge.delay.ms=1d", "reconciler.interval.ms=4s"]].concat();
    with_broker(&settings, async |world, mut broker| {
        let list = async || ask::<Listing>(world, Request::SearchFiles("t".into())).await;
        let rows = async || list().await.unwrap().files.iter().map(|it| it.rows).sum::<u64>();
        let mut configs = vec![("search.enable", "true"), ("min.cleanable.dirty.ratio", "0")];
        broker.create_with("t", 1, &configs[1..]).await.unwrap();
        let records = ["a", "b", "c", "d", "d", "d"].map(kafka::keyed);
        broker.produce("t", 0, kafka::batch_of(&records, Codec::None, None)).await.unwrap();
        pass(40_000).await;
        alter(world, &configs).await;
        assert_eq!(rows().await, 6);

        delete_before(&mut broker, 0, 1).await.unwrap();
        assert_eq!(rows().await, 5);

        configs.push(("search.sort.by", "key"));
        let before = list().await.unwrap().files.remove(0).location;
        alter(world, &configs).await;
        assert_ne!(list().await.unwrap().files[0].location, before);

        configs.push(("cleanup.policy", "compact,delete"));
        alter(world, &configs).await;
        pass(20_000).await;
        assert_eq!(rows().await, 3);

        world
            .store
            .set_rule(|_, key| if key.starts_with("search") { Fate::FAILS } else { Fate::QUICK });
        delete_before(&mut broker, 0, 2).await.unwrap();
        let error = list().await.unwrap_err().to_string();
        assert!(error.contains("1 files may hold removed records"), "{error}");
        world.store.set_rule(|_, _| Fate::QUICK);
        assert_eq!(rows().await, 2);
    });
}

#[test]
fn a_merge_streams_each_input_with_one_get_and_a_search_keeps_its_deadline() {
    with_broker(&[SETTINGS, &["memory.limit.bytes=128MiB"]].concat(), async |world, mut broker| {
        let configs = [("search.enable", "true"), ("search.sort.by", "key")];
        broker.create_with("t", 1, &configs).await.unwrap();
        for round in 0..3 {
            let keyed = |number| kafka::keyed(&format!("{:01000}", number * 3 + round));
            let records = Vec::from_iter((0..300).map(keyed));
            broker.produce("t", 0, kafka::batch_of(&records, Codec::Lz4, None)).await.unwrap();
            pass(3000).await;
        }
        assert_eq!(world.store.peek("search").len(), 3);
        assert_eq!(settled(world).await.files[0].rows, 900);
        // The other is for the footer.
        assert_eq!(world.store.count(Verb::Get, "search"), 2 * 3);

        let query = Query { topic: "t".into(), counts: true, ..Query::default() };
        let found: Found = ask(world, Request::Search(query.clone())).await.unwrap();
        assert!(found.count == 900 && found.explanation.gets.count > 9, "{found:?}");
        world.store.set_rule(|_, _| Fate::HANGS);
        let (began, query) = (world.elapsed(), Query { timeout_ms: Some(2000), ..query });
        let error = ask::<Found>(world, Request::Search(query)).await.unwrap_err();
        assert!(error.to_string().contains("did not end within 2s"), "{error}");
        assert_eq!((world.elapsed() - began).as_secs(), 2);
        assert_eq!(world.broker(0).unwrap().budget.replies.used_bytes(), 0);
    });
}

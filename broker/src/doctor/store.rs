//! Tries on the store all that a broker does there, with objects of its own under `doctor/`.

use std::{path::Path, time::Duration};

use alluvion_admin::objection_to_expiry;
use alluvion_config::Settings;
use alluvion_runtime::Runtime;
use alluvion_storage::{Bucket, Created, Location, marker::Marker};
use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use futures::future::try_join_all;
use tokio::time::Instant;

use super::{Finding, Report, check_folder, ok, warning};

const FOLDER: &str = "doctor";
const OBJECT_BYTES: usize = 256 << 10;
const TIMINGS: usize = 5;
/// The least that S3 takes for a part that is not the last.
const PART_BYTES: usize = 5 << 20;
const RACES: usize = 3;
const RACERS: u8 = 8;
const SLOW_PUT: Duration = Duration::from_millis(500);

pub(super) async fn examine(settings: &Settings, runtime: &Runtime, report: &mut Report<'_>) {
    let store = settings.store_location();
    // Opening it would make the folder, perhaps for another user than the broker's.
    if !store.contains("://") && !Path::new(&store).exists() {
        report.add("store", check_folder(Path::new(&store)));
        return;
    }
    let location = match crate::local::open_store(settings).await {
        Ok(location) => location,
        Err(error) => {
            report.add("store", Err(error));
            return;
        }
    };
    let bucket = Bucket::new(location.store.clone(), runtime.clone());
    if !report.add("store", owner(&bucket, &store).await) {
        return;
    }
    let (run, body) = (runtime.random(), pattern(OBJECT_BYTES));
    let key = |name: &dyn std::fmt::Display| format!("{FOLDER}/{run:016x}-{name}");
    let numbered = |kind, count| Vec::from_iter((0..count).map(|it| key(&format!("{kind}{it}"))));
    let (first, large) = (key(&"first"), key(&"large"));
    let (raced, timed) = (numbered("raced", RACES), numbered("timed", TIMINGS));
    if report.add("put, get and list", permissions(&bucket, &first, &body).await) {
        report.add("ranged reads", ranged_reads(&bucket, &first, &body).await);
        report.add("conditional writes", conditional_writes(&bucket, &first, &raced).await);
        report.add("multipart uploads", multipart_uploads(&bucket, &large).await);
        if store.starts_with("s3://") {
            report.add("checksums", checksums(&bucket).await);
        }
        report.add("latency", latency(&bucket, &timed, &body).await);
    }
    let keys = [vec![first, large], raced, timed].concat();
    let deleted = bucket.delete(&keys).await.context("allow deletes, or the bucket only grows");
    report.add("delete", deleted.and(ok("allowed")));
    if location.folder.is_none() {
        report.add("expiry rules", expiry_rules(&location).await);
    }
}

/// Bytes that do not repeat at any round distance, so that those from a wrong place are noticed.
fn pattern(size: usize) -> Bytes {
    (0..size).map(|at| (at % 251) as u8).collect()
}

async fn owner(bucket: &Bucket, store: &str) -> Finding {
    let advice = || format!("check the name of {store}, its endpoint and the credentials");
    match Marker::read(bucket).await.with_context(advice)? {
        None => ok(format!("{store} holds no cluster yet")),
        Some(Marker { cluster, incarnation, .. }) => {
            let id = cluster.to_base64();
            ok(format!("{store} holds cluster {id}, incarnation {incarnation}"))
        }
    }
}

async fn permissions(bucket: &Bucket, key: &str, body: &Bytes) -> Finding {
    bucket.put(key, body.clone()).await.context("cannot put")?;
    ensure!(bucket.get(key).await.context("cannot get")? == body, "{key} came back changed");
    let listed = bucket.list(FOLDER).await.context("cannot list")?;
    ensure!(listed.iter().any(|it| it == key), "a listing lacks {key}, which was just written");
    ok("allowed")
}

async fn ranged_reads(bucket: &Bucket, key: &str, body: &Bytes) -> Finding {
    const FAULT: &str = "the store does not honour Range, so no record could be read from L1";
    for range in [1000..5000, body.len() - 10..body.len()] {
        let read = bucket.get_range(key, range.start as u64..range.end as u64).await;
        ensure!(read.context(FAULT)? == body.slice(range), FAULT);
    }
    ok("honoured")
}

/// `taken` exists, and the keys of `free` do not.
async fn conditional_writes(bucket: &Bucket, taken: &str, free: &[String]) -> Finding {
    if let Created::New = bucket.create(taken, Bytes::from_static(b"second")).await? {
        bail!("the store ignores If-None-Match, so no broker will start on it");
    }
    for key in free {
        let race = (0..RACERS).map(|racer| bucket.create(key, vec![racer; OBJECT_BYTES].into()));
        let (results, stored) = (try_join_all(race).await?, bucket.get(key).await?);
        let agrees = |(racer, result): (u8, Created)| match result {
            Created::New => stored.first() == Some(&racer),
            Created::Existing(bytes) => bytes == stored,
        };
        ensure!(
            (0..).zip(results).all(agrees),
            "of conditional writes that were sent at once, the store took more than one; two clusters could then own it"
        );
    }
    ok(format!("honoured, also among {RACERS} writers at once"))
}

async fn multipart_uploads(bucket: &Bucket, key: &str) -> Finding {
    const FAULT: &str = "no large L1 file could be written";
    let (body, mut upload) =
        (pattern(PART_BYTES + 1000), bucket.multipart(key).await.context(FAULT)?);
    let parts = [upload.part(body.slice(..PART_BYTES)), upload.part(body.slice(PART_BYTES..))];
    if let Err(error) = async {
        try_join_all(parts).await?;
        upload.complete().await
    }
    .await
    {
        upload.abort().await;
        return Err(error).context(FAULT);
    }
    ensure!(
        bucket.get(key).await.context(FAULT)? == body,
        "its parts came back changed, so {FAULT}"
    );
    ok("they work")
}

async fn checksums(bucket: &Bucket) -> Finding {
    match bucket.checksum().await? {
        Some(name) => ok(format!("uploads carry {name}, which the store checks")),
        None => ok("the store checks none of ours, so TLS or the signature protects uploads"),
    }
}

async fn latency(bucket: &Bucket, keys: &[String], body: &Bytes) -> Finding {
    let (mut puts, mut gets) = (Vec::new(), Vec::new());
    for key in keys {
        let began = Instant::now();
        bucket.put(key, body.clone()).await?;
        puts.push(began.elapsed());
        let began = Instant::now();
        bucket.get(key).await?;
        gets.push(began.elapsed());
    }
    let [put, get] = [puts, gets].map(|mut times| *times.select_nth_unstable(TIMINGS / 2).1);
    let (put_ms, get_ms, size) = (put.as_millis(), get.as_millis(), OBJECT_BYTES >> 10);
    let detail = format!("PUT {put_ms} ms, GET {get_ms} ms: medians of {TIMINGS}, for {size} KiB");
    match put > SLOW_PUT {
        true => warning(detail + "; every ack waits for a PUT, so use a bucket in this region"),
        false => ok(detail),
    }
}

async fn expiry_rules(location: &Location) -> Finding {
    match location.expiry_rules().await.map(|rules| objection_to_expiry(&rules)) {
        Ok(None) => ok("none covers this prefix"),
        Ok(Some(objection)) => bail!(objection),
        Err(error) => warning(format!(
            "not checked: {error}; make sure that no rule deletes or archives objects here"
        )),
    }
}

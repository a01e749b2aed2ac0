//! Tries on the store all that a broker does there, with objects of its own under `doctor/`.

use std::{path::Path, time::Duration};

use alluvion_admin::objection_to_expiry;
use alluvion_config::Settings;
use alluvion_runtime::Runtime;
use alluvion_storage::{Bucket, Created, Location, marker::Marker};
use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use tokio::time::Instant;

use super::{Finding, Report, check_folder, ok, warning};

const FOLDER: &str = "doctor";
const OBJECT_BYTES: usize = 256 << 10;
const TIMINGS: usize = 5;
const SLOW_PUT: Duration = Duration::from_millis(500);

pub(super) async fn examine(settings: &Settings, runtime: &Runtime, report: &mut Report<'_>) {
    let store = settings.store_location();
    // Opening it would make the folder, perhaps for another user than the broker's.
    if !store.contains("://") && !Path::new(&store).exists() {
        report.add("store", check_folder(Path::new(&store)));
        return;
    }
    let location = match Location::open(&store).with_context(|| format!("cannot use {store}")) {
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
    let (run, body) = (runtime.random(), Bytes::from(vec![0; OBJECT_BYTES]));
    let keys = Vec::from_iter((0..=TIMINGS).map(|number| format!("{FOLDER}/{run:016x}-{number}")));
    if report.add("put, get and list", permissions(&bucket, &keys[0], &body).await) {
        report.add("conditional writes", conditional_writes(&bucket, &keys[0]).await);
        report.add("latency", latency(&bucket, &keys[1..], &body).await);
    }
    let deleted = bucket.delete(&keys).await.context("allow deletes, or the bucket only grows");
    report.add("delete", deleted.and(ok("allowed")));
    if location.folder.is_none() {
        report.add("expiry rules", expiry_rules(&location).await);
    }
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

/// `key` exists.
async fn conditional_writes(bucket: &Bucket, key: &str) -> Finding {
    match bucket.create(key, Bytes::from_static(b"second")).await? {
        Created::Existing(_) => ok("honoured"),
        Created::New => bail!("the store ignores If-None-Match, so no broker will start on it"),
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

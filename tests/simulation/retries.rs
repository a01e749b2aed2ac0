//! The store's retry policy by itself, in simulated time.

use std::{sync::Arc, time::Duration};

use alluvion_runtime::Runtime;
use alluvion_storage::{Bucket, StoreError};
use bytes::Bytes;
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::store::{Fate, Store, Verb};

fn bucket() -> (Store, Arc<Bucket>) {
    let store = Store::new();
    let client = alluvion_storage::Store::with_parts(store.clone());
    (store, Arc::new(Bucket::new(client, Runtime::system())))
}

/// The next requests meet these fates, and all later ones are quick.
fn plan(store: &Store, fates: &[Fate]) {
    let mut fates = std::collections::VecDeque::from(fates.to_vec());
    store.set_rule(move |_, _| fates.pop_front().unwrap_or(Fate::QUICK));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_request_is_made_again_and_only_background_work_waits_out_an_outage() {
    let (store, bucket) = bucket();
    store.plant("l0/a", Bytes::from("bytes"));
    plan(&store, &[Fate::HANGS]);
    assert_eq!(bucket.get("l0/a").await.unwrap(), "bytes");
    plan(&store, &[Fate::HANGS; 2]);
    assert!(matches!(bucket.get("l0/a").await, Err(StoreError::Unavailable { .. })));
    plan(&store, &[Fate::HANGS; 5]);
    assert_eq!(bucket.patient().get("l0/a").await.unwrap(), "bytes");

    let back = Instant::now() + Duration::from_secs(60);
    store.set_rule(move |_, _| if Instant::now() < back { Fate::FAILS } else { Fate::QUICK });
    let patient = bucket.patient();
    let watch = async {
        sleep(Duration::from_secs(30)).await;
        assert!(bucket.failed_write().is_some(), "health does not wait for the patient write");
        bucket.put("l0/b", Bytes::new()).await
    };
    let (waited, hurried) = tokio::join!(patient.put("l1/c", Bytes::new()), watch);
    assert!(waited.is_ok() && hurried.is_err() && bucket.failed_write().is_none());
}

#[tokio::test(start_paused = true)]
async fn an_outage_makes_requests_fewer_and_they_recover_with_the_store() {
    let (store, bucket) = bucket();
    // Twenty new uploads a second, for ten seconds.
    let puts = async |round: u32| {
        let put = |number: u32| {
            let bucket = &bucket;
            async move {
                sleep(Duration::from_millis(50) * number).await;
                bucket.put_hedged(&format!("l0/{round}-{number}"), Bytes::new()).await
            }
        };
        let before = store.count(Verb::Put, "l0");
        let failures = join_all((0..200).map(put)).await.into_iter().filter(Result::is_err).count();
        (store.count(Verb::Put, "l0") - before, failures)
    };
    assert_eq!(puts(0).await, (200, 0));
    store.set_rule(|_, _| Fate::FAILS);
    let (requests, failures) = puts(1).await;
    assert!(requests < 80 && failures == 200, "{requests} requests");
    store.set_rule(|_, _| Fate::QUICK);
    assert_eq!(puts(2).await, (200, 0));
}

#[tokio::test(start_paused = true)]
async fn every_step_of_an_upload_in_parts_is_retried() {
    let (store, bucket) = bucket();
    let mut puts = [
        Fate::FAILS,
        Fate::QUICK,
        Fate::HANGS,
        Fate::LOSES_REPLY,
        Fate::QUICK,
        Fate::QUICK,
        Fate::LOSES_REPLY,
    ]
    .into_iter();
    store.set_rule(
        move |verb, _| if verb == Verb::Put { puts.next().unwrap() } else { Fate::QUICK },
    );
    let mut upload = bucket.multipart("l1/a").await.unwrap();
    let parts = [upload.part(Bytes::from("first, ")), upload.part(Bytes::from("second"))];
    assert!(join_all(parts).await.iter().all(Result::is_ok));
    upload.complete().await.unwrap();
    assert_eq!(bucket.get("l1/a").await.unwrap(), "first, second");
}

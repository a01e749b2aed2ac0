//! Single requests to an S3 that fails them in the documented ways.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use alluvion_storage::StoreError;
use bytes::Bytes;

use super::mock::{Cloud, Mock, Reply, Verdict};

fn plant(mock: &Mock, count: usize) -> Vec<String> {
    let keys = Vec::from_iter((0..count).map(|number| format!("l1/{number:04}")));
    mock.state.lock().objects.extend(keys.iter().map(|key| (format!("kafka/{key}"), Bytes::new())));
    keys
}

#[tokio::test]
async fn a_listing_goes_on_from_the_page_that_failed() {
    let (mock, requests) = (Mock::start(Cloud::S3).await, Arc::new(AtomicUsize::new(0)));
    let (keys, counted) = (plant(&mock, 48), requests.clone());
    mock.state.lock().objects.insert("kafka/l1-other/a".to_owned(), Bytes::new());
    mock.set_rule(move |_| match counted.fetch_add(1, Relaxed) {
        3 | 8 => Verdict::Answer(Reply::error(503, "SlowDown", "Please reduce your request rate.")),
        _ => Verdict::Serve,
    });
    assert_eq!(mock.bucket().list("l1").await.unwrap(), keys);
    assert_eq!(requests.load(Relaxed), 10 + 2);
}

#[tokio::test]
async fn an_error_has_the_stores_own_message_on_one_line() {
    let mock = Mock::start(Cloud::S3).await;
    let message = "No policy allows &quot;kms:Decrypt&quot;.\nRequestId:1";
    mock.set_rule(move |_| Verdict::Answer(Reply::error(403, "AccessDenied", message)));
    assert_eq!(
        mock.bucket().get("cluster").await.unwrap_err().to_string(),
        "the store refused cluster: 403 Forbidden (AccessDenied): No policy allows \"kms:Decrypt\""
    );
}

#[tokio::test]
async fn a_bulk_delete_names_a_key_that_stays_and_takes_no_404_for_success() {
    let mock = Mock::start(Cloud::S3).await;
    let (keys, bucket) = (plant(&mock, 1500), mock.bucket());
    for reply in [|| Reply::new(404, ""), || Reply::error(404, "NoSuchBucket", "")] {
        mock.set_rule(move |_| Verdict::Answer(reply()));
        assert!(bucket.delete(&keys).await.unwrap_err().to_string().contains("404"));
    }
    mock.set_rule(|_| Verdict::Serve);
    mock.state.lock().undeletable.insert("kafka/l1/0007".to_owned());
    let refusal = bucket.delete(&keys).await.unwrap_err();
    assert!(
        matches!(&refusal, StoreError::Refused { reason, .. } if reason.contains("l1/0007")),
        "{refusal}"
    );
    assert_eq!(bucket.list("l1").await.unwrap(), ["l1/0007"]);
    bucket.delete(&keys[8..]).await.unwrap();
}

#[tokio::test]
async fn uploads_carry_the_cheapest_checksum_that_the_store_checks() {
    const CRC: &str = "x-amz-checksum-crc64nvme";
    const SHA: &str = "x-amz-checksum-sha256";
    for (known, ignores_others, chosen) in [
        (&[CRC, SHA][..], false, Some("CRC64NVME")),
        (&[SHA], false, Some("SHA256")),
        (&[SHA], true, Some("SHA256")),
        (&[], false, None),
        (&[], true, None),
    ] {
        let mock = Mock::start(Cloud::S3).await;
        mock.state.lock().checksums = known.to_vec();
        mock.set_rule(move |request| {
            let ignored = [CRC, SHA].into_iter().filter(|it| ignores_others && !known.contains(it));
            ignored.for_each(|name| drop(request.headers.remove(name)));
            Verdict::Serve
        });
        let bucket = mock.bucket();
        bucket.put("l0/a", Bytes::from("bytes")).await.unwrap();
        assert_eq!((bucket.checksum().await.unwrap(), mock.count("")), (chosen, 1));
    }
}

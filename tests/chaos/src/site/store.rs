//! The ways in which the store misbehaves.

use std::time::Duration;

use alluvion_harness::{
    Minio,
    proxy::{PASS, Request, Treatment},
};
use object_store::ObjectStoreExt;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{PREFIX, Site};
use crate::Fault;

pub async fn delete(site: &Site, key: &object_store::path::Path) {
    Minio::client(&site.minio.port).delete(key).await.unwrap();
}

/// Deletes one of the cluster's checkpoints, and returns its key.
pub async fn delete_checkpoint(site: &Site, choice: usize) -> Option<String> {
    let mut all = site.minio.list(&format!("{PREFIX}/meta/{}", site.incarnation)).await;
    all.retain(|it| !it.location.as_ref().contains("/disks/"));
    let key = &all.get(choice % all.len().max(1))?.location;
    delete(site, key).await;
    Some(key.to_string())
}

/// A proxy's rule that treats `share` of the requests to which `fault` applies.
pub fn rule(
    fault: Fault,
    share: f64,
    (lasts, late_by): (Duration, Duration),
    seed: u64,
) -> impl FnMut(&Request) -> Treatment {
    let (mut random, began) = (StdRng::seed_from_u64(seed), std::time::Instant::now());
    move |request| match (fault, request.method.as_str()) {
        _ if !random.random_bool(share) => PASS,
        (Fault::Throttle, _) => Treatment::SlowDown,
        (Fault::Hang, _) => {
            let delay = Duration::from_millis(random.random_range(500..20_000));
            // The time that clients have to recover begins as the fault ends.
            let delay = delay.min(lasts.saturating_sub(began.elapsed()));
            Treatment::Pass { delay, bytes_per_second: None }
        }
        (Fault::FalseNotFound, _) => Treatment::NotFound,
        (Fault::LostReplies, _) => Treatment::LoseReply,
        (Fault::TruncatedBodies, "GET") => Treatment::Truncate,
        (Fault::LateWrites, "PUT" | "POST" | "DELETE") => {
            Treatment::Late(late_by.mul_f64(random.random_range(0.02..1.0)))
        }
        _ => PASS,
    }
}

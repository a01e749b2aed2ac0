//! The ways in which the store misbehaves.

use std::time::Duration;

use alluvion_harness::proxy::{PASS, Request, Treatment};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::Fault;

/// A proxy's rule that treats `share` of the requests to which `fault` applies.
pub fn rule(
    fault: Fault,
    share: f64,
    late_by: Duration,
    seed: u64,
) -> impl FnMut(&Request) -> Treatment {
    let mut random = StdRng::seed_from_u64(seed);
    move |request| match (fault, request.method.as_str()) {
        _ if !random.random_bool(share) => PASS,
        (Fault::Throttle, _) => Treatment::SlowDown,
        (Fault::Hang, _) => {
            let delay = Duration::from_millis(random.random_range(500..20_000));
            Treatment::Pass { delay, bytes_per_second: None }
        }
        (Fault::LostReplies, _) => Treatment::LoseReply,
        (Fault::TruncatedBodies, "GET") => Treatment::Truncate,
        (Fault::LateWrites, "PUT" | "POST" | "DELETE") => {
            Treatment::Late(late_by.mul_f64(random.random_range(0.02..1.0)))
        }
        _ => PASS,
    }
}

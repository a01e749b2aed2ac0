//! A broker's right to acknowledge: the knowledge that, a moment ago, no restore had begun.
//!
//! A restore writes the next incarnation's marker, and waits for [`Lease::LENGTH`] before it reads
//! anything. So an upload that ends within that time of a look for the marker is one that it finds.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use alluvion_protocol::Incarnation;
use alluvion_runtime::Runtime;
use bytes::Bytes;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::{Bucket, StoreError, marker};

/// The part of the length that is used, which allows for clocks that run at different speeds.
const TRUSTED: Duration = Duration::from_millis(4500);
/// An upload that finds the lease this old renews it meanwhile.
const RENEW_WITH_UPLOAD: Duration = Duration::from_millis(3500);
const RENEW_WHILE_IN_USE: Duration = Duration::from_millis(2500);
/// A look that began during an outage may hang or fail although the store is back, so an upload that has
/// waited this long for one begins another.
const AWAIT_SHARED_LOOK_FOR: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(500);

/// A time by both clocks, since the monotonic one may stand still while the machine is suspended.
#[derive(Clone, Copy)]
struct Moment(Instant, i64);

impl Moment {
    fn now(runtime: &Runtime) -> Self {
        Self(Instant::now(), runtime.now_ms())
    }

    fn age(self, runtime: &Runtime) -> Duration {
        self.0.elapsed().max(Duration::from_millis(runtime.now_ms().abs_diff(self.1)))
    }
}

type Look = Shared<BoxFuture<'static, Result<(), StoreError>>>;

pub struct Lease {
    bucket: Arc<Bucket>,
    runtime: Runtime,
    successor: Incarnation,
    /// When the last look that found no successor began.
    renewed: Mutex<Option<Moment>>,
    /// The last look to begin, which many uploads share.
    look: Mutex<Option<(Moment, Look)>>,
    is_in_use: AtomicBool,
}

impl Lease {
    pub const LENGTH: Duration = Duration::from_secs(5);

    pub fn new(bucket: Arc<Bucket>, runtime: Runtime, of: Incarnation) -> Arc<Self> {
        let (renewed, look, is_in_use) = Default::default();
        let successor = Incarnation(of.0 + 1);
        Arc::new(Self { bucket, runtime, successor, renewed, look, is_in_use })
    }

    /// Says that a client is being served, who must not be left with a cluster that is replaced.
    pub fn note_use(&self) {
        self.is_in_use.store(true, Relaxed);
    }

    /// Uploads an L0 object. If that succeeds, any restore of this incarnation will have the object.
    pub async fn upload(self: &Arc<Self>, key: &str, body: Bytes) -> Result<(), StoreError> {
        drop(self.renew(RENEW_WITH_UPLOAD));
        self.bucket.put_hedged(key, body).await?;
        match timeout(AWAIT_SHARED_LOOK_FOR, self.renew(TRUSTED)).await {
            Ok(Ok(())) => Ok(()),
            _ => self.renew(AWAIT_SHARED_LOOK_FOR).await,
        }
    }

    /// Stops the broker soon after a restore has begun. It looks only while there is a sign of life or
    /// of trouble: a client, a pause, or whatever `is_in_doubt` sees. So an idle cluster asks nothing.
    pub async fn watch(self: Arc<Self>, mut is_in_doubt: impl FnMut() -> bool) {
        loop {
            let before = Moment::now(&self.runtime);
            sleep(TICK).await;
            if is_in_doubt() || before.age(&self.runtime) > RENEW_WHILE_IN_USE {
                self.note_use();
            }
            if !self.is_younger_than(RENEW_WHILE_IN_USE)
                && self.is_in_use.swap(false, Relaxed)
                && self.renew(RENEW_WHILE_IN_USE).await.is_err()
            {
                self.note_use();
            }
        }
    }

    fn is_younger_than(&self, age: Duration) -> bool {
        self.renewed.lock().is_some_and(|at| at.age(&self.runtime) < age)
    }

    /// Ends once a look that began at most `age` before the call has found no successor. A look that this
    /// starts goes on if the future is dropped.
    fn renew(self: &Arc<Self>, age: Duration) -> BoxFuture<'static, Result<(), StoreError>> {
        if self.is_younger_than(age) {
            return std::future::ready(Ok(())).boxed();
        }
        let mut last = self.look.lock();
        last.take_if(|(began, look)| {
            began.age(&self.runtime) >= age || matches!(look.clone().now_or_never(), Some(Err(_)))
        });
        let (_, look) = last.get_or_insert_with(|| {
            let began = Moment::now(&self.runtime);
            (began, self.runtime.start(self.clone().look(began)).boxed().shared())
        });
        look.clone().boxed()
    }

    async fn look(self: Arc<Self>, began: Moment) -> Result<(), StoreError> {
        let successor = self.successor;
        if self.bucket.exists(&marker::key_of(successor)).await? {
            self.runtime.fail(format!(
                "a restore has begun incarnation {successor}, which now owns the store"
            ));
            std::future::pending::<()>().await;
        }
        let mut renewed = self.renewed.lock();
        if renewed.is_none_or(|last| last.0 <= began.0) {
            *renewed = Some(began);
        }
        Ok(())
    }
}

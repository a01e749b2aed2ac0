//! Gives openraft our tasks and our randomness, and tokio's everything else.

use std::{convert::Infallible, time::Duration};

use alluvion_runtime::Runtime;
use openraft::{AsyncRuntime, TokioInstant, TokioRuntime};
use tokio::sync::oneshot;

#[derive(Debug)]
pub(crate) struct RaftRuntime(TokioRuntime);

pub(crate) struct Random(Runtime);

impl rand::TryRng for Random {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(self.0.random() as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.0.random())
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        bytes.fill_with(|| self.0.random() as u8);
        Ok(())
    }
}

impl AsyncRuntime for RaftRuntime {
    type JoinError = oneshot::error::RecvError;
    type JoinHandle<T: openraft::OptionalSend + 'static> = oneshot::Receiver<T>;
    type Sleep = tokio::time::Sleep;
    type Instant = TokioInstant;
    type TimeoutError = tokio::time::error::Elapsed;
    type Timeout<R, T: Future<Output = R> + openraft::OptionalSend> = tokio::time::Timeout<T>;
    type ThreadLocalRng = Random;
    type Mpsc = <TokioRuntime as AsyncRuntime>::Mpsc;
    type Watch = <TokioRuntime as AsyncRuntime>::Watch;
    type Oneshot = <TokioRuntime as AsyncRuntime>::Oneshot;
    type Mutex<T: openraft::OptionalSend + 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;

    fn spawn<T>(future: T) -> Self::JoinHandle<T::Output>
    where
        T: Future<Output: openraft::OptionalSend + 'static> + openraft::OptionalSend + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        // Boxed first, or the wrapping future would hold room for two copies of it.
        let future = Box::pin(future);
        Runtime::current().spawn(async move { drop(sender.send(future.await)) });
        receiver
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        TokioRuntime::sleep(duration)
    }

    fn sleep_until(deadline: TokioInstant) -> Self::Sleep {
        TokioRuntime::sleep_until(deadline)
    }

    fn timeout<R, F>(duration: Duration, future: F) -> Self::Timeout<R, F>
    where
        F: Future<Output = R> + openraft::OptionalSend,
    {
        TokioRuntime::timeout(duration, future)
    }

    fn timeout_at<R, F>(deadline: TokioInstant, future: F) -> Self::Timeout<R, F>
    where
        F: Future<Output = R> + openraft::OptionalSend,
    {
        TokioRuntime::timeout_at(deadline, future)
    }

    /// A task that ends without an output has panicked.
    fn is_panic(_: &Self::JoinError) -> bool {
        true
    }

    fn thread_rng() -> Random {
        Random(Runtime::current())
    }

    fn new(threads: usize) -> Self {
        Self(TokioRuntime::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        self.0.block_on(Runtime::system().enter(future))
    }
}

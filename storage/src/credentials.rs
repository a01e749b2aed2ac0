//! Credentials that are renewed before they end, and kept for as long as renewing them fails.

pub(crate) mod files;

use std::{fmt, sync::Arc, time::Duration};

use alluvion_runtime::Runtime;
use async_trait::async_trait;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use object_store::CredentialProvider;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

const FETCH_WITHIN: Duration = Duration::from_secs(20);
/// The request that starts a renewal waits this long for it, since the old credentials may have ended.
const AWAIT_RENEWAL_FOR: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);
const RENEW_BEFORE_END: Duration = Duration::from_secs(300);
/// The store library's providers do not say when credentials end, but answer from a cache until then.
const ASK_LIBRARY_EVERY: Duration = Duration::from_secs(1);

pub(crate) type Provider<T> = Arc<dyn CredentialProvider<Credential = T>>;

pub(crate) struct Fetched<T> {
    credential: Arc<T>,
    /// How long they are valid, if that is known.
    life: Option<Duration>,
    renew_in: Duration,
}

impl<T> Fetched<T> {
    fn lasting(credential: T, life: Duration) -> Self {
        let renew_in = life.saturating_sub(RENEW_BEFORE_END).max(life / 2);
        Self { credential: Arc::new(credential), life: Some(life), renew_in }
    }
}

type Fetch<T> = BoxFuture<'static, Result<Fetched<T>, String>>;
type Renewal<T> = Shared<BoxFuture<'static, Result<Arc<T>, String>>>;

pub(crate) struct Renewing<T> {
    fetch: Box<dyn Fn() -> Fetch<T> + Send + Sync>,
    state: Arc<Mutex<State<T>>>,
}

struct State<T> {
    /// With their end, if that is known.
    last: Option<(Arc<T>, Option<Instant>)>,
    due: Instant,
    renewal: Option<Renewal<T>>,
}

impl<T: Send + Sync + 'static> Renewing<T> {
    fn start(fetch: impl Fn() -> Fetch<T> + Send + Sync + 'static) -> Provider<T> {
        let state = State { last: None, due: Instant::now(), renewal: None };
        Arc::new(Self { fetch: Box::new(fetch), state: Arc::new(Mutex::new(state)) })
    }

    /// Around a provider of the store library, which would fail while its source does.
    pub fn around(provider: Provider<T>) -> Provider<T> {
        Self::start(move || {
            let provider = provider.clone();
            let fetch = async move {
                let credential = provider.get_credential().await.map_err(|it| cause(&it))?;
                Ok(Fetched { credential, life: None, renew_in: ASK_LIBRARY_EVERY })
            };
            fetch.boxed()
        })
    }

    /// It goes on if nobody waits for it.
    fn renew(&self) -> Renewal<T> {
        let (fetch, state) = (timeout(FETCH_WITHIN, (self.fetch)()), self.state.clone());
        let renewal = async move {
            let fetched = fetch.await.unwrap_or_else(|_| Err("their source is silent".to_owned()));
            let (now, mut state) = (Instant::now(), state.lock());
            (state.renewal, state.due) = (None, now + PAUSE_AFTER_FAILURE);
            match &fetched {
                Ok(new) => {
                    state.last = Some((new.credential.clone(), new.life.map(|life| now + life)));
                    state.due = now + new.renew_in;
                }
                Err(error) if state.last.is_some() => {
                    tracing::warn!(error, "cannot renew the store's credentials")
                }
                Err(_) => {}
            }
            fetched.map(|new| new.credential)
        };
        Runtime::system().start(renewal).boxed().shared()
    }
}

/// The innermost error, on one line.
fn cause(error: &dyn std::error::Error) -> String {
    let innermost = std::iter::successors(Some(error), |error| (*error).source()).last();
    innermost.unwrap_or(error).to_string().replace(char::is_control, " ")
}

impl<T> fmt::Debug for Renewing<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Renewing")
    }
}

#[async_trait]
impl<T: Send + Sync + 'static> CredentialProvider for Renewing<T> {
    type Credential = T;

    async fn get_credential(&self) -> object_store::Result<Arc<T>> {
        let (last, renewal) = {
            let (now, mut state) = (Instant::now(), self.state.lock());
            let last = state.last.clone().filter(|(_, end)| end.is_none_or(|end| now < end));
            match last.map(|(credential, _)| credential) {
                Some(last) if now < state.due || state.renewal.is_some() => return Ok(last),
                last => (last, state.renewal.get_or_insert_with(|| self.renew()).clone()),
            }
        };
        let Some(last) = last else {
            return renewal.await.map_err(|cause| object_store::Error::Generic {
                store: "credentials",
                source: format!("there are no credentials: {cause}").into(),
            });
        };
        Ok(timeout(AWAIT_RENEWAL_FOR, renewal).await.ok().and_then(Result::ok).unwrap_or(last))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn credentials_outlast_failed_and_silent_renewals_until_their_own_end() {
        let answers = Arc::new(Mutex::new(Some(Ok(1))));
        let given = answers.clone();
        let provider = Renewing::start(move || match given.lock().clone() {
            Some(answer) => {
                let fetched = answer.map(|it| Fetched::lasting(it, Duration::from_secs(3600)));
                std::future::ready(fetched).boxed()
            }
            None => std::future::pending().boxed(),
        });
        let after = async |seconds, answer| {
            *answers.lock() = answer;
            sleep(Duration::from_secs(seconds)).await;
            provider.get_credential().await.map(|it| *it).map_err(|error| cause(&error))
        };
        assert_eq!(after(0, Some(Ok(1))).await, Ok(1));
        assert_eq!(after(3200, Some(Ok(2))).await, Ok(1));
        assert_eq!(after(200, Some(Err("down".to_owned()))).await, Ok(1));
        assert_eq!(after(100, None).await, Ok(1));
        let ended = after(200, Some(Err("down".to_owned()))).await;
        assert_eq!(ended, Err("there are no credentials: down".to_owned()));
        assert_eq!(after(0, Some(Ok(3))).await, Ok(3));
    }
}

//! Runs a request against the newest revision, proposes its changes, and answers once the bucket has them.

use std::{net::IpAddr, sync::Arc, time::Duration};

use alluvion_cluster::{Access, ControlError, Controller};
use alluvion_metadata::controller::{
    Command, Refusal,
    schemas::{Edit, Schemas, weight},
};
use alluvion_protocol::{
    TopicId,
    schema::{Bundle, Call, Wanted},
};
use alluvion_runtime::{Runtime, Work};
use metrics::counter;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    Decoder, api,
    decoder::Cache,
    error::{Code::*, Error, Result},
    view::View,
};

/// A schema's quotes and newlines are escaped in it.
pub const MAX_BODY_BYTES: usize = 2 * alluvion_schema::MAX_TEXT_BYTES;
/// Every broker holds all of it in memory.
const MAX_BYTES: usize = 128 << 20;
const MAX_VERSIONS: usize = 150_000;
const ANSWER_WITHIN: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub struct Visitor {
    pub user: String,
    pub host: IpAddr,
}

pub struct Registry {
    pub runtime: Runtime,
    pub controller: Arc<Controller>,
    pub access: Arc<Access>,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    cache: Arc<Mutex<Cache>>,
    /// Changes that have met another take turns.
    turn: tokio::sync::Mutex<()>,
}

fn check_room(schemas: &Schemas, edits: &[Edit]) -> Result<()> {
    use alluvion_metadata::controller::schemas::Value::*;
    let grows = edits.iter().any(|(_, value)| {
        value.as_ref().is_some_and(|it| !matches!(it, Version(it) if it.is_deleted))
    });
    let bytes: usize =
        edits.iter().filter_map(|(key, value)| Some(weight(key, value.as_ref()?))).sum();
    NotPermitted.unless(!grows || (schemas.version_count < MAX_VERSIONS && schemas.bytes + bytes <= MAX_BYTES), || {
        format!("the registry holds {MAX_VERSIONS} versions and 128 MiB at most; delete some permanently")
    })
}

impl Registry {
    /// With the schemas that this broker has now.
    pub fn decoder(&self) -> Decoder {
        Decoder::new(self.controller.image().schemas.clone(), self.state.cache.clone())
    }

    /// The same, for the records of one topic.
    pub fn decoder_of(&self, topic: TopicId) -> Decoder {
        self.decoder().of_topic(&self.controller.image(), topic)
    }

    /// Answers a request of the REST API, with its status.
    pub async fn answer(&self, visitor: Visitor, call: Call) -> (u16, Value) {
        // An id never changes its schema, so consumers are served while the controller has no leader.
        let is_by_id = call.method == "GET"
            && ["/schemas/ids/", "/schemas/guids/"].iter().any(|it| call.path.starts_with(it));
        let (status, body) =
            match self.run(Some(visitor), is_by_id, move |view| api::respond(view, &call)).await {
                Ok(value) => (200, value),
                Err(Error(code, message)) => {
                    (code.status(), json!({ "error_code": code as u32, "message": message }))
                }
            };
        counter!("alluvion_registry_requests_total", "status" => status.to_string()).increment(1);
        (status, body)
    }

    /// A schema's id and all that it takes to parse it, or `None` if there is no such schema.
    pub async fn bundle(
        &self,
        visitor: Visitor,
        wanted: Wanted,
    ) -> anyhow::Result<Option<(i32, Bundle)>> {
        let may_be_stale = matches!(wanted, Wanted::Named { .. });
        match self.run(Some(visitor), may_be_stale, move |view| api::bundle(view, &wanted)).await {
            Ok(found) => Ok(Some(found)),
            Err(Error(NoSchema | NoSubject, _)) => Ok(None),
            Err(Error(_, message)) => Err(anyhow::anyhow!(message)),
        }
    }

    /// Waits until a checkpoint has this entry of the controller.
    pub(crate) async fn await_stored(&self, index: u64) {
        while self.controller.image().checkpoints.index < index {
            sleep(Duration::from_millis(2)).await;
        }
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        visitor: Option<Visitor>,
        may_be_stale: bool,
        work: impl Fn(&View) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let answer = async {
            let (answer, needs) = self.apply(visitor, may_be_stale, work).await?;
            self.await_stored(needs).await;
            Ok(answer)
        };
        let late =
            "the change has not reached the bucket yet, or the controller has no leader; try again";
        timeout(ANSWER_WITHIN, answer).await.unwrap_or_else(|_| Err(TimedOut.because(late)))
    }

    /// Also returns the entry that a checkpoint must have before the answer is given. If it `may_be_stale`,
    /// the controller's leader is asked only when this broker's own revision has no answer.
    pub(crate) async fn apply<T: Send + 'static>(
        &self,
        visitor: Option<Visitor>,
        mut may_be_stale: bool,
        work: impl Fn(&View) -> Result<T> + Send + Sync + 'static,
    ) -> Result<(T, u64)> {
        let (work, mut turn) = (Arc::new(work), None);
        loop {
            if !may_be_stale {
                self.controller.refresh().await.map_err(ControlError::from)?;
            }
            let (cluster, access, (edits, needs)) =
                (self.controller.image(), self.access.clone(), Default::default());
            let decoder = Decoder::new(cluster.schemas.clone(), self.state.cache.clone());
            let (view, work) = (
                View { decoder, cluster, access, visitor: visitor.clone(), edits, needs },
                work.clone(),
            );
            let (answer, view) =
                self.runtime.blocking_as(Work::Request, move || (work(&view), view)).await;
            if std::mem::take(&mut may_be_stale) && answer.is_err() {
                continue;
            }
            let (answer, View { cluster, edits, needs, .. }) = (answer?, view);
            let (edits, needs) = (edits.into_inner(), needs.get());
            if edits.is_empty() {
                return Ok((answer, needs));
            }
            NotPermitted.unless(cluster.version >= 2, || {
                "schemas need cluster version 2; run `alluvion cluster upgrade`".to_owned()
            })?;
            check_room(&cluster.schemas, &edits)?;
            match self
                .controller
                .change(&Command::Schemas { revision: Some(cluster.schemas.revision), edits })
                .await
            {
                Err(ControlError::Refused(Refusal::Outdated)) if turn.is_some() => {}
                Err(ControlError::Refused(Refusal::Outdated)) => {
                    turn = Some(self.state.turn.lock().await)
                }
                changed => {
                    return Ok(
                        changed.map(|()| (answer, self.controller.image().schemas.revision))?
                    );
                }
            }
        }
    }
}

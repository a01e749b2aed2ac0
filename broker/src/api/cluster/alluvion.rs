//! Our own request, for the CLI: see [`alluvion_protocol::admin`].

mod search;
mod tables;

use alluvion_metadata::controller::{self, Command};
use alluvion_protocol::{
    admin::{Part, Request},
    mirror,
};
use anyhow::Context as _;
use futures::FutureExt;
use serde::Serialize;
use serde_json::{Value, to_value};

use crate::api::{Frame, Reply, prelude::*};

/// The CLI repeats an import until it is whole.
const IMPORT_FOR: Duration = Duration::from_secs(10);

impl Context {
    fn visitor(&self) -> alluvion_registry::Visitor {
        let user = self.session.user.get().cloned().unwrap_or_default();
        alluvion_registry::Visitor { user, host: self.session.client.ip().to_canonical() }
    }
}

pub(crate) fn admit(context: Context, body: &[u8]) -> anyhow::Result<Reply> {
    let request = serde_json::from_slice(body);
    let reply = async move {
        let result = match request {
            Ok(Request::Search(query)) => return search::records(&context, &query).await.map(Some),
            Ok(Request::SearchFiles(topic)) => {
                return search::files(&context, &topic).await.map(Some);
            }
            Ok(Request::Table(request)) => {
                tables::answer(&context, request).await.map_err(|error| error.to_string())
            }
            Ok(Request::Registry(call)) => {
                let line = (call.method != "GET")
                    .then(|| format!("{:.10} {:.600}", call.method, call.path));
                let answer = context.broker.registry.answer(context.visitor(), call).await;
                line.filter(|_| answer.0 == 200).inspect(|line| context.audit(line));
                return frame(&context, Ok(answer)).map(Some);
            }
            Ok(Request::Schema(wanted)) => {
                let found = context.broker.registry.bundle(context.visitor(), wanted).await;
                return frame(&context, found.map_err(|error| error.to_string())).map(Some);
            }
            Ok(request @ (Request::Mirror(_) | Request::ImportSchemas { .. })) => {
                answer(&context, request).await.map_err(|error| format!("{error:#}"))
            }
            Ok(request) => answer(&context, request).await.map_err(|error| error.to_string()),
            Err(error) => Err(format!("this broker does not understand the request: {error}")),
        };
        frame(&context, result).map(Some)
    };
    Ok(reply.boxed())
}

pub(crate) fn frame(
    context: &Context,
    result: Result<impl Serialize, String>,
) -> anyhow::Result<Frame> {
    let mut frame = [[0; 4], context.correlation_id.to_be_bytes()].concat();
    serde_json::to_writer(&mut frame, &result)?;
    let size = u32::try_from(frame.len() - 4)?;
    frame[..4].copy_from_slice(&size.to_be_bytes());
    Ok(Bytes::from(frame).into())
}

async fn answer(context: &Context, request: Request) -> anyhow::Result<Value> {
    let operation = match request {
        Request::StorageStatus | Request::ClusterStatus | Request::Producers => Operation::Describe,
        Request::Metrics | Request::Mirror(mirror::Request::Status(_)) => Operation::Describe,
        Request::Mirror(_) | Request::ImportSchemas { .. } => Operation::Alter,
        // These two can have the whole bucket read.
        Request::Verify { .. } | Request::Inspect(_) => Operation::Alter,
        Request::Rebalance | Request::Decommission(_) | Request::Upgrade => Operation::Alter,
        Request::Search(_)
        | Request::SearchFiles(_)
        | Request::Registry(_)
        | Request::Table(_)
        | Request::Schema(_) => unreachable!("`admit` has answered"),
    };
    let (broker, demanded) = (&context.broker, context.demand(operation, THE_CLUSTER));
    demanded
        .with_context(|| format!("this needs an ACL that allows {operation} on the cluster"))?;
    let command = match request {
        Request::StorageStatus => return Ok(to_value(broker.status.storage())?),
        Request::Metrics => {
            let exporter = broker.state.exporter.get().context("the broker is still starting")?;
            return Ok(exporter.render().await.into());
        }
        Request::Producers => {
            let producers = broker.producers.listed(&broker.controller.image(), broker.node.id);
            return Ok(to_value(producers)?);
        }
        Request::Mirror(request) => {
            let is_change = !matches!(request, mirror::Request::Status(_));
            let (line, answer) = (format!("{request:?}"), broker.mirrors.answer(request).await?);
            if is_change {
                context.audit(&line);
                broker.spread_and_store().await;
            }
            return Ok(answer);
        }
        Request::ImportSchemas { url, login, verifies } => {
            let source = alluvion_registry::Source::new(&url, &login)?;
            context.audit(&format!("imports schemas from {url}"));
            return Ok(to_value(broker.registry.import(&source, IMPORT_FOR, verifies).await?)?);
        }
        Request::Inspect(key) => {
            return alluvion_recovery::inspect(&broker.bucket, &key).await;
        }
        Request::Verify { part, accepts_loss } => {
            if accepts_loss {
                context.audit(&format!("accepted any loss in {part:?}"));
            }
            let verified = match part {
                Part::Fragments { from } => broker.searcher.verify(from, accepts_loss).await,
                Part::Tables { after } => broker
                    .catalog
                    .verify(&after, accepts_loss)
                    .await
                    .map_err(|error| error.to_string()),
                part => broker.verifier.verify(part, accepts_loss).await,
            };
            return Ok(to_value(verified.map_err(anyhow::Error::msg)?)?);
        }
        Request::ClusterStatus
        | Request::Search(_)
        | Request::SearchFiles(_)
        | Request::Registry(_)
        | Request::Table(_)
        | Request::Schema(_) => None,
        Request::Rebalance => Some(Command::RequestRebalance),
        Request::Decommission(node) => Some(Command::Decommission(node)),
        Request::Upgrade => Some(Command::RaiseVersion(*controller::VERSIONS.end())),
    };
    if let Some(command) = command {
        broker.controller.change(&command).await?;
        context.audit(&format!("{request:?}"));
        broker.controller.spread().await;
    } else if broker.is_ready() {
        // A stale view could call the cluster healthy. Without a controller, the status says so.
        let _ = broker.controller.refresh().await;
    }
    Ok(to_value(broker.health.of_cluster().await)?)
}

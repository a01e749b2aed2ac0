//! Kafka's requests, by area. A request's file has its handler, its access rule and its registration.

mod access;
mod cluster;
mod configs;
mod groups;
mod locate;
mod prelude;
mod records;
mod rules;
mod security;
mod shares;
mod throttle;
mod topics;
mod transactions;
mod zones;

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use alluvion_protocol::{admin, chunks::Chunks, frame};
use alluvion_runtime::Reservation;
use anyhow::{Context as _, bail};
use bytes::{Buf, Bytes, BytesMut};
use futures::{FutureExt, future::BoxFuture};
use kafka_protocol::{
    messages::{ApiVersionsRequest, RequestHeader, ResponseHeader},
    protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes, VersionRange},
};
use metrics::counter;

use crate::{Broker, session::Session};
use rules::{PartitionRule, Verdict};
use throttle::Throttled;

const MAX_HEADER_FIELDS: usize = 1000;

pub(crate) struct Frame {
    pub bytes: Chunks,
    pub memory: Option<Reservation>,
}

/// The rest of a request's work. It runs once all earlier replies have been sent.
pub(crate) type Reply = BoxFuture<'static, anyhow::Result<Option<Frame>>>;
/// The part of a request's work that is done before the next request is read.
type Admit = fn(Context, Bytes) -> BoxFuture<'static, anyhow::Result<Reply>>;

struct Api {
    name: &'static str,
    key: i16,
    versions: VersionRange,
    header_version: fn(i16) -> i16,
    /// Counts the fields of a body in some version, and fails past a limit.
    count_fields: fn(Bytes, i16, usize) -> anyhow::Result<usize>,
    admit: Admit,
}

inventory::collect!(Api);

/// The requests that are served, by key. They drive both dispatch and ApiVersions.
static APIS: LazyLock<BTreeMap<i16, &Api>> =
    LazyLock::new(|| inventory::iter::<Api>().map(|api| (api.key, api)).collect());

struct Context {
    broker: Arc<Broker>,
    session: Arc<Session>,
    /// The request's name.
    api: &'static str,
    version: i16,
    correlation_id: i32,
    client_id: Option<StrBytes>,
    memory: Arc<Reservation>,
}

/// A request that is answered in one go. It cannot be served without an access rule.
trait Serve: Request<Response: Send + Throttled> + Send + 'static {
    /// Whether it changes something that the connection's next request may count on.
    const BLOCKS: bool = false;
    /// Whether clients find their way by it. A broker that is cut off from the others answers as
    /// best it can and then closes the connection, so that the client asks another next time.
    const GUIDES: bool = false;

    /// The access rule. It takes out of the request what its sender may not ask, so `serve` need know
    /// nothing of ACLs.
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response>;

    /// Fails if a list in the request is so long that the reply would not fit in memory.
    fn check_counts(&self, _: &Context) -> anyhow::Result<()> {
        Ok(())
    }

    fn serve(self, context: &Context) -> impl Future<Output = Self::Response> + Send;
}

impl Api {
    const fn new<R: Request>(name: &'static str, admit: Admit) -> Self {
        let header_version = R::header_version;
        let count_fields =
            |mut body, version, limit| Ok(frame::decode_within::<R>(&mut body, version, limit)?.1);
        Self { name, key: R::KEY, versions: R::VERSIONS, header_version, count_fields, admit }
    }

    const fn of<R: PartitionRule>(name: &'static str, admit: Admit) -> Self {
        Self::new::<R>(name, admit)
    }

    const fn up_to(mut self, version: i16) -> Self {
        self.versions.max = version;
        self
    }

    const fn plain<R: Serve>(name: &'static str) -> Self {
        Self::new::<R>(name, |context, body| {
            Box::pin(async move {
                let mut request: R = context.decode(body)?;
                request.check_counts(&context)?;
                let reply = async move {
                    if R::GUIDES && context.broker.is_cut_off() {
                        context.session.order.close();
                    }
                    let amend = match request.screen(&context) {
                        Verdict::Refuse(response) => return context.frame(response),
                        Verdict::Amend(amend) => Some(amend),
                        Verdict::Pass => None,
                    };
                    let mut response = request.serve(&context).await;
                    amend.into_iter().for_each(|amend| amend(&context, &mut response));
                    context.frame(response)
                };
                Ok(if R::BLOCKS { ready(reply.await) } else { reply.boxed() })
            })
        })
    }
}

impl Context {
    fn decode<R: Decodable>(&self, mut body: Bytes) -> anyhow::Result<R> {
        frame::decode(&mut body, self.version)
    }

    fn encode<R: Encodable + HeaderVersion>(&self, response: &R) -> anyhow::Result<BytesMut> {
        let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
        frame::encode(&header, R::header_version(self.version), response, self.version)
    }

    fn frame(&self, mut response: impl Throttled + HeaderVersion) -> anyhow::Result<Option<Frame>> {
        self.note_request_time(&mut response);
        Ok(Some(self.encode(&response)?.freeze().into()))
    }
}

impl From<Bytes> for Frame {
    fn from(frame: Bytes) -> Self {
        let mut bytes = Chunks::default();
        bytes.share(frame);
        Self { bytes, memory: None }
    }
}

fn ready(frame: anyhow::Result<Option<Frame>>) -> Reply {
    std::future::ready(frame).boxed()
}

/// Returns the client id. That is a copy, since a slice would keep the whole frame in memory until the reply.
fn take_header(frame: &mut Bytes, version: i16) -> anyhow::Result<Option<StrBytes>> {
    let (header, _) = frame::decode_within::<RequestHeader>(frame, version, MAX_HEADER_FIELDS)?;
    Ok(header.client_id.map(|id| id.to_string().into()))
}

/// An error closes the connection, as it does in Kafka.
pub(crate) async fn admit(
    broker: Arc<Broker>,
    session: Arc<Session>,
    mut frame: Bytes,
    memory: Reservation,
) -> anyhow::Result<Reply> {
    session.check_credential(&broker.access)?;
    if session.login.lock().expects_bare_token() {
        return Ok(security::sasl_authenticate::admit_bare(&broker, &session, &frame).await);
    }
    broker.lease.note_use();
    let mut start = &frame[..];
    let (key, version, correlation_id) =
        (start.try_get_i16()?, start.try_get_i16()?, start.try_get_i32()?);
    if !session.listener.mechanisms.is_empty()
        && let Some(objection) = session.login.lock().objection_to(key)
    {
        bail!(objection);
    }
    let context = |api, memory| Context {
        broker: broker.clone(),
        session: session.clone(),
        api,
        version,
        correlation_id,
        client_id: None,
        memory: Arc::new(memory),
    };
    match APIS.get(&key) {
        Some(api) if (api.versions.min..=api.versions.max).contains(&version) => {
            counter!("alluvion_requests_total", "api" => api.name).increment(1);
            let admitted = async {
                let client_id = take_header(&mut frame, (api.header_version)(version))?;
                let budget = &broker.budget;
                let count = |limit| (api.count_fields)(frame.clone(), version, limit);
                let memory =
                    memory.with(session.reserve_decoded(budget, key, frame.len(), count).await?);
                let context = Context { client_id, ..context(api.name, memory) };
                let Some(stopwatch) = context.stopwatch() else {
                    return (api.admit)(context, frame).await;
                };
                let reply = stopwatch.clone().time((api.admit)(context, frame)).await?;
                Ok(stopwatch.time(reply).boxed())
            };
            admitted.await.with_context(|| format!("{} version {version}", api.name))
        }
        Some(_) if key == ApiVersionsRequest::KEY => Ok(ready(
            Context { version: 0, ..context("ApiVersions", memory) }
                .frame(cluster::api_versions::unsupported()),
        )),
        None if (key, version) == (admin::API_KEY, 0) => {
            take_header(&mut frame, 1)?;
            cluster::alluvion::admit(context("Alluvion", memory), &frame)
        }
        _ => bail!("version {version} of request {key} is not supported"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_id_does_not_keep_its_frame_in_memory() {
        let mut frame = Bytes::from([&[0; 8][..], b"\0\x02id", &[0; 999]].concat());
        let client_id = take_header(&mut frame, 1).unwrap();
        assert!(frame.is_unique());
        assert_eq!(client_id.as_deref(), Some("id"));
    }
}

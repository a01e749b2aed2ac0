//! The searches in our own request. They need `read` on the topic, and count as fetched bytes.

use alluvion_protocol::search::Query;
use alluvion_search::SearchError;
use alluvion_security::{acl::Caller, quota::Traffic};

use super::{Context, Frame, alluvion::frame};

fn caller(context: &Context) -> Result<Caller<'_>, SearchError> {
    let user = context.session.user.get().ok_or(SearchError::Denied)?;
    Ok(Caller { user, host: context.session.client.ip().to_canonical() })
}

pub(super) async fn records(context: &Context, query: &Query) -> anyhow::Result<Frame> {
    let result = async { context.broker.search(caller(context)?, query).await }.await;
    let answer = result.as_ref().map(|(found, _)| found);
    let frame = frame(context, answer.map_err(|error| error.to_string()))?;
    context.throttle_ms(Traffic::Fetch, frame.bytes.len());
    let mut memory = result.ok().map(|(_, memory)| memory);
    memory.iter_mut().for_each(|memory| memory.shrink_to(frame.bytes.len()));
    Ok(Frame { memory, ..frame })
}

pub(super) async fn files(context: &Context, topic: &str) -> anyhow::Result<Frame> {
    let result = async { context.broker.search_files(caller(context)?, topic).await }.await;
    frame(context, result.map_err(|error| error.to_string()))
}

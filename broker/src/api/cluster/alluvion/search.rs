//! The searches in our own request. They need `read` on the topic, and count as fetched bytes.

use alluvion_protocol::search::Query;

use super::frame;
use crate::api::{Frame, prelude::*};

fn demand_read(context: &Context, topic: &str) -> Result<(), String> {
    let allowed = context.demand(Operation::Read, (Kind::Topic, topic));
    allowed.map_err(|_| "this needs an ACL that allows read on the topic".to_owned())
}

pub(super) async fn records(context: &Context, query: &Query) -> anyhow::Result<Frame> {
    let search = async {
        demand_read(context, &query.topic)?;
        context.broker.searcher.search(query).await.map_err(|error| error.to_string())
    };
    let result = search.await;
    let frame = frame(context, result.as_ref().map(|(found, _)| found).map_err(String::clone))?;
    context.throttle_ms(Traffic::Fetch, frame.bytes.len());
    // A client that is slow to read must not keep its turn from other searches.
    let mut memory = result.ok().map(|(_, memory)| memory.alone());
    memory.iter_mut().for_each(|memory| memory.shrink_to(frame.bytes.len()));
    Ok(Frame { memory, ..frame })
}

pub(super) async fn files(context: &Context, topic: &str) -> anyhow::Result<Frame> {
    let list = async {
        demand_read(context, topic)?;
        context.broker.searcher.files(topic).await.map_err(|error| error.to_string())
    };
    frame(context, list.await)
}

//! Finishes requests in order and writes their replies, one at a time. So a client that reads
//! nothing holds one reply, and not for long.

use std::{sync::Arc, time::Duration};

use alluvion_runtime::{Budget, Stream};
use anyhow::{Context, ensure};
use bytes::Buf;
use tokio::{
    io::{AsyncWriteExt, WriteHalf},
    sync::mpsc,
    time::{Instant, timeout},
};

use super::{STALL, STALL_UNDER_PRESSURE, STEP_BYTES};
use crate::{
    Broker,
    api::{Frame, Reply},
    session::Session,
};

/// A reply that takes longer than this stops sharing the cache's memory, and is counted.
const UNSHARE_AFTER: Duration = Duration::from_secs(1);

type Writer = WriteHalf<Box<dyn Stream>>;

pub(super) async fn replies(
    broker: Arc<Broker>,
    mut writer: Writer,
    mut queue: mpsc::UnboundedReceiver<Reply>,
    session: Arc<Session>,
) -> anyhow::Result<()> {
    let written = async {
        while let Some(reply) = queue.recv().await {
            let frame = reply
                .await
                .inspect_err(|error| tracing::error!(%error, "cannot encode a reply"))?;
            session.check_credential(&broker.access)?;
            if let Some(frame) = frame {
                send(&broker.budget, &session, &mut writer, frame).await?;
            }
            let mut pace = session.pace.lock();
            (pace.unanswered, pace.answered) = (pace.unanswered - 1, Instant::now());
        }
        anyhow::Ok(timeout(STALL, writer.shutdown()).await??)
    };
    let result = tokio::select! {
        biased;
        result = written => result,
        result = session.revoked(&broker.access) => result,
    };
    if let Err(error) = &result
        && !error.is::<std::io::Error>()
        && broker.access.may_log()
    {
        let (client, user) = (session.client, session.user.get());
        tracing::warn!(%client, user, %error, "closing a connection");
    }
    session.order.close();
    result
}

async fn send(
    budget: &Budget,
    session: &Session,
    writer: &mut Writer,
    frame: Frame,
) -> anyhow::Result<()> {
    const UNREAD: &str = "the client does not read its replies";
    let Frame { mut bytes, mut memory } = frame;
    if let Ok(written) = timeout(UNSHARE_AFTER, writer.write_all_buf(&mut bytes)).await {
        written?;
    }
    bytes.unshare();
    if memory.is_none() && bytes.remaining() > STEP_BYTES {
        let counted = bytes.remaining().min(budget.replies.capacity_bytes() / 2);
        memory = Some(budget.replies.try_reserve(counted).context(UNREAD)?);
    }
    let mut moved = Instant::now();
    while bytes.has_remaining() {
        let before = bytes.remaining();
        let step = async {
            while bytes.remaining() > before.saturating_sub(STEP_BYTES) {
                ensure!(writer.write_buf(&mut bytes).await? > 0, "the socket has closed");
            }
            Ok(())
        };
        match timeout(STALL_UNDER_PRESSURE, step).await {
            Ok(written) => written?,
            Err(_) => {
                let blocks_others = (memory.is_some() && budget.replies.is_exhausted())
                    || (session.requests.used_bytes() > 0 && budget.requests.is_exhausted())
                    || (session.decoded.used_bytes() > 0 && budget.decoded.is_exhausted());
                ensure!(!blocks_others, UNREAD);
            }
        }
        moved = if bytes.remaining() < before { Instant::now() } else { moved };
        ensure!(moved.elapsed() < STALL, UNREAD);
    }
    // TLS keeps the last of what it is given.
    Ok(timeout(STALL, writer.flush()).await.context(UNREAD)??)
}

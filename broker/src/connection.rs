//! A client's connection. One half reads and admits requests while earlier ones wait; the other
//! finishes them, and replies in order.

use std::{io, sync::Arc, time::Duration};

use alluvion_config::Listener;
use alluvion_runtime::{Pool, Reservation, Stream};
use anyhow::ensure;
use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::ApiKey;
use metrics::gauge;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf},
    sync::mpsc,
    time::{Instant, sleep, timeout, timeout_at},
};

use crate::{
    Broker,
    api::{self, Frame, Reply, Session},
};

/// An API key, a version and a correlation id.
const MIN_FRAME_BYTES: usize = 8;
/// What a request takes while it waits, beyond its own bytes.
const REQUEST_OVERHEAD_BYTES: usize = 1 << 10;
/// Small requests other than Produce count against this, for each connection. They must not wait
/// behind producers that a slow store has stalled.
const OWN_POOL_BYTES: usize = 128 << 10;
/// A client is cut off if it takes nothing of a reply for this long, or if a request, which holds
/// memory from its first byte, comes this much later than it would at the slowest pace.
const STALL: Duration = Duration::from_secs(30);
const MIN_BYTES_PER_SECOND: usize = 1 << 20;
/// A reply that takes longer than this stops sharing the cache's memory.
const UNSHARE_AFTER: Duration = Duration::from_secs(1);
/// Closing a socket with unread input resets it, which can destroy replies on their way.
const LINGER: Duration = Duration::from_millis(500);

type Reader = BufReader<ReadHalf<Box<dyn Stream>>>;

pub(crate) async fn accept(
    broker: Arc<Broker>,
    mut socket: Box<dyn alluvion_runtime::Listener>,
    listener: Arc<Listener>,
) {
    let mut stopping = broker.stopping.subscribe();
    loop {
        let accepted = tokio::select! {
            biased;
            _ = stopping.wait_for(|stopping| *stopping) => return,
            accepted = socket.accept() => accepted,
        };
        match accepted {
            Ok((stream, client)) => {
                let session = Arc::new(Session::new(client, listener.clone()));
                broker.services.runtime.spawn(serve(broker.clone(), stream, session))
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn serve(broker: Arc<Broker>, stream: Box<dyn Stream>, session: Arc<Session>) {
    let connections = gauge!("alluvion_connections");
    connections.increment(1);
    let mut stopping = broker.stopping.subscribe();
    let (reader, writer) = tokio::io::split(stream);
    let mut reader = BufReader::new(reader);
    let (replies, queue) = mpsc::unbounded_channel();
    let written = broker.services.runtime.start(write_replies(writer, queue, session.clone()));
    tokio::select! {
        biased;
        _ = stopping.wait_for(|stopping| *stopping) => {}
        () = session.lane.closed() => {}
        result = admit_requests(&broker, &session, &mut reader, replies) => match result {
            Err(error) if !error.is::<io::Error>() => {
                tracing::warn!(client = %session.client, error = ?format!("{error:#}"), "closing a connection after a bad request");
            }
            _ => {}
        },
    }
    session.lane.close();
    if written.await.is_ok() {
        let _ = timeout(LINGER, tokio::io::copy_buf(&mut reader, &mut tokio::io::sink())).await;
    }
    connections.decrement(1);
}

/// May be dropped at any point where it waits: a request is admitted whole or not at all.
async fn admit_requests(
    broker: &Arc<Broker>,
    session: &Arc<Session>,
    reader: &mut Reader,
    replies: mpsc::UnboundedSender<Reply>,
) -> anyhow::Result<()> {
    let own_pool = Pool::new(OWN_POOL_BYTES);
    loop {
        let (frame, memory) = read_frame(broker, &own_pool, reader).await?;
        let reply = api::admit(broker.clone(), session.clone(), frame, memory).await?;
        if replies.send(reply).is_err() {
            return Ok(());
        }
    }
}

async fn read_frame(
    broker: &Broker,
    own_pool: &Pool,
    reader: &mut Reader,
) -> anyhow::Result<(Bytes, Reservation)> {
    let (size, limit) =
        (reader.read_u32().await? as usize, broker.services.settings.request_max_bytes);
    ensure!(
        (MIN_FRAME_BYTES..=limit).contains(&size),
        "a frame of {size} bytes, with socket.request.max.bytes at {limit}"
    );
    let key = timeout(STALL, reader.read_i16()).await??;
    let is_small = key != ApiKey::Produce as i16 && size <= OWN_POOL_BYTES / 2;
    let pool = if is_small { own_pool } else { &broker.services.budget.requests };
    let memory = pool.reserve(size + REQUEST_OVERHEAD_BYTES).await;
    let mut frame = Vec::with_capacity(size);
    frame.put_i16(key);
    let deadline =
        Instant::now() + STALL + Duration::from_secs((size / MIN_BYTES_PER_SECOND) as u64);
    while let left @ 1.. = size - frame.len() {
        if timeout_at(deadline, reader.read_buf(&mut (&mut frame).limit(left))).await?? == 0 {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
    }
    Ok((frame.into(), memory))
}

async fn write_replies(
    mut writer: WriteHalf<Box<dyn Stream>>,
    mut queue: mpsc::UnboundedReceiver<Reply>,
    session: Arc<Session>,
) -> anyhow::Result<()> {
    let written = async {
        while let Some(reply) = queue.recv().await {
            let frame = reply
                .await
                .inspect_err(|error| tracing::error!(%error, "cannot encode a reply"))?;
            let Some(Frame { mut bytes, memory: _memory }) = frame else { continue };
            if let Ok(written) = timeout(UNSHARE_AFTER, writer.write_all_buf(&mut bytes)).await {
                written?;
            }
            bytes.unshare();
            while bytes.has_remaining() {
                ensure!(
                    timeout(STALL, writer.write_buf(&mut bytes)).await?? > 0,
                    "the socket has closed"
                );
            }
        }
        Ok(writer.shutdown().await?)
    };
    let result = written.await;
    session.lane.close();
    result
}

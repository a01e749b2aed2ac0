//! An established link: requests, replies and notices in both directions, batched, with pings.
//!
//! A frame is a 4-byte size, a CRC-32C of its body, a kind, an 8-byte request number, and the body.
//! A ping has its sender's wall clock in the place of that number, and a stamp its count of writes.
//! From version 2 on, a ping's body lists the brokers that its sender is directly linked with.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use alluvion_protocol::{
    BootId, DiskId, NodeId, Stamp,
    envelope::{self, checksum},
};
use alluvion_runtime::Stream;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use metrics::counter;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf},
    sync::{mpsc, oneshot, watch},
    time::{Instant, timeout, timeout_at},
};

use super::{Greeting, Peers};

const PING_INTERVAL: Duration = Duration::from_millis(400);
/// A peer that has sent nothing for this long is taken for dead.
const SILENCE: Duration = Duration::from_millis(2500);
const HEADER_BYTES: usize = 17;
const BATCH_BYTES: usize = 64 << 10;

const PING: u8 = 0;
const NOTICE: u8 = 1;
const REQUEST: u8 = 2;
const REPLY: u8 = 3;
const STAMP: u8 = 4;

type Frame = (u8, u64, Bytes);

pub(super) struct Link {
    pub peer: NodeId,
    pub disk: DiskId,
    /// `None` if the peer sends no stamps.
    pub boot: Option<BootId>,
    pub dialer: NodeId,
    /// The broker that the link goes through, if any.
    pub relay: Option<NodeId>,
    pub since: Instant,
    outgoing: mpsc::UnboundedSender<Frame>,
    /// `None` once the link has closed.
    waiting: Mutex<Option<BTreeMap<u64, oneshot::Sender<Bytes>>>>,
    next_number: AtomicU64,
    closed: watch::Sender<bool>,
    /// The peer's wall clock in its last ping, and when that came.
    clock: Mutex<Option<(i64, Instant)>>,
    /// The brokers that the peer could relay to, as of its last ping.
    reached: Mutex<Vec<NodeId>>,
}

/// Forgets a request whose caller has given up.
struct Waiting<'a>(&'a Link, u64);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.take_waiter(self.1);
    }
}

impl Link {
    pub fn start(
        peers: Arc<Peers>,
        stream: Box<dyn Stream>,
        greeting: &Greeting,
        dialer: NodeId,
    ) -> Arc<Self> {
        let (outgoing, queue) = mpsc::unbounded_channel();
        let link = Arc::new(Self {
            peer: greeting.node,
            disk: greeting.disk,
            boot: greeting.run.map(|run| run.boot),
            dialer,
            relay: greeting.route.relay(),
            since: Instant::now(),
            outgoing,
            waiting: Mutex::new(Some(BTreeMap::new())),
            next_number: AtomicU64::new(0),
            closed: watch::Sender::new(false),
            clock: Mutex::new(None),
            reached: Mutex::default(),
        });
        let this = link.clone();
        peers.runtime.clone().spawn(async move {
            let (reader, writer) = tokio::io::split(stream);
            let result = tokio::select! {
                biased;
                () = this.closed() => Ok(()),
                result = write_loop(writer, queue, &peers, this.peer) => result,
                result = this.read_loop(&peers, reader) => result,
            };
            peers.unlink(&this, &result.err().map(|error| error.to_string()).unwrap_or_default());
        });
        link
    }

    pub async fn call(&self, request: Bytes) -> Option<Bytes> {
        let (sender, reply) = oneshot::channel();
        let waiting = Waiting(self, self.next_number.fetch_add(1, Ordering::Relaxed));
        self.waiting.lock().as_mut()?.insert(waiting.1, sender);
        self.outgoing.send((REQUEST, waiting.1, request)).ok()?;
        reply.await.ok()
    }

    pub fn notify(&self, notice: Bytes) {
        let _ = self.outgoing.send((NOTICE, 0, notice));
    }

    pub fn now_ms(&self) -> Option<i64> {
        self.clock.lock().map(|(ms, at)| ms.saturating_add(at.elapsed().as_millis() as i64))
    }

    pub fn reaches(&self, node: NodeId) -> bool {
        self.reached.lock().contains(&node)
    }

    pub fn close(&self) {
        self.waiting.lock().take();
        self.closed.send_replace(true);
    }

    pub async fn closed(&self) {
        let _ = self.closed.subscribe().wait_for(|closed| *closed).await;
    }

    fn take_waiter(&self, number: u64) -> Option<oneshot::Sender<Bytes>> {
        self.waiting.lock().as_mut()?.remove(&number)
    }

    async fn read_loop(
        self: &Arc<Self>,
        peers: &Peers,
        mut reader: ReadHalf<Box<dyn Stream>>,
    ) -> io::Result<()> {
        let mut buffer = BytesMut::new();
        loop {
            buffer.reserve(BATCH_BYTES);
            if timeout(SILENCE, reader.read_buf(&mut buffer)).await?? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            while let Some(mut header) = buffer.get(..HEADER_BYTES) {
                let (size, crc) = (header.get_u32() as usize, header.get_u32());
                let (kind, number) = (header.get_u8(), header.get_u64());
                let Some(body) = buffer.get(HEADER_BYTES..HEADER_BYTES + size) else { break };
                if checksum(body) != crc {
                    return Err(io::Error::other("a frame's checksum does not match"));
                }
                let body = buffer.split_to(HEADER_BYTES + size).freeze().split_off(HEADER_BYTES);
                self.receive(peers, (kind, number, body));
            }
        }
    }

    fn receive(self: &Arc<Self>, peers: &Peers, (kind, number, body): Frame) {
        match (kind, peers.handler.get()) {
            (PING, _) => {
                *self.clock.lock() = Some((number as i64, Instant::now()));
                *self.reached.lock() = envelope::decode(&body).unwrap_or_default();
            }
            (STAMP, _) if let Some(boot) = self.boot => {
                peers.hear(boot, Stamp { node: self.peer, disk: self.disk, writes: number })
            }
            (NOTICE, _) => peers.deliver(self, |handler| handler.notice(self.peer, &body)),
            (REQUEST, Some(handler)) => {
                let (reply, outgoing) = (handler.request(self.peer, body), self.outgoing.clone());
                peers
                    .runtime
                    .spawn(async move { drop(outgoing.send((REPLY, number, reply.await))) });
            }
            (REPLY, _) => drop(self.take_waiter(number).map(|waiter| waiter.send(body))),
            _ => {}
        }
    }
}

fn put_frame(batch: &mut Vec<u8>, (kind, number, body): Frame) -> io::Result<()> {
    batch.put_u32(u32::try_from(body.len()).map_err(io::Error::other)?);
    batch.put_u32(checksum(&body));
    batch.put_u8(kind);
    batch.put_u64(number);
    batch.extend_from_slice(&body);
    Ok(())
}

async fn write_loop(
    mut writer: WriteHalf<Box<dyn Stream>>,
    mut queue: mpsc::UnboundedReceiver<Frame>,
    peers: &Peers,
    peer: NodeId,
) -> io::Result<()> {
    let sent = counter!("alluvion_peer_sent_bytes_total");
    let crossed = counter!("alluvion_cross_zone_bytes_total", "traffic" => "peer");
    let (mut ping_at, mut stamped) = (Instant::now(), 0);
    loop {
        let has_time = ping_at > Instant::now();
        let queued = if has_time { timeout_at(ping_at, queue.recv()).await.ok() } else { None };
        let mut next = queued.unwrap_or_else(|| {
            ping_at = Instant::now() + PING_INTERVAL;
            Some((PING, peers.runtime.now_ms() as u64, envelope::encode(&peers.directly_linked())))
        });
        // The other partitions of a window are about to send theirs, and all can share one write.
        tokio::task::yield_now().await;
        let mut batch = Vec::new();
        while let Some(frame) = next {
            let writes = peers.config.wal.writes();
            if std::mem::replace(&mut stamped, writes) != writes {
                put_frame(&mut batch, (STAMP, writes, Bytes::new()))?;
            }
            peers.sent_messages.fetch_add((frame.0 != PING).into(), Ordering::Relaxed);
            put_frame(&mut batch, frame)?;
            next = if batch.len() < BATCH_BYTES { queue.try_recv().ok() } else { None };
        }
        writer.write_all(&batch).await?;
        writer.flush().await?;
        sent.increment(batch.len() as u64);
        let is_far = peers.far.read().get(&peer) == Some(&true);
        crossed.increment(if is_far { batch.len() as u64 } else { 0 });
    }
}

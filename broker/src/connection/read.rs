//! Reads a request, so that one which is announced and never sent keeps no memory from others.

use std::{io, time::Duration};

use alluvion_runtime::{Pool, Reservation, Stream};
use anyhow::{Context, ensure};
use bytes::{BufMut, Bytes};
use kafka_protocol::messages::ApiKey;
use tokio::{
    io::{AsyncReadExt, BufReader, ReadHalf},
    time::{Instant, timeout, timeout_at},
};

use super::{STALL, STALL_UNDER_PRESSURE, STEP_BYTES};
use crate::{Broker, session::Session};

/// Before a login, no frame is larger. After it, one that is no larger and not Produce counts
/// against the connection's own pool: it must not wait behind producers that a slow store stalls.
const SMALL_BYTES: usize = 64 << 10;
/// So much of a frame must have come before memory is set aside for the rest.
const DEPOSIT_BYTES: usize = 8 << 10;
/// What a request takes while it waits, beyond its own bytes.
const OVERHEAD_BYTES: usize = 1 << 10;
/// A sender that takes longer over one step loses the memory that was set aside for it.
const BRISK_STEP: Duration = Duration::from_millis(100);
const MIN_BYTES_PER_SECOND: usize = 1 << 20;
const TOO_SLOW: &str = "the rest of a request did not come in time";

pub(super) type Reader = BufReader<ReadHalf<Box<dyn Stream>>>;

pub(super) async fn frame(
    broker: &Broker,
    session: &Session,
    reader: &mut Reader,
) -> anyhow::Result<(Bytes, Reservation)> {
    let size = timeout(STALL, reader.read_u32()).await.context(TOO_SLOW)?? as usize;
    // The first bytes of a TLS record.
    ensure!(size >> 16 != 0x1603, "the client speaks TLS, and this listener does not");
    let limits = [
        (session.user.get().map_or(SMALL_BYTES, |_| usize::MAX), "the limit before a login"),
        (broker.settings.request_max_bytes, "socket.request.max.bytes"),
        (session.requests.capacity_bytes(), "a connection's share of memory.limit.bytes"),
    ];
    for (limit, name) in limits {
        ensure!(size <= limit, "a frame of {size} bytes, with {name} at {limit}");
    }
    let mut frame = Vec::new();
    let deposit = size.min(DEPOSIT_BYTES);
    timeout(STALL, fill(reader, &mut frame, deposit, deposit)).await.context(TOO_SLOW)??;
    let is_produce = frame.starts_with(&(ApiKey::Produce as i16).to_be_bytes());
    let memory = if size <= SMALL_BYTES && (!is_produce || session.user.get().is_none()) {
        let memory = session.own.reserve(size + OVERHEAD_BYTES).await;
        timeout(STALL, fill(reader, &mut frame, size, size)).await.context(TOO_SLOW)??;
        memory
    } else {
        let share = session.requests.reserve(size + OVERHEAD_BYTES).await;
        rest(&broker.budget.requests, reader, &mut frame, size).await?.with(share)
    };
    Ok((frame.into(), memory))
}

/// Reads until `frame` has `least` bytes, and no further than `most`.
async fn fill(
    reader: &mut Reader,
    frame: &mut Vec<u8>,
    least: usize,
    most: usize,
) -> io::Result<()> {
    frame.reserve_exact(most - frame.len());
    while frame.len() < least.min(most) {
        let left = most - frame.len();
        if reader.read_buf(&mut (&mut *frame).limit(left)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

/// A brisk sender has all its memory at once, since frames that each held a part could deadlock. A
/// slow one has at most twice what it has sent.
async fn rest(
    pool: &Pool,
    reader: &mut Reader,
    frame: &mut Vec<u8>,
    size: usize,
) -> anyhow::Result<Reservation> {
    let (mut memory, mut room) = (pool.reserve(size + OVERHEAD_BYTES).await, size);
    let deadline =
        Instant::now() + STALL + Duration::from_secs((size / MIN_BYTES_PER_SECOND) as u64);
    let mut is_brisk = true;
    while frame.len() < size {
        if frame.len() == room {
            let more = room.min(size - room);
            memory.merge(timeout_at(deadline, pool.reserve(more)).await.context(TOO_SLOW)?);
            room += more;
        }
        let patience = if is_brisk { BRISK_STEP } else { STALL_UNDER_PRESSURE };
        match timeout(patience, fill(reader, frame, frame.len() + STEP_BYTES, room)).await {
            Ok(filled) => filled?,
            Err(_) if is_brisk => {
                (is_brisk, room) = (false, size.min(2 * frame.len()));
                frame.shrink_to(room);
                memory.shrink_to(room + OVERHEAD_BYTES);
            }
            Err(_) => ensure!(!pool.is_exhausted(), TOO_SLOW),
        }
        ensure!(frame.len() == size || Instant::now() < deadline, TOO_SLOW);
    }
    Ok(memory)
}

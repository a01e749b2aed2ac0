//! Makes a batch for each partition of what has been read meanwhile. It numbers their records, so
//! that a retry is not written twice.

use std::collections::BTreeMap;

use alluvion_protocol::{ProducerId, batch::Producer, builder::BatchBuilder, compression::Codec};
use tokio::sync::mpsc;

use super::{input::Piece, wave::Batches};

/// Under Kafka's default `max.message.bytes`.
const ROUND_BYTES: usize = 1_000_000;
const PIECES_AHEAD: usize = 256;

pub struct Rounds {
    pieces: mpsc::Receiver<Piece>,
    /// It has been received, and begins the next round.
    held: Option<Piece>,
    id: ProducerId,
    codec: Codec,
    /// The next sequence number of each partition.
    sequences: Vec<i32>,
    /// The partition for records that could go anywhere.
    turn: u32,
}

impl Rounds {
    pub fn new(id: ProducerId, codec: Codec, partitions: u32) -> (mpsc::Sender<Piece>, Self) {
        let ((sender, pieces), sequences) =
            (mpsc::channel(PIECES_AHEAD), vec![0; partitions as usize]);
        (sender, Self { pieces, held: None, id, codec, sequences, turn: 0 })
    }

    /// With the bytes of input that it stands for. `None` at the end.
    pub async fn next(&mut self) -> Option<(u64, Batches)> {
        if self.held.is_none() {
            self.held = self.pieces.recv().await;
        }
        self.ready()
    }

    /// As [`Self::next`], without waiting.
    pub fn ready(&mut self) -> Option<(u64, Batches)> {
        let (mut builders, mut bytes, mut input_bytes) =
            (BTreeMap::<u32, BatchBuilder>::new(), 0, 0);
        while let Some(piece) = self.held.take().or_else(|| self.pieces.try_recv().ok()) {
            if bytes > 0 && bytes + piece.bytes > ROUND_BYTES {
                self.held = Some(piece);
                break;
            }
            (bytes, input_bytes) = (bytes + piece.bytes, input_bytes + piece.input_bytes);
            for (record, partition) in &piece.records {
                builders.entry(partition.unwrap_or(self.turn)).or_default().push(record);
            }
        }
        builders.first_key_value()?;
        self.turn = (self.turn + 1) % self.sequences.len() as u32;
        let batches = builders.into_iter().map(|(partition, batch)| {
            let (next, count) = (&mut self.sequences[partition as usize], batch.count());
            let producer = Producer { id: self.id, epoch: 0, base_sequence: *next };
            *next = next.wrapping_add(count) & i32::MAX;
            (partition as i32, (batch.finish(self.codec, Some(producer)), count))
        });
        Some((input_bytes, batches.collect()))
    }
}

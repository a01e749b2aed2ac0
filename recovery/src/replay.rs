//! Works out from the bucket alone what partitions held: the L1 files that no checkpoint has, and the
//! batches that are still in L0. Restores and rebuilds share it.

pub(crate) mod objects;
pub(crate) mod strays;
pub(crate) mod tail;

//! A batch's way in: a window or the inline path, an upload, and its partition's queue to Raft.

pub mod grants;
mod lanes;
pub mod markers;
pub mod mode;
pub mod order;
pub mod outcomes;
pub mod queue;
pub mod uncopied;
mod window;
pub mod writer;

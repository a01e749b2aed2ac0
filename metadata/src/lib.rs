//! The replicated state. These machines read no clock and make no request: time and ids arrive in
//! their commands, so every replica reaches the same state.

pub mod checkpoints;
pub mod controller;
pub mod copy_on_write;
pub mod metastore;
pub mod partition;
pub mod view;

//! The replicated state. These machines read no clock and make no request: time and ids arrive in
//! their commands, so every replica reaches the same state.

pub mod checkpoints;
pub mod controller;
pub mod metastore;
pub mod partition;
pub mod view;

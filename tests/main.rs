//! The end-to-end tests: one binary, so that there is one to link. Those that need more than Rust
//! are ignored by default, and `make compat` runs them.

#![allow(clippy::disallowed_methods)]

mod compat;
mod differential;
mod librdkafka;

//! The end-to-end tests: one binary, so that there is one to link. Those that need more than Rust
//! are ignored by default, and `make compat` or `make ecosystem` runs them.

#![allow(clippy::disallowed_methods)]

#[macro_use]
extern crate alluvion_harness;

mod admin;
mod bad_input;
mod bucket;
mod chaos;
mod clouds;
mod cluster;
mod commands;
mod compat;
mod console;
mod crashes;
mod differential;
mod dist;
mod ecosystem;
mod erasure;
mod examples;
mod groups;
mod librdkafka;
mod listeners;
mod mirrors;
mod mistakes;
mod monitoring;
mod operations;
mod readme;
mod relief;
mod requests;
mod s3_faults;
mod samples;
mod schemas;
mod search;
mod security;
mod settings;
mod shares;
mod simulation;
mod startup;
mod tables;
mod transactions;
mod tutorial;
mod upgrade;

//! Real clients and real stores, which `tests/compat/install` puts in place.

mod clients;
mod duckdb;
mod kafka_go;
pub mod program;
mod schemas;
mod shares;
mod stores;
mod tables;
pub mod text;
mod text_file;
pub mod tools;

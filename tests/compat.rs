//! Real clients and real stores, which `tests/compat/install` puts in place.

mod clients;
pub mod program;
mod stores;
pub mod text;
mod text_file;
mod tools;

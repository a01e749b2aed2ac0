//! Real clients and real stores, which `tests/compat/install` puts in place.

mod clients;
mod program;
mod stores;
mod text;
mod text_file;
mod tools;

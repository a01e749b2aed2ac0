//! Version 2 of Iceberg's format, as far as we write it. Nothing here does I/O.

mod avro;
pub mod manifest;
pub mod metadata;
pub mod spec;
pub mod types;

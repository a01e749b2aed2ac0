//! Frameworks whose producers nobody has tuned, for `make ecosystem` and for the benchmarks.

mod debezium;
mod mirror_maker;
mod postgres;
pub mod spark;

pub use debezium::Debezium;
pub use mirror_maker::MirrorMaker;
pub use postgres::Postgres;

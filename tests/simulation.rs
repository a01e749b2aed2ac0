//! Whole brokers in one thread, on virtual time: the real state machines and openraft, over a
//! simulated machine, network and store. A seed decides everything that happens.

mod changelogs;
mod cleaning;
mod clocks;
mod cluster;
mod faults;
mod fences;
mod gaps;
mod host;
mod limits;
mod links;
mod mirrors;
mod mistakes;
mod modes;
mod network;
mod pace;
mod promises;
mod queue;
mod relief;
mod restores;
mod retries;
mod scale;
mod schemas;
mod search;
mod stages;
mod store;
mod store_faults;
mod tables;
mod transactions;
mod transactors;
mod trimming;
mod windows;
mod workload;
mod world;
mod write_behind;

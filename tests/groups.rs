//! Consumer groups and offsets, on real processes.

mod clients;
mod commands;
mod failover;
mod member;
pub mod requests;
mod rules;

/// Groups form at once, and members soon hear of a change.
const PROMPT: &[&str] = &[
    "group.initial.rebalance.delay.ms=0",
    // librdkafka drops an answer that takes longer than this.
    "group.consumer.heartbeat.interval.ms=2s",
    "group.consumer.assignment.interval.ms=0",
    "offsets.topic.num.partitions=3",
];

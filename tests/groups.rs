//! Consumer groups and offsets, on real processes.

mod requests;
mod rules;

/// Groups form at once, and members soon hear of a change.
const PROMPT: &[&str] = &[
    "group.initial.rebalance.delay.ms=0",
    "group.consumer.heartbeat.interval.ms=100",
    "group.consumer.assignment.interval.ms=0",
    "offsets.topic.num.partitions=3",
];

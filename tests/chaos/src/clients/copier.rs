//! Copies one partition to another exactly once, with its position in its transactions.

use std::{sync::mpsc, thread, time::Duration};

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{Consumer, ConsumerGroupMetadata},
    error::KafkaResult,
    producer::Producer,
};

use super::{
    Role,
    readers::Reader,
    writers::{Writer, judge_end},
};
use crate::stage::REQUEST_LIMIT;

pub fn run(role: Role) {
    while !role.stage.is_over() {
        live(&role).unwrap_or_else(|error| judge_end(&role, &error));
    }
}

/// librdkafka can ignore its timeout here, and wait for ever with no request outstanding, when a
/// broker has just dropped out of the metadata. So the call gets a thread that can be left behind.
fn send_offsets(
    writer: &Writer,
    position: TopicPartitionList,
    group: ConsumerGroupMetadata,
) -> bool {
    let (producer, (sender, result)) = (writer.producer.clone(), mpsc::channel());
    thread::spawn(move || {
        sender.send(producer.send_offsets_to_transaction(&position, &group, REQUEST_LIMIT))
    });
    matches!(result.recv_timeout(REQUEST_LIMIT + Duration::from_secs(1)), Ok(Ok(())))
}

fn live(role: &Role) -> KafkaResult<()> {
    let (stage, [source, copies]) = (&role.stage, &role.targets[..]) else { unreachable!() };
    let mut writer = Writer::transactional(role)?;
    let mut random = stage.generator();
    while !stage.is_over() {
        // A new consumer has only the committed offset to go by.
        let reader = Reader::assigned(role, &[], &[(source, Offset::Stored)]);
        let (mut has_committed, mut next) = (true, 0);
        while has_committed && !stage.is_over() && !reader.may_have_given_up() {
            let (began, mut batch) = (stage.now(), Vec::new());
            while stage.now() < began + Duration::from_millis(500) {
                // The checker judges a consumer that goes back.
                let read = reader.next().filter(|read| read.offset >= next);
                batch.extend(read.inspect(|read| next = read.offset + 1));
            }
            let Some(last) = batch.last() else { continue };
            let mut position = TopicPartitionList::new();
            position.add_partition_offset(
                &source.topic,
                source.partition,
                Offset::Offset(last.offset + 1),
            )?;
            let (group, commits) = (
                reader.consumer.group_metadata().unwrap(),
                rand::RngExt::random_bool(&mut random, 0.9),
            );
            has_committed = writer.transact(|writer| {
                batch.iter().all(|read| writer.send(copies, Some(read.id)))
                    && send_offsets(writer, position, group)
                    && commits
            })?;
            if has_committed {
                stage.progressed(role.name, source.log, last.sent_at);
                stage.progressed(role.name, copies.log, last.sent_at);
            }
        }
    }
    Ok(())
}

//! The subscriptions and assignments that classic consumers exchange, which the protocol itself
//! treats as opaque bytes.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_protocol::{TopicId, frame};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::{
    messages::{
        ConsumerProtocolAssignment, ConsumerProtocolSubscription,
        consumer_protocol_assignment::TopicPartition,
    },
    protocol::{Decodable, Encodable, Message},
};

use crate::{Topics, records::Partition, turn::text};

/// The protocol type of groups whose members send these.
pub(crate) const CONSUMER: &str = "consumer";

/// A later version only adds fields, so it reads as the last that we know.
fn version(bytes: &mut Bytes) -> Option<i16> {
    let version = bytes.try_get_i16().ok().filter(|version| *version >= 0)?;
    Some(version.min(ConsumerProtocolSubscription::VERSIONS.max))
}

fn decode<T: Decodable>(bytes: &Bytes) -> Option<T> {
    let mut bytes = bytes.clone();
    let version = version(&mut bytes)?;
    frame::decode(&mut bytes, version).ok()
}

pub(crate) fn subscription(bytes: &Bytes) -> Option<ConsumerProtocolSubscription> {
    decode(bytes)
}

/// Reads no more than every version has, since some clients get the rest wrong.
pub(crate) fn subscribed_topics(bytes: &Bytes) -> Option<Vec<String>> {
    let mut bytes = bytes.clone();
    version(&mut bytes)?;
    let subscription: ConsumerProtocolSubscription = frame::decode(&mut bytes, 0).ok()?;
    Some(subscription.topics.iter().map(|topic| topic.to_string()).collect())
}

pub(crate) fn assignment(bytes: &Bytes) -> Option<ConsumerProtocolAssignment> {
    if bytes.is_empty() { Some(Default::default()) } else { decode(bytes) }
}

/// Leaves out topics that do not exist.
pub(crate) fn partitions<'a>(
    named: impl Iterator<Item = (&'a str, &'a Vec<i32>)>,
    topics: &dyn Topics,
) -> BTreeSet<Partition> {
    let known = named.filter_map(|(name, indexes)| Some((topics.find(name)?.0, indexes)));
    known.flat_map(|(id, indexes)| indexes.iter().map(move |index| (id, *index))).collect()
}

pub(crate) fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a Partition>,
) -> BTreeMap<TopicId, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions
        .into_iter()
        .for_each(|(topic, index)| topics.entry(*topic).or_default().push(*index));
    topics
}

/// Encodes an assignment in the version of the member's `subscription`.
pub(crate) fn encode_assignment<'a>(
    partitions: impl IntoIterator<Item = &'a Partition>,
    subscription: &Bytes,
    topics: &dyn Topics,
) -> Bytes {
    let named = by_topic(partitions).into_iter().filter_map(|(id, indexes)| {
        let name = text(topics.name(id)?).into();
        Some(TopicPartition::default().with_topic(name).with_partitions(indexes))
    });
    let assignment = ConsumerProtocolAssignment::default()
        .with_assigned_partitions(named.collect())
        .with_user_data(None);
    let (version, mut bytes) = (version(&mut subscription.clone()).unwrap_or(0), BytesMut::new());
    bytes.put_i16(version);
    assignment.encode(&mut bytes, version).expect("a topic's name fits a string");
    bytes.freeze()
}

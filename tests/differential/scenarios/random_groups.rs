//! Seeded sequences of heartbeats, commits and deletions in one group.

use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::{
    classic::Member,
    commits::{committed, deletion},
    consumer::Consumer,
    random::any_version,
};
use crate::differential::pair::Pair;

const STEPS: usize = 100;
const TOPICS: [&str; 3] = ["a", "b", "c"];

pub async fn run(pair: &mut Pair) {
    let (mut random, group) = (StdRng::seed_from_u64(pair.round), pair.group("g"));
    for topic in TOPICS {
        pair.create(topic, 3, &[]).await;
    }
    // Each has a topic to itself, so that the assignor has no choice to make.
    let mut consumers = TOPICS.map(|topic| Consumer::new(&group, topic));
    for _ in 0..STEPS {
        let which = random.random_range(0..TOPICS.len());
        let (consumer, topic) = (&mut consumers[which], TOPICS[which]);
        let index = random.random_range(0..4);
        match random.random_range(0..100) {
            0..10 => consumer.beat(pair, "join", consumer.join(&[topic])).await,
            10..25 => consumer.acknowledge(pair, "acknowledge").await,
            25..30 => consumer.beat(pair, "heartbeat", consumer.heartbeat()).await,
            30..45 => {
                consumer
                    .beat(pair, "leave", amend!(consumer.heartbeat(), { member_epoch: -1 }))
                    .await
            }
            45..70 => {
                let member = [consumer.as_member(), Member::new(&group)];
                let offsets = [(topic, index, random.random_range(0..1000))];
                let request = member.choose(&mut random).unwrap().commit(pair, &offsets);
                let version = any_version::<OffsetCommitRequest>(pair, &mut random).max(7);
                pair.call_in(version, "commit", &request).await;
            }
            70..88 => {
                let version = any_version::<OffsetFetchRequest>(pair, &mut random);
                let some = [(topic, &[0, 1, 2, 3][..])];
                let some = (version < 2 || random.random()).then_some(&some[..]);
                pair.call_in(version, "fetch", &committed(pair, version, &group, some)).await;
            }
            88..94 => pair.check("delete offsets", &deletion(&group, &[(topic, &[index])])).await,
            94..98 => {
                let request = message!(DeleteGroupsRequest { groups_names: [&*group] });
                pair.check("delete the group", &request).await;
            }
            _ => {
                pair.delete(topic).await;
                pair.create(topic, random.random_range(1..5), &[]).await;
            }
        }
    }
}

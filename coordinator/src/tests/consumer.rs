//! The consumer protocol's timers.

use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, consumer_group_heartbeat_request::TopicPartitions,
};

use super::*;

#[test]
fn an_assignment_is_repeated_until_it_is_acknowledged() {
    let mut rig = Rig::default();
    rig.catalog.set("events", 1);
    let request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(GROUP).into())
        .with_member_id("m".into())
        .with_subscribed_topic_names(Some(vec![text("events").into()]));
    let owned = TopicPartitions::default()
        .with_topic_id(rig.catalog.topics["events"].0.0)
        .with_partitions(vec![0]);
    let mut is_told = |after_ms, epoch, owned| {
        let request = request.clone().with_member_epoch(epoch).with_topic_partitions(owned);
        let caller = rig.caller(1);
        rig.pass(after_ms);
        let answer = rig.run(|it, world| it.consumer_heartbeat(world, &request, &caller));
        answer.unwrap().assignment.is_some()
    };
    assert!(is_told(0, 0, Some(Vec::new())));
    assert!(!is_told(5000, 2, None));
    assert!(is_told(5000, 2, None));
    assert!(!is_told(0, 2, Some(vec![owned])));
    assert!(!is_told(20_000, 2, None));
}

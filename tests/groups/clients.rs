//! librdkafka's consumers against one broker.

use alluvion_harness::{Broker, eventually, load::Load};
use futures::future::join_all;

use super::{
    PROMPT,
    member::{COOPERATIVE, EAGER, Group, RANGE, Settings, UNIFORM, each_has},
    requests::list,
};

#[tokio::test]
async fn members_share_partitions_and_hand_them_over_in_every_protocol() {
    let broker = Broker::started(PROMPT).await;
    broker.cli("topic create events --partitions 4").await;
    let mut load = Load::start(&broker.address(), "events", 4, 200);
    let cases =
        [("eager", EAGER), ("cooperative", COOPERATIVE), ("uniform", UNIFORM), ("range", RANGE)];
    let rebalance = async |(id, settings)| {
        let group = Group::new(&broker.address(), id);
        let first = group.join("events", settings);
        each_has(4, &[&first]).await;
        group.has_read(1).await;
        let second = group.join("events", settings);
        each_has(2, &[&first, &second]).await;
        assert_eq!(first.revocations(), if id == "eager" { 4 } else { 2 }, "{id}");
        first.close().await;
        each_has(4, &[&second]).await;
        (group, second)
    };
    let groups = join_all(cases.map(rebalance)).await;
    load.finish().await;
    for (group, member) in groups {
        group.has_read(load.acks().len()).await;
        member.close().await;
    }
}

#[tokio::test]
async fn a_regex_takes_in_a_new_topic() {
    let broker = Broker::started(PROMPT).await;
    for topic in ["logs-a", "other-logs-a"] {
        broker.cli(&format!("topic create {topic}")).await;
    }
    let member = Group::new(&broker.address(), "readers").join("^logs-.*", UNIFORM);
    each_has(1, &[&member]).await;
    broker.cli("topic create logs-b --partitions 2").await;
    each_has(3, &[&member]).await;
    broker.cli("topic delete logs-a --yes").await;
    each_has(2, &[&member]).await;
    member.close().await;
}

#[tokio::test]
async fn a_static_member_restarts_without_disturbing_the_other() {
    let broker = Broker::started(PROMPT).await;
    broker.cli("topic create events --partitions 4").await;
    let restart = async |(id, settings): (_, Settings)| {
        let group = Group::new(&broker.address(), id);
        let join =
            |name| group.join("events", &[settings, &[("group.instance.id", name)]].concat());
        let stays = join("stays");
        each_has(4, &[&stays]).await;
        let restarts = join("restarts");
        each_has(2, &[&stays, &restarts]).await;
        let revocations = stays.revocations();
        restarts.close().await;
        let restarted = join("restarts");
        each_has(2, &[&stays, &restarted]).await;
        assert_eq!(stays.revocations(), revocations, "{id}");
        join_all([stays.close(), restarted.close()]).await;
    };
    join_all([("classic", EAGER), ("consumer", UNIFORM)].map(restart)).await;
}

#[tokio::test]
async fn a_live_group_moves_to_the_consumer_protocol_and_back() {
    let broker = Broker::started(PROMPT).await;
    broker.cli("topic create events --partitions 6").await;
    let mut load = Load::start(&broker.address(), "events", 6, 200);
    let is = async |state: &str| eventually(state, async || list(&broker).await == [state]).await;
    let group = Group::new(&broker.address(), "mixed");
    let old = [group.join("events", EAGER), group.join("events", EAGER)];
    each_has(3, &old.each_ref()).await;
    group.has_read(1).await;

    let new = group.join("events", UNIFORM);
    each_has(2, &[&old[0], &old[1], &new]).await;
    is("mixed consumer Stable").await;
    new.close().await;
    each_has(3, &old.each_ref()).await;
    is("mixed classic Stable").await;

    load.finish().await;
    group.has_read(load.acks().len()).await;
    join_all(old.map(|member| member.close())).await;
}

//! A topic that is deleted and created again. Nothing acknowledged in one life may show in the next.

use std::{sync::Arc, time::Duration};

use alluvion_harness::{
    PATIENCE,
    kafka::{Requests, name},
};
use futures::{FutureExt, future::join_all};
use kafka_protocol::messages::{
    DeleteTopicsRequest, MetadataRequest, delete_topics_request::DeleteTopicState,
    metadata_request::MetadataRequestTopic,
};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};
use uuid::Uuid;

use super::{Role, readers::read_remains, topics::register, writers::Writer};
use crate::{
    history::Kind,
    stage::{REQUEST_LIMIT, Stage},
};

const NAME: &str = "churn";
const PARTITIONS: i32 = 2;

/// The topic's id, if every member gives the same. It is nil while there is no such topic.
async fn agreed_id(stage: &Stage) -> Option<Uuid> {
    let topic = MetadataRequestTopic::default().with_name(Some(name(NAME)));
    let request = MetadataRequest::default().with_topics(Some(vec![topic]));
    let ask = async |node| {
        let answer = stage.connect(node).await.ok()?.call(12, &request).await.ok()?;
        Some(answer.topics.first()?.topic_id)
    };
    let nodes: Vec<_> = stage.members.lock().keys().copied().collect();
    let ids = timeout(Duration::from_secs(1), join_all(nodes.into_iter().map(ask))).await.ok()?;
    ids[0].filter(|id| ids.iter().all(|other| *other == Some(*id)))
}

/// Deleting goes by id, so a request that arrives late cannot take the new topic.
async fn replace(stage: &Stage, old: Uuid) -> Uuid {
    let topic = DeleteTopicState::default().with_name(None).with_topic_id(old);
    let delete = DeleteTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(5000);
    loop {
        let attempt = async {
            let mut connection = stage.connect(stage.any_member()).await?;
            if !old.is_nil() {
                connection.call(6, &delete).await?;
            }
            connection.create(NAME, PARTITIONS).await
        };
        let _ = timeout(REQUEST_LIMIT, attempt).await;
        match agreed_id(stage).await {
            Some(id) if id != old && !id.is_nil() => return id,
            _ => sleep(Duration::from_millis(500)).await,
        }
    }
}

/// Writes until it is asked for a new life, and reads everything back.
fn live(role: &Role) {
    let (stage, writer) = (&role.stage, Writer::idempotent(role));
    while stage.recreate.notified().now_or_never().is_none() && !stage.is_over() {
        role.targets.iter().for_each(|target| _ = writer.send(target, None));
        std::thread::sleep(Duration::from_millis(200));
    }
    if stage.is_lost() {
        return;
    }
    if let Err(error) = writer.producer.flush(PATIENCE) {
        stage.report(Kind::Unavailable, format!("{NAME}: {error}"));
    }
    for target in &role.targets {
        let end = stage.history.lock().logs[target.log].known_end;
        read_remains(role, target, end);
    }
}

pub async fn run(stage: Arc<Stage>) {
    let (mut id, mut role) = (Uuid::nil(), Role::new(&stage, NAME, &[], &[]));
    while !stage.is_over() {
        // Uploads are in flight as the topic goes.
        let doomed: BaseProducer = role.config(&[]).create().unwrap();
        let send = async {
            loop {
                let _ = doomed.send(BaseRecord::<_, ()>::to(NAME).key("doomed"));
                doomed.poll(Duration::ZERO);
                sleep(Duration::from_millis(20)).await;
            }
        };
        let replaced = async {
            sleep(Duration::from_millis(500)).await;
            replace(&stage, id).await
        };
        id = tokio::select! { id = replaced => id, never = send => never };
        role.targets = register(&stage, NAME, PARTITIONS, &[]);
        let role = role.clone();
        spawn_blocking(move || (drop(doomed), live(&role))).await.unwrap();
    }
}

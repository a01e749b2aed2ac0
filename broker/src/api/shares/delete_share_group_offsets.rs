//! DeleteShareGroupOffsets 0.

use kafka_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic as Topic;

use crate::api::{groups::check_named, prelude::*};

impl Serve for DeleteShareGroupOffsetsRequest {
    const BLOCKS: bool = true;

    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        if let Err(error) = context.demand(Delete, (Kind::Group, &self.group_id)) {
            return Verdict::Refuse(
                Self::Response::default()
                    .with_error_code(error.code())
                    .with_error_message(denial()),
            );
        }
        let denied = context.withhold(&mut self.topics, Read, Kind::Topic, |it| &it.topic_name);
        amend(|_, response: &mut Self::Response| {
            let refused =
                Topic::default().with_error_code(TOPIC_DENIED).with_error_message(denial());
            let refused = denied.map(|topic| refused.clone().with_topic_name(topic.topic_name));
            response.responses.extend(refused.filter(|_| response.error_code == 0));
        })
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        let cluster = broker.controller.image();
        let id_of = |name: &TopicName| cluster.names.get(name.as_str()).copied();
        let ids = self.topics.iter().filter_map(|topic| id_of(&topic.topic_name)).collect();
        let deleted = async {
            check_named(&self.group_id)?;
            broker
                .ask_coordinator(&self.group_id, |it, world, id| {
                    Ok(it.delete_share_offsets(world, id, ids)?)
                })
                .await
        };
        let deleted = match deleted.await.map_err(Failure::explained) {
            Ok(deleted) => BTreeSet::from_iter(deleted),
            Err(failure) => return with_outcome!(Self::Response::default(), Some(&failure)),
        };
        let topics = self.topics.into_iter().map(|asked| {
            let id = id_of(&asked.topic_name).filter(|id| deleted.contains(id));
            let failure = id.is_none().then(|| {
                Failure::new(UnknownTopicOrPartition, "the group has no offsets in such a topic")
            });
            let topic = Topic::default()
                .with_topic_name(asked.topic_name)
                .with_topic_id(id.unwrap_or_default().0);
            with_outcome!(topic, failure.as_ref())
        });
        Self::Response::default().with_responses(topics.collect())
    }
}

register!(Api::plain::<DeleteShareGroupOffsetsRequest>("DeleteShareGroupOffsets"));

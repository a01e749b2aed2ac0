//! What to do next, for the errors that many commands share.

use std::io;

use kafka_protocol::ResponseError::{self, *};

pub fn after(error: &anyhow::Error) -> Option<&'static str> {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    if causes.any(|cause| cause.kind() == io::ErrorKind::ConnectionRefused) {
        return Some("start a broker with `alluvion serve`, or name one with --bootstrap-server");
    }
    Some(match error.downcast_ref::<ResponseError>()? {
        UnknownTopicOrPartition => "`alluvion topic list` shows the topics and their partitions",
        GroupIdNotFound => "`alluvion group list` shows the groups",
        TransactionalIdNotFound => "`alluvion transaction list` shows the ids",
        OffsetOutOfRange => "`alluvion storage status` shows where each partition starts and ends",
        MessageTooLarge => "raise the topic's max.message.bytes with `alluvion topic alter`",
        SaslAuthenticationFailed => "check the user, the password and --sasl-mechanism",
        TopicAuthorizationFailed
        | GroupAuthorizationFailed
        | ClusterAuthorizationFailed
        | TransactionalIdAuthorizationFailed => {
            "log in as a user who may, or have a superuser run `alluvion acl create`"
        }
        KafkaStorageError => "check the store with `alluvion doctor` on a broker's machine",
        LeaderNotAvailable | NotLeaderOrFollower | CoordinatorNotAvailable | RequestTimedOut => {
            "`alluvion cluster status` shows what is down"
        }
        _ => return None,
    })
}

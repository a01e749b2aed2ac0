//! FindCoordinator 0–6, for groups and transactions. The first one creates the offsets topic.

use kafka_protocol::{
    ResponseError::CoordinatorNotAvailable,
    messages::{BrokerId, find_coordinator_response::Coordinator},
};

use crate::api::prelude::*;

/// Groups, and transactional ids.
const KEY_TYPES: [i8; 2] = [0, 1];
const AWAIT_LEADERS_FOR: Duration = Duration::from_secs(3);

impl Serve for FindCoordinatorRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let key_type = self.key_type;
        let demand = |key: &str| match key_type {
            0 => context.demand(Describe, (Kind::Group, key)),
            1 => context.demand(Describe, (Kind::TransactionalId, key)),
            _ => context.demand(ClusterAction, THE_CLUSTER),
        };
        if context.version < 4 {
            return whole(demand(&self.key), |code| {
                let nobody =
                    FindCoordinatorResponse::default().with_node_id(BrokerId(-1)).with_port(-1);
                nobody.with_error_code(code).with_error_message(denial())
            });
        }
        let mut refused = Vec::new();
        self.coordinator_keys.retain(|key| {
            let Err(error) = demand(key) else { return true };
            let nobody = Coordinator::default().with_node_id(BrokerId(-1)).with_port(-1);
            refused.push(nobody.with_key(key.clone()).with_error_code(error.code()));
            false
        });
        amend(|_, response: &mut Self::Response| response.coordinators.extend(refused))
    }

    async fn serve(self, context: &Context) -> Self::Response {
        let (broker, version) = (&context.broker, context.version);
        let keys = if version < 4 { vec![self.key] } else { self.coordinator_keys };
        if KEY_TYPES.contains(&self.key_type) && !keys.is_empty() {
            let _ = broker.controller.create_offsets_topic().await;
            // Some admin clients ask only a few times in quick succession.
            let partitions =
                keys.iter().filter_map(|key| broker.coordinators.partition_of(key)).collect();
            let _ = timeout(AWAIT_LEADERS_FOR, broker.elected(partitions)).await;
        }
        let found = keys.into_iter().map(|key| {
            let coordinator = find(context, self.key_type, &key).unwrap_or_else(|failure| {
                let nobody = Coordinator::default().with_node_id(BrokerId(-1)).with_port(-1);
                nobody.with_error_code(failure.code()).with_error_message(failure.message)
            });
            coordinator.with_key(key)
        });
        let mut found: Vec<_> = found.collect();
        match found.pop_if(|_| version < 4) {
            None => FindCoordinatorResponse::default().with_coordinators(found),
            Some(one) => FindCoordinatorResponse::default()
                .with_error_code(one.error_code)
                .with_error_message(one.error_message)
                .with_node_id(one.node_id)
                .with_host(one.host)
                .with_port(one.port),
        }
    }
}

fn find(context: &Context, key_type: i8, key: &StrBytes) -> Result<Coordinator, Failure> {
    let broker = &context.broker;
    if !KEY_TYPES.contains(&key_type) {
        return Err(invalid("only groups and transactions have coordinators here"));
    }
    let partition = broker.coordinators.partition_of(key).ok_or(CoordinatorNotAvailable)?;
    let node = broker.node.leader(partition).ok_or(CoordinatorNotAvailable)?.node;
    let cluster = broker.controller.image();
    let member = &cluster.members.get(&node).ok_or(CoordinatorNotAvailable)?.broker;
    let address = member.address(&context.session.listener.name).ok_or(CoordinatorNotAvailable)?;
    Ok(Coordinator::default()
        .with_node_id(BrokerId(node.0))
        .with_host(text(&address.host))
        .with_port(address.port.into()))
}

register!(Api::plain::<FindCoordinatorRequest>("FindCoordinator"));

//! Routes the errands that are sent to the groups that this broker leads.

use std::sync::{Arc, Weak};

use alluvion_partition::Desk;
use alluvion_protocol::{GroupId, envelope};
use alluvion_replication::CallError;
use bytes::Bytes;
use futures::FutureExt;

use crate::{Broker, survey};

pub(crate) fn serve(broker: &Arc<Broker>) {
    let (node, broker) = (&broker.services.node, Arc::downgrade(broker));
    node.serve_errands(Box::new(move |group, errand| run(broker.clone(), group, errand).boxed()));
}

async fn run(broker: Weak<Broker>, group: GroupId, errand: Bytes) -> Result<Bytes, CallError> {
    let broker = broker.upgrade().ok_or(CallError::NoLeader)?;
    let (desk, errand): (Desk, Bytes) =
        envelope::decode(&errand).map_err(|_| CallError::NoLeader)?;
    match desk {
        Desk::Coordinator => broker.groups.clone().run_errand(group, errand).await,
        Desk::Search => broker.searcher.clone().run_errand(group, errand).await,
        Desk::Recovery => alluvion_reconciler::run_errand(&broker.replicas, group, errand).await,
        Desk::Health => Ok(envelope::encode(&crate::health::here(&broker).await)),
        Desk::Survey => {
            let question = envelope::decode(&errand).map_err(|_| CallError::NoLeader)?;
            Ok(survey::answer(&broker.groups, group, question).await)
        }
    }
}

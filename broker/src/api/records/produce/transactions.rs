//! Gives each transactional batch the number of its transaction (KIP-890). A partition rejects the
//! batch on apply if that transaction has ended there by then.

use alluvion_coordinator::Participants;
use alluvion_protocol::{RaftGroupId, transaction::ProducerIdAndEpoch};

use super::{Checked, Refusal};
use crate::api::{prelude::*, transactions::Manner};

const ABORTABLE_SINCE: i16 = 11;
const NOT_ADDED: &str = "the partition has not been added to the transaction";

/// The producer of a transactional batch that has no number yet.
fn unnumbered(checked: &Result<Checked, Refusal>) -> Option<ProducerIdAndEpoch> {
    let info = checked.as_ref().ok()?.1.info;
    let producer = info.producer.filter(|_| info.is_transactional());
    producer
        .filter(|_| info.transaction.is_none())
        .map(|it| ProducerIdAndEpoch { id: it.id, epoch: it.epoch })
}

pub(super) async fn number(
    context: &Context,
    id: Option<&TransactionalId>,
    batches: &mut [(Option<RaftGroupId>, Result<Checked, Refusal>)],
) {
    let Some(sender) = batches.iter().find_map(|(_, checked)| unnumbered(checked)) else { return };
    let Some(id) = id else {
        let refuse = |(_, it): &mut (_, _)| *it = Err(TransactionalIdAuthorizationFailed.into());
        return batches.iter_mut().for_each(refuse);
    };
    let mut unopened = Participants::default();
    for (_, checked) in batches.iter_mut() {
        match (unnumbered(checked), &mut *checked) {
            (Some(holder), _) if holder != sender => {
                *checked = Err(InvalidProducerIdMapping.into())
            }
            (Some(_), Ok(((partition, _), batch, _))) => {
                // A follower may not have the last transaction's marker yet.
                match partition
                    .leader_epoch()
                    .and_then(|_| partition.log().producers.open_of(sender.id))
                {
                    Some((holder, open)) if holder == sender => {
                        batch.info.transaction = Some(open.number)
                    }
                    _ => drop(unopened.partitions.insert(partition.id)),
                }
            }
            _ => {}
        }
    }
    if unopened.is_empty() {
        return;
    }
    let manner = Manner::of(context.version, ABORTABLE_SINCE);
    let enlists = manner == Manner::Implicit;
    let answer = context.broker.coordinators.check_write(id, sender, unopened, enlists).await;
    for (_, checked) in batches.iter_mut().filter(|(_, checked)| unnumbered(checked).is_some()) {
        let Ok(((partition, _), batch, _)) = checked else { continue };
        let error = match &answer {
            Ok((_, outside)) if outside.partitions.contains(&partition.id) => {
                match manner.outside() {
                    InvalidTxnState => Failure::new(InvalidTxnState, NOT_ADDED),
                    error => error.into(),
                }
            }
            Ok((number, _)) => {
                batch.info.transaction = Some(*number);
                continue;
            }
            // Every client retries this, and none takes it for news of a leader or a coordinator.
            Err(ConcurrentTransactions | CoordinatorNotAvailable) => {
                context.session.order.fail(partition.group.id);
                NotEnoughReplicas.into()
            }
            Err(error) => (*error).into(),
        };
        *checked = Err(error.into());
    }
}

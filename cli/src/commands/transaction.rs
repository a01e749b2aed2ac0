//! `alluvion transaction`.

use alluvion_client::{Client, check};
use anyhow::Context;
use clap::Subcommand;
use kafka_protocol::{
    ResponseError::TransactionalIdNotFound,
    messages::{
        DescribeTransactionsRequest, InitProducerIdRequest, ListTransactionsRequest,
        describe_transactions_response::TransactionState,
    },
    protocol::StrBytes,
};
use serde_json::{Value, json};

use crate::{
    confirm::Confirm,
    offsets::{TRANSACTION, connect_to_coordinator},
    output::{Output, table},
    retry::Retry,
};

const COLUMNS: [&str; 3] = ["transactional_id", "state", "producer_id"];

#[derive(Subcommand)]
pub enum Command {
    /// List the transactional ids, and the state of each one's last transaction.
    List {
        /// Only those with a transaction that has not ended.
        #[arg(long)]
        open: bool,
    },
    /// Show a transactional id's producer, and what its open transaction has written to.
    Describe {
        /// The producer's transactional.id.
        transactional_id: String,
    },
    /// Abort an open transaction. Its producer is fenced, and has to start again.
    Abort {
        /// The producer's transactional.id.
        transactional_id: String,
        #[command(flatten)]
        confirm: Confirm,
    },
}

impl Command {
    pub async fn run(self, mut client: Client, output: Output) -> anyhow::Result<()> {
        // A coordinator that is moving is waited for; a cluster that cannot be reached is not.
        client.any().await?;
        if let Self::Abort { transactional_id: id, confirm } = &self {
            confirm
                .ask(&format!("abort the open transaction of {id:?}, and fence its producer"))?;
        }
        let (mut retry, mut has_fenced) = (Retry::default(), false);
        let (value, text) = loop {
            let attempt = match &self {
                Self::List { open } => list(&mut client, *open).await,
                Self::Describe { transactional_id } => show(&mut client, transactional_id).await,
                Self::Abort { transactional_id, .. } => {
                    abort(&mut client, transactional_id, &mut has_fenced).await
                }
            };
            match attempt {
                Ok(done) => break done,
                Err(error) => retry.after(error).await?,
            }
        };
        output.show(&value, || text)
    }
}

async fn list(client: &mut Client, open: bool) -> anyhow::Result<(Value, String)> {
    let states = ["Ongoing", "PrepareCommit", "PrepareAbort"].into_iter().filter(|_| open);
    let request =
        ListTransactionsRequest::default().with_state_filters(states.map(Into::into).collect());
    let mut all = Vec::new();
    for broker in client.metadata(Some(&[]), false).await?.brokers {
        let listed = client.to(broker.node_id.0).await?.call(0, &request).await?;
        check(listed.error_code, None)?;
        all.extend(listed.transaction_states);
    }
    all.sort_by(|a, b| a.transactional_id.cmp(&b.transactional_id));
    let rows = all.iter().map(|it| {
        json!({
            "transactional_id": it.transactional_id.as_str(),
            "state": it.transaction_state.as_str(),
            "producer_id": it.producer_id.0,
        })
    });
    let rows = rows.collect();
    let text = table(&rows, &COLUMNS);
    Ok((rows, text))
}

async fn describe(client: &mut Client, id: &str) -> anyhow::Result<TransactionState> {
    let request = DescribeTransactionsRequest::default()
        .with_transactional_ids(vec![StrBytes::from_string(id.to_owned()).into()]);
    let mut coordinator = connect_to_coordinator(client, TRANSACTION, id).await?;
    let state = coordinator.call(0, &request).await?.transaction_states.pop();
    let state = state.context("the broker left the transactional id out")?;
    check(state.error_code, None).with_context(|| {
        match state.error_code == TransactionalIdNotFound.code() {
            true => format!("transactional id {id:?} does not exist"),
            false => format!("cannot describe {id:?}"),
        }
    })?;
    Ok(state)
}

async fn show(client: &mut Client, id: &str) -> anyhow::Result<(Value, String)> {
    let state = describe(client, id).await?;
    let topics = state.topics.iter();
    let topics =
        topics.map(|it| json!({ "topic": it.topic.as_str(), "partitions": it.partitions }));
    let value = json!({
        "transactional_id": id,
        "state": state.transaction_state.as_str(),
        "producer_id": state.producer_id.0,
        "producer_epoch": state.producer_epoch,
        "timeout_ms": state.transaction_timeout_ms,
        "started_ms": Some(state.transaction_start_time_ms).filter(|at| *at >= 0),
        "topics": topics.collect::<Value>(),
    });
    let columns = [&COLUMNS[..], &["producer_epoch", "timeout_ms", "started_ms"]].concat();
    let text = table(&json!([value]), &columns)
        + "\n"
        + &table(&value["topics"], &["topic", "partitions"]);
    Ok((value, text))
}

/// Takes the id over, as a restarted producer would.
async fn abort(
    client: &mut Client,
    id: &str,
    has_fenced: &mut bool,
) -> anyhow::Result<(Value, String)> {
    let state = describe(client, id).await?;
    if state.transaction_state.as_str() != "Ongoing" && !*has_fenced {
        let refusal = format!("{id:?} has no open transaction: it is {}", state.transaction_state);
        return Err(
            anyhow::anyhow!(kafka_protocol::ResponseError::InvalidTxnState).context(refusal)
        );
    }
    let request = InitProducerIdRequest::default()
        .with_transactional_id(Some(state.transactional_id))
        .with_transaction_timeout_ms(state.transaction_timeout_ms);
    let mut coordinator = connect_to_coordinator(client, TRANSACTION, id).await?;
    *has_fenced = true;
    check(coordinator.call(4, &request).await?.error_code, None)?;
    let value = json!({ "transactional_id": id, "aborted": true });
    Ok((value, format!("fenced the producer of {id:?}, and aborted what it had open\n")))
}

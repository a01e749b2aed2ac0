//! What needs an operator's attention, each with its cause and the command that helps.

use alluvion_protocol::admin::{ClusterStatus, ProducerStatus};
use serde::Serialize;

use super::command::about;
use crate::health::{Subject, Trouble};

const MAX_NAMED_PRODUCERS: usize = 5;

#[derive(Serialize)]
pub struct Item {
    /// Whether the cluster is unhealthy for it, as `cluster health` would say.
    pub is_fault: bool,
    cause: String,
    /// What the command does about it.
    remedy: &'static str,
    command: String,
    /// The page that tells more, and the name that it takes.
    page: Option<(&'static str, String)>,
}

/// For a problem of the status that has this phrase: the remedy, and the command's words.
const REMEDIES: [(&str, &str, &str); 5] = [
    ("is down", "Start it again. If it is gone for good, remove it:", "cluster decommission"),
    (
        "no leader",
        "A partition takes no reads or writes until most of its replicas are up. See which brokers are:",
        "cluster status",
    ),
    (
        "in-sync",
        "Take no other broker down until this has passed. Wait for that with:",
        "cluster health --wait",
    ),
    ("being moved", "This passes by itself. Wait for that with:", "cluster health --wait"),
    ("being planned", "This passes by itself. Wait for that with:", "cluster health --wait"),
];

fn of_problem(problem: &str) -> Item {
    let found = REMEDIES.iter().find(|(phrase, ..)| problem.contains(phrase));
    let (_, remedy, words) = found.unwrap_or(&("", "See the brokers:", "cluster status"));
    let down = problem.strip_prefix("broker ").and_then(|it| it.strip_suffix(" is down"));
    let command = down.map_or(format!("alluvion {words}"), |id| about(words, id));
    Item { is_fault: true, cause: problem.to_owned(), remedy, command, page: None }
}

fn of_trouble(Trouble { subject, text }: Trouble) -> Item {
    let (plain, is_fault) = (|words: &str| format!("alluvion {words}"), subject.is_fault());
    let (remedy, command, page) = match subject {
        Subject::Broker => {
            ("Read its log, and wait for it with:", plain("cluster health --wait"), None)
        }
        Subject::Store => (
            "On the broker's machine, and with its settings, check the store:",
            plain("doctor"),
            None,
        ),
        Subject::Quorum => {
            ("If its brokers will not come back, rebuild it:", plain("storage repair"), None)
        }
        Subject::Topic(name) => {
            ("See what is stuck:", about("storage status", &name), Some(("topic", name)))
        }
        Subject::Mirror(name) => {
            ("See which topics it concerns:", about("mirror status", &name), Some(("mirror", name)))
        }
        Subject::Table(name) => {
            ("See the table's state:", about("table describe", &name), Some(("table", name)))
        }
    };
    Item { is_fault, cause: text, remedy, command, page }
}

fn advice(cause: String, remedy: &'static str, words: &str, page: Option<&'static str>) -> Item {
    let page = page.map(|page| (page, String::new()));
    Item { is_fault: false, cause, remedy, command: format!("alluvion {words}"), page }
}

fn of_producers(producers: &[ProducerStatus]) -> impl Iterator<Item = Item> {
    let held = producers.iter().filter_map(|it| {
        Some(format!("the producer {:?} is held back, since {}", it.client_id, it.held_by?))
    });
    // A producer has a connection to each broker.
    let causes = std::collections::BTreeSet::from_iter(held).into_iter().take(MAX_NAMED_PRODUCERS);
    causes.map(|cause| advice(cause, "See what to set:", "producer list", Some("producers")))
}

/// Faults come first.
pub fn items(
    status: &ClusterStatus,
    troubles: Vec<Trouble>,
    producers: &[ProducerStatus],
) -> Vec<Item> {
    let mut items = Vec::from_iter(status.problems.iter().map(|it| of_problem(it)));
    items.extend(troubles.into_iter().map(of_trouble));
    items.extend(of_producers(producers));
    if status.brokers.iter().all(|it| it.max_version > status.version) {
        let cause = format!(
            "the cluster is at version {}, and all its brokers can do more",
            status.version
        );
        let remedy = "Once you will not go back to the older release, raise it:";
        items.push(advice(cause, remedy, "cluster upgrade", None));
    }
    items
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_problem_has_a_command() {
        for (problem, command) in [
            ("broker 7 is down", "alluvion cluster decommission 7"),
            ("3 partitions lack an in-sync replica", "alluvion cluster health --wait"),
            ("something new", "alluvion cluster status"),
        ] {
            assert_eq!(of_problem(problem).command, command);
        }
        let trouble = Trouble { subject: Subject::Table("-t".into()), text: String::new() };
        assert_eq!(of_trouble(trouble).command, "alluvion table describe -- -t");
    }
}

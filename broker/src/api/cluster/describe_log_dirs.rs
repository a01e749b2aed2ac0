//! DescribeLogDirs 1–5. The one directory is the store, which has no size. Each replica reports its
//! partition's bytes there, though all share one copy.

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};

use crate::api::prelude::*;

impl Serve for DescribeLogDirsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        on_cluster(context, Describe, |reply: Self::Response| reply.with_error_code(CLUSTER_DENIED))
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        let asked =
            self.topics.iter().flatten().flat_map(|topic| {
                topic.partitions.iter().map(|index| (topic.topic.as_str(), *index))
            });
        let (asked, cluster): (BTreeSet<_>, _) = (asked.collect(), broker.controller.image());
        let topics = cluster.names.iter().filter_map(|(name, id)| {
            let groups = (0..)
                .zip(&cluster.topics[id].groups)
                .filter(|(index, _)| self.topics.is_none() || asked.contains(&(name, *index)));
            let partitions = groups.filter_map(|(index, group)| {
                let partition = broker.partitions.get(*group)?;
                let log = partition.log();
                let answer = DescribeLogDirsPartition::default().with_partition_index(index);
                Some(answer.with_partition_size((log.l0_bytes + log.l1_bytes) as i64))
            });
            let partitions =
                Some(partitions.collect::<Vec<_>>()).filter(|partitions| !partitions.is_empty())?;
            let answer = DescribeLogDirsTopic::default().with_name(text(name).into());
            Some(answer.with_partitions(partitions))
        });
        let store =
            DescribeLogDirsResult::default().with_log_dir(text(broker.settings.store_location()));
        DescribeLogDirsResponse::default().with_results(vec![store.with_topics(topics.collect())])
    }
}

register!(Api::plain::<DescribeLogDirsRequest>("DescribeLogDirs"));

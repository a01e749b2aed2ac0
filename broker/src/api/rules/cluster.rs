//! The rules of the requests that need a right on the cluster, or none at all.

use alluvion_security::acl::Operation::*;
use kafka_protocol::messages::*;

use super::*;
use crate::api::access::THE_CLUSTER;

/// Each entry is the operation that a request needs, and the reply without it.
macro_rules! on_cluster {
    ($($request:ident: $operation:ident, |$asked:pat_param, $response:ident $(, $version:ident)?| $refusal:expr;)*) => {$(
        impl Rule for $request {
            fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
                whole(context.demand($operation, THE_CLUSTER), |_| {
                    let ($asked, $response) = (&*self, Self::Response::default());
                    $(let $version = context.version;)?
                    $refusal
                })
            }
        }
    )*};
}

/// A reply, or a part of one, with the refusal in its two error fields.
macro_rules! denied {
    ($part:expr) => {
        $part.with_error_code(CLUSTER_DENIED).with_error_message(denial())
    };
}

on_cluster! {
    ListConfigResourcesRequest: DescribeConfigs, |_, reply| reply.with_error_code(CLUSTER_DENIED);
    DescribeLogDirsRequest: Describe, |_, reply| reply.with_error_code(CLUSTER_DENIED);
    DescribeQuorumRequest: Describe, |_, reply| denied!(reply);
    ListPartitionReassignmentsRequest: Describe, |_, reply| denied!(reply);
    DescribeAclsRequest: Describe, |_, reply| denied!(reply);
    DescribeClientQuotasRequest: DescribeConfigs, |_, reply| denied!(reply).with_error_message(None).with_entries(None);
    DescribeUserScramCredentialsRequest: Describe, |request, reply| {
        use describe_user_scram_credentials_response::DescribeUserScramCredentialsResult as Answer;
        let answer = denied!(Answer::default()).with_error_message(None);
        let results = vec![answer; request.users.iter().flatten().count()];
        denied!(reply).with_error_message(None).with_results(results)
    };
    CreateAclsRequest: Alter, |request, reply| {
        use create_acls_response::AclCreationResult as Answer;
        reply.with_results(vec![denied!(Answer::default()); request.creations.len()])
    };
    DeleteAclsRequest: Alter, |request, reply| {
        use delete_acls_response::DeleteAclsFilterResult as Answer;
        reply.with_filter_results(vec![denied!(Answer::default()); request.filters.len()])
    };
    AlterUserScramCredentialsRequest: Alter, |request, reply| {
        use alter_user_scram_credentials_response::AlterUserScramCredentialsResult as Answer;
        let users = request.deletions.iter().map(|it| &it.name);
        let users: std::collections::BTreeSet<_> = users.chain(request.upsertions.iter().map(|it| &it.name)).collect();
        reply.with_results(users.into_iter().map(|user| denied!(Answer::default()).with_user(user.clone())).collect())
    };
    AlterClientQuotasRequest: AlterConfigs, |request, reply| {
        use crate::api::alter_client_quotas::answer_to;
        reply.with_entries(request.entries.iter().map(|entry| denied!(answer_to(entry))).collect())
    };
    ElectLeadersRequest: Alter, |request, reply, version| {
        use elect_leaders_response::{PartitionResult, ReplicaElectionResult};
        let topics = request.topic_partitions.iter().flatten().map(|topic| {
            let refused = |index: &i32| denied!(PartitionResult::default()).with_partition_id(*index);
            let partitions = topic.partitions.iter().map(refused).collect();
            ReplicaElectionResult::default().with_topic(topic.topic.clone()).with_partition_result(partitions)
        });
        reply.with_error_code(if version > 0 { CLUSTER_DENIED } else { 0 }).with_replica_election_results(topics.collect())
    };
    AlterPartitionReassignmentsRequest: Alter, |request, reply| {
        use alter_partition_reassignments_response::*;
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|asked| {
                denied!(ReassignablePartitionResponse::default()).with_partition_index(asked.partition_index)
            });
            ReassignableTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        denied!(reply).with_responses(topics.collect())
    };
}

macro_rules! open {
    ($($request:ident),*) => {$(
        impl Rule for $request {
            fn screen(&mut self, _: &Context) -> Verdict<Self::Response> {
                Verdict::Pass
            }
        }
    )*};
}

open!(ApiVersionsRequest, SaslHandshakeRequest, SaslAuthenticateRequest);

impl Rule for DescribeClusterRequest {
    fn screen(&mut self, _: &Context) -> Verdict<DescribeClusterResponse> {
        amend(|context, response: &mut DescribeClusterResponse| {
            topics::narrow_on_cluster(context, &mut response.cluster_authorized_operations)
        })
    }
}

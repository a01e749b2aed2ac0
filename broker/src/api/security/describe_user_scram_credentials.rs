//! DescribeUserScramCredentials 0.

use kafka_protocol::{
    ResponseError::{DuplicateResource, ResourceNotFound},
    messages::describe_user_scram_credentials_response::{
        CredentialInfo, DescribeUserScramCredentialsResult,
    },
};

use crate::api::prelude::*;

impl Serve for DescribeUserScramCredentialsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        on_cluster(context, Describe, |reply: Self::Response| {
            let answer =
                denied!(DescribeUserScramCredentialsResult::default()).with_error_message(None);
            let results = vec![answer; self.users.iter().flatten().count()];
            denied!(reply).with_error_message(None).with_results(results)
        })
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        let users = &broker.controller.image().security.users;
        let asked = self.users.iter().flatten().map(|user| user.name.as_str());
        let (twice, mut names) = (repeated(asked.clone()), BTreeSet::from_iter(asked));
        if names.is_empty() {
            names.extend(users.keys().map(String::as_str));
        }
        let results = names.into_iter().map(|name| {
            let found = match users.get(name) {
                _ if twice.contains(name) => {
                    Err(Failure::new(DuplicateResource, "the request names the user twice"))
                }
                found => {
                    found.ok_or_else(|| Failure::new(ResourceNotFound, "there is no such user"))
                }
            };
            let answer = DescribeUserScramCredentialsResult::default().with_user(text(name));
            let answer = with_outcome!(answer, found.as_ref().err(), or_empty);
            let infos = found.into_iter().flatten().map(|(hash, credential)| {
                CredentialInfo::default()
                    .with_mechanism(*hash as i8)
                    .with_iterations(credential.iterations as i32)
            });
            answer.with_credential_infos(infos.collect())
        });
        DescribeUserScramCredentialsResponse::default().with_results(results.collect())
    }
}

register!(Api::plain::<DescribeUserScramCredentialsRequest>("DescribeUserScramCredentials"));

//! AlterUserScramCredentials 0. As in Kafka, a request makes one change for each user.

use alluvion_metadata::controller::SecurityChange;
use alluvion_security::scram::{Credential, Hash, ITERATIONS};
use kafka_protocol::{
    ResponseError::*,
    messages::{
        alter_user_scram_credentials_request::{ScramCredentialDeletion, ScramCredentialUpsertion},
        alter_user_scram_credentials_response::AlterUserScramCredentialsResult,
    },
};

use super::MAX_NAME_BYTES;
use crate::api::prelude::*;

type Change = (String, Hash, Option<Credential>);

impl Serve for AlterUserScramCredentialsRequest {
    const BLOCKS: bool = true;

    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        on_cluster(context, Alter, |reply: Self::Response| {
            let users = self.deletions.iter().map(|it| &it.name);
            let users: BTreeSet<_> =
                users.chain(self.upsertions.iter().map(|it| &it.name)).collect();
            let refused = denied!(AlterUserScramCredentialsResult::default());
            let results = users.into_iter().map(|user| refused.clone().with_user(user.clone()));
            reply.with_results(results.collect())
        })
    }

    async fn serve(self, context: &Context) -> Self::Response {
        let deletions = self.deletions.iter().map(|asked| (&asked.name, deletion(context, asked)));
        let mut by_user = BTreeMap::new();
        for (user, change) in
            deletions.chain(self.upsertions.iter().map(|asked| (&asked.name, upsertion(asked))))
        {
            let twice = || Err(Failure::new(DuplicateResource, "the request names the user twice"));
            by_user.entry(user).and_modify(|first| *first = twice()).or_insert(change);
        }
        let describe = |(user, hash, credential): &Change| {
            let verb = if credential.is_some() { "set" } else { "deleted" };
            format!("{verb} the {} credential of {user}", hash.mechanism())
        };
        let changes: Vec<_> = by_user.values().flatten().cloned().collect();
        let is_own = changes.iter().any(|(user, ..)| context.session.user.get() == Some(user));
        let change = context.secure(changes, SecurityChange::SetCredentials, describe);
        let changed = match is_own {
            true => context.session.outlast(&context.broker.access, change).await,
            false => change.await,
        };
        let results = by_user.into_iter().map(|(user, change)| {
            let answer = AlterUserScramCredentialsResult::default().with_user(user.clone());
            with_outcome!(answer, change.and(changed.clone()).as_ref().err())
        });
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    }
}

fn check(user: &str, mechanism: i8) -> Result<Hash, Failure> {
    if !(1..=MAX_NAME_BYTES).contains(&user.len()) {
        return Err(Failure::new(UnacceptableCredential, "a user's name has 1 to 1024 bytes"));
    }
    Hash::from_code(mechanism)
        .ok_or_else(|| Failure::new(UnsupportedSaslMechanism, "the mechanism is unknown"))
}

fn deletion(context: &Context, asked: &ScramCredentialDeletion) -> Result<Change, Failure> {
    let (user, hash) = (asked.name.to_string(), check(&asked.name, asked.mechanism)?);
    let users = &context.broker.controller.image().security.users;
    match users.get(&user).is_some_and(|credentials| credentials.contains_key(&hash)) {
        true => Ok((user, hash, None)),
        false => Err(Failure::new(ResourceNotFound, "the user has no such credential")),
    }
}

fn upsertion(asked: &ScramCredentialUpsertion) -> Result<Change, Failure> {
    let (hash, iterations) = (check(&asked.name, asked.mechanism)?, asked.iterations as u32);
    if !ITERATIONS.contains(&iterations) || asked.salt.len() > MAX_NAME_BYTES {
        let message = "a credential has 4096 to 16384 iterations, and a salt of at most 1 KiB";
        return Err(Failure::new(UnacceptableCredential, message));
    }
    let credential = Credential::from_salted(hash, &asked.salted_password, &asked.salt, iterations);
    Ok((asked.name.to_string(), hash, Some(credential)))
}

register!(Api::plain::<AlterUserScramCredentialsRequest>("AlterUserScramCredentials"));

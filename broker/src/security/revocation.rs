//! A login by password lasts only as long as the credential that it was checked against.
//!
//! The credential is compared, and not the user's name. So a user who is deleted and created again
//! is another one, even to a broker that learns of both changes at once.

use alluvion_security::scram::{Credential, Hash};

use crate::{Broker, api::Session};

/// Tells the connections whenever the users may have changed.
pub(crate) fn watch_users(broker: &Broker) {
    let (services, changes) = (broker.services.clone(), broker.security.changes.clone());
    broker.services.runtime.spawn(async move {
        let mut next = 0;
        while services.controller_group.await_applied(next).await {
            let cluster = services.controller.read();
            next = next.max(cluster.applied) + 1;
            changes.send_if_modified(|seen| {
                std::mem::replace(seen, cluster.changed) != cluster.changed
            });
        }
    });
}

impl Broker {
    pub(super) fn has_credential(&self, user: &str, credential: &Credential) -> bool {
        let users = &self.services.controller.read().security.users;
        users.get(user).and_then(|credentials| credentials.get(&credential.hash))
            == Some(credential)
    }
}

impl Session {
    /// An error once the connection is to get nothing more, not even replies that are under way.
    pub fn check_credential(&self, broker: &Broker) -> anyhow::Result<()> {
        let login = self.login.lock();
        let used = self.user.get().zip(login.credential.as_ref());
        anyhow::ensure!(
            used.is_none_or(|(user, credential)| broker.has_credential(user, credential)),
            "its user's credential has been deleted or changed"
        );
        Ok(())
    }

    /// Ends when [`Self::check_credential`] fails, with that error.
    pub async fn revoked(&self, broker: &Broker) -> anyhow::Result<()> {
        if self.listener.mechanisms.is_empty() {
            return std::future::pending().await;
        }
        let mut changes = broker.security.changes.subscribe();
        loop {
            self.check_credential(broker)?;
            changes.changed().await?;
        }
    }

    /// Runs a change to the credentials of the connection's own user. A request can change only one
    /// of them, so the connection stays for as long as the user does, and is answered in any case.
    pub async fn outlast<T>(&self, broker: &Broker, change: impl Future<Output = T>) -> T {
        let used = self.login.lock().credential.take();
        let result = change.await;
        if let Some((user, used)) = self.user.get().zip(used) {
            match broker
                .credential(user, &[used.hash])
                .or_else(|_| broker.credential(user, &Hash::ALL))
            {
                Ok(credential) => self.login.lock().credential = Some(credential),
                Err(_) => self.lane.close(),
            }
        }
        result
    }
}

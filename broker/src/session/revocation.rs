//! A login by password lasts only as long as the credential that it was checked against.
//!
//! The credential is compared, and not the user's name. So a user who is deleted and created again
//! is another one, even to a broker that learns of both changes at once.

use alluvion_cluster::Access;
use alluvion_security::scram::Hash;

use super::Session;

impl Session {
    /// An error once the connection is to get nothing more, not even replies that are under way.
    pub fn check_credential(&self, access: &Access) -> anyhow::Result<()> {
        let login = self.login.lock();
        let used = self.user.get().zip(login.credential.as_ref());
        anyhow::ensure!(
            used.is_none_or(|(user, credential)| access.has_credential(user, credential)),
            "its user's credential has been deleted or changed"
        );
        Ok(())
    }

    /// Ends when [`Self::check_credential`] fails, with that error.
    pub async fn revoked(&self, access: &Access) -> anyhow::Result<()> {
        if self.listener.mechanisms.is_empty() {
            return std::future::pending().await;
        }
        let mut changes = access.user_changes();
        loop {
            self.check_credential(access)?;
            changes.changed().await?;
        }
    }

    /// Runs a change to the credentials of the connection's own user. A request can change only one
    /// of them, so the connection stays for as long as the user does, and is answered in any case.
    pub async fn outlast<T>(&self, access: &Access, change: impl Future<Output = T>) -> T {
        let used = self.login.lock().credential.take();
        let result = change.await;
        if let Some((user, used)) = self.user.get().zip(used) {
            match access
                .credential(user, &[used.hash])
                .or_else(|_| access.credential(user, &Hash::ALL))
            {
                Ok(credential) => self.login.lock().credential = Some(credential),
                Err(_) => self.order.close(),
            }
        }
        result
    }
}

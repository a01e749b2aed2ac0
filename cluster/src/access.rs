//! Who may log in and what they may do, for Kafka's requests and the console alike.

use std::{fmt::Display, sync::Arc, time::Duration};

use alluvion_config::Settings;
use alluvion_metadata::controller::{Command, Security, SecurityChange};
use alluvion_runtime::Runtime;
use alluvion_security::{
    LoginError,
    acl::{Caller, Operation},
    oauth,
    scram::{self, Credential, Hash},
    settings::{self, Authentication},
};
use metrics::counter;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep},
};

use crate::Controller;

/// Of the lines about refusals that clients can cause at will. Metrics count them all.
const MAX_LINES_PER_SECOND: u32 = 100;

pub struct Access {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub authentication: Authentication,
    controller: Arc<Controller>,
    /// Turns at hashing a password, so that logins cannot take every core.
    hashing: Semaphore,
    /// When this second of the log began, and its lines so far.
    lines: Mutex<(Instant, u32)>,
    /// The controller's last entry that may have changed the users.
    changes: watch::Sender<u64>,
}

impl Access {
    pub fn start(
        runtime: Runtime,
        settings: Arc<Settings>,
        authentication: Authentication,
        controller: Arc<Controller>,
    ) -> Arc<Self> {
        let (hashing, lines) = (Semaphore::new(1), Mutex::new((Instant::now(), 0)));
        let changes = watch::Sender::default();
        let access = Arc::new(Self {
            runtime,
            settings,
            authentication,
            controller,
            hashing,
            lines,
            changes,
        });
        access.runtime.spawn(access.clone().watch_users());
        access
    }

    async fn watch_users(self: Arc<Self>) {
        let mut next = 0;
        while self.controller.group.await_applied(next).await {
            let cluster = self.controller.image();
            next = next.max(cluster.applied) + 1;
            self.changes.send_if_modified(|seen| {
                std::mem::replace(seen, cluster.changed) != cluster.changed
            });
        }
    }

    /// Changes whenever the users may have.
    pub fn user_changes(&self) -> watch::Receiver<u64> {
        self.changes.subscribe()
    }

    /// Creates the first superuser. Once the cluster has had one, the password is no longer needed.
    pub async fn bootstrap(&self) -> anyhow::Result<()> {
        if self.controller.image().security.is_bootstrapped {
            return Ok(());
        }
        let Some((user, password)) = settings::first_superuser(&self.settings)? else {
            return Ok(());
        };
        let credentials = Hash::ALL.map(|hash| {
            let salt = self.runtime.random_u128().to_be_bytes();
            Credential::new(hash, &password, &salt, scram::DEFAULT_ITERATIONS)
        });
        let command = Command::Secure(SecurityChange::Bootstrap(user, credentials.into()));
        while let Err(error) = self.controller.change(&command).await {
            tracing::warn!(%error, "waiting to create the first superuser");
            sleep(Duration::from_millis(200)).await;
        }
        let user = self.controller.image().security.superuser.clone();
        tracing::info!(user, "the cluster has its first superuser");
        Ok(())
    }

    /// The user's credential for the first of these hashes that has one.
    pub fn credential(&self, user: &str, hashes: &[Hash]) -> Result<Credential, LoginError> {
        let users = &self.controller.image().security.users;
        let found = hashes.iter().find_map(|hash| users.get(user)?.get(hash));
        found.cloned().ok_or(LoginError::UnknownUser)
    }

    pub fn has_credential(&self, user: &str, credential: &Credential) -> bool {
        let users = &self.controller.image().security.users;
        users.get(user).and_then(|credentials| credentials.get(&credential.hash))
            == Some(credential)
    }

    /// Returns the credential that the password is right for.
    pub async fn check_password(
        &self,
        user: &str,
        password: &str,
    ) -> Result<Credential, LoginError> {
        let (credential, password) = (self.credential(user, &Hash::ALL)?, password.to_owned());
        let _turn = self.hashing.acquire().await;
        let check = move || credential.is_of(&password).then_some(credential);
        self.runtime.blocking(check).await.ok_or(LoginError::WrongPassword)
    }

    pub async fn check_token(&self, token: &str) -> Result<oauth::Bearer, LoginError> {
        let tokens = self.authentication.tokens.as_ref().ok_or(LoginError::UnknownKey)?;
        tokens.verify(token, self.runtime.now_ms()).await
    }

    /// Whether a caller may do something. `by_acls` gives `None` for a resource that has no ACL.
    pub fn judge(
        &self,
        caller: Caller<'_>,
        by_acls: impl FnOnce(&Security, Caller<'_>) -> Option<bool>,
    ) -> bool {
        let is_caller = |user: &String| user == caller.user;
        if !self.authentication.enforces_acls || self.settings.super_users.iter().any(is_caller) {
            return true;
        }
        let security = &self.controller.image().security;
        security.superuser.iter().any(is_caller)
            || by_acls(security, caller).unwrap_or(self.settings.allow_without_acl)
    }

    pub fn report_denial(
        &self,
        user: &str,
        client: impl Display,
        request: &'static str,
        operation: Operation,
        resource: &str,
    ) {
        counter!("alluvion_denied_total", "api" => request).increment(1);
        if self.may_log() {
            tracing::warn!(user, %client, request, %operation, resource, "denied");
        }
    }

    /// Whether there is room in the log for another refusal.
    pub fn may_log(&self) -> bool {
        let mut lines = self.lines.lock();
        if lines.0.elapsed() >= Duration::from_secs(1) {
            *lines = (Instant::now(), 0);
        }
        lines.1 = lines.1.saturating_add(1);
        lines.1 <= MAX_LINES_PER_SECOND
    }
}

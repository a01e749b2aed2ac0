//! Who a client is (TLS, and SASL's mechanisms) and what it may do (ACLs and quotas). Kafka's
//! requests, which carry all this, are the broker's business.

pub mod acl;
pub mod files;
pub mod http;
pub mod keys;
pub mod oauth;
pub mod plain;
pub mod quota;
pub mod scram;
pub mod settings;
pub mod subject;
pub mod tls;
mod tokens;

/// Why a login failed. It goes to the log; the client is told less.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("the message is malformed")]
    Malformed,
    #[error("the client asks to act as another user")]
    Impersonation,
    #[error("the user does not exist, or has no credential for this mechanism")]
    UnknownUser,
    #[error("delegation tokens are not supported; log in with a SCRAM password, or by OAUTHBEARER")]
    DelegationToken,
    #[error("the password is wrong")]
    WrongPassword,
    #[error("a renewed login names another user or mechanism")]
    Changed,
    #[error("the token's signing key is not in the JWKS")]
    UnknownKey,
    #[error("the token is invalid: {0}")]
    Token(String),
}

//! SASL PLAIN (RFC 4616). The password is checked against the user's SCRAM credential.

use crate::LoginError;

pub fn message(user: &str, password: &str) -> String {
    format!("\0{user}\0{password}")
}

/// The user and the password.
pub fn parse(message: &str) -> Result<(&str, &str), LoginError> {
    match message.splitn(4, '\0').collect::<Vec<_>>()[..] {
        [_, "", _] | [_, _, ""] => Err(LoginError::Malformed),
        [acting, user, password] if acting.is_empty() || acting == user => Ok((user, password)),
        [_, _, _] => Err(LoginError::Impersonation),
        _ => Err(LoginError::Malformed),
    }
}

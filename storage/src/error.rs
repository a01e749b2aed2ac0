//! Store errors, classed by what the caller should do.

use std::error::Error;

use alluvion_protocol::envelope::FormatError;
use object_store::RetryError;

/// The codes with which S3, GCS and Azure refuse credentials that have run out.
const EXPIRED: [&str; 4] =
    ["ExpiredToken", "TokenRefreshRequired", "AuthenticationRequired", "InvalidAuthenticationInfo"];
const MAX_MESSAGE_CHARS: usize = 300;

/// The first line of an element in a store's error document.
fn element(document: &str, name: &str) -> Option<String> {
    let (text, _) = document.split_once(&format!("<{name}>"))?.1.split_once('<')?;
    let text = quick_xml::escape::unescape(text).ok()?;
    Some(text.trim().chars().take_while(|it| !it.is_control()).take(MAX_MESSAGE_CHARS).collect())
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    /// Try again later.
    #[error("the store did not serve {key}: {reason}")]
    Unavailable { key: String, reason: String },
    /// The bucket's name, the credentials or their rights are wrong.
    #[error("the store refused {key}: {reason}")]
    Refused { key: String, reason: String },
    /// The store itself has said twice that it has no such key.
    #[error("object {key} is missing")]
    Missing { key: String },
    #[error("object {key} is damaged: {reason}")]
    Damaged { key: String, reason: FormatError },
    #[error("checkpoint {key} was deleted, and another has taken its key")]
    Supplanted { key: String },
    /// The key has other bytes than those that were to be written, and keeps them.
    #[error("object {key} exists already, with other contents")]
    Taken { key: String },
}

impl StoreError {
    pub fn damaged(key: impl ToString, reason: FormatError) -> Self {
        Self::Damaged { key: key.to_string(), reason }
    }

    pub(crate) fn timed_out(key: &str) -> Self {
        Self::Unavailable { key: key.to_owned(), reason: "it timed out".to_owned() }
    }

    /// Whether stored data is gone, rather than out of reach.
    pub fn is_loss(&self) -> bool {
        matches!(self, Self::Missing { .. } | Self::Damaged { .. } | Self::Supplanted { .. })
    }

    /// Whether the same request may succeed shortly. Credentials that have expired may be renewed.
    pub(crate) fn may_pass(&self) -> bool {
        matches!(self, Self::Unavailable { .. }) || self.has_code(&EXPIRED)
    }

    pub(crate) fn has_code(&self, codes: &[&str]) -> bool {
        matches!(self, Self::Unavailable { reason, .. } | Self::Refused { reason, .. }
            if codes.iter().any(|code| reason.contains(&format!("({code})"))))
    }

    /// The reason, if it may be that the store has too much to do. A 404 is about one key.
    pub(crate) fn sign_of_overload(&self) -> Option<&str> {
        match self {
            Self::Unavailable { reason, .. } if !reason.starts_with("404") => Some(reason),
            _ => None,
        }
    }

    pub(crate) fn classify(key: &str, error: &object_store::Error) -> Self {
        let chain = || std::iter::successors(Some(error as &dyn Error), |error| (*error).source());
        let reply = chain().find_map(|error| error.downcast_ref::<RetryError>());
        let status = reply.and_then(RetryError::status);
        let body = reply.and_then(RetryError::body).unwrap_or_default();
        let (code, message) = (element(body, "Code"), element(body, "Message"));
        let code = code.as_deref();
        let mut reason = match (status, code) {
            (Some(status), Some(code)) => format!("{status} ({code})"),
            (Some(status), None) => status.to_string(),
            (None, _) => chain().last().map(ToString::to_string).unwrap_or_default(),
        };
        reason.extend(message.map(|message| format!(": {}", message.trim_end_matches('.'))));
        let key = key.to_owned();
        // The answer for one key of a bulk delete reaches us only as text.
        let says = |words: &[&str]| status.is_none() && words.iter().any(|it| reason.contains(it));
        let lacks_bucket = says(&["container does not exist", "bucket does not exist"]);
        let key_is_gone = says(&["(code: NoSuchKey)"]);
        let key_is_denied = says(&["(code: AccessDenied)", "(code: 403)"])
            || (status.is_none() && matches!(error, object_store::Error::PermissionDenied { .. }));
        let denied =
            chain().filter_map(|error| error.downcast_ref::<std::io::Error>()).any(|error| {
                use std::io::ErrorKind::{NotADirectory, PermissionDenied, ReadOnlyFilesystem};
                matches!(error.kind(), NotADirectory | PermissionDenied | ReadOnlyFilesystem)
            });
        match (error, status.map(|status| status.as_u16()), code) {
            (_, _, Some("NoSuchBucket" | "ContainerNotFound")) => Self::Refused { key, reason },
            _ if lacks_bucket || key_is_denied => Self::Refused { key, reason },
            _ if key_is_gone => Self::Missing { key },
            (object_store::Error::NotFound { .. }, None, _)
            | (_, Some(404), Some("NoSuchKey" | "BlobNotFound")) => Self::Missing { key },
            // A proxy or a gateway may send this of an object that is there.
            (_, Some(404), _) => Self::Unavailable {
                key,
                reason: reason + ", which is not the store's \"no such key\"",
            },
            // A range that begins past the end. A local store says so only in words.
            _ if status.is_some_and(|status| status == 416)
                || reason.starts_with("Wanted range") =>
            {
                Self::Damaged { key, reason: FormatError::Truncated }
            }
            (_, Some(408 | 409 | 429), _) | (_, _, Some("RequestTimeout" | "BadDigest")) => {
                Self::Unavailable { key, reason }
            }
            (_, Some(300..=499 | 501), _) => Self::Refused { key, reason },
            // S3 redirects, with no target, a request for a bucket in another region.
            _ if denied || reason.contains("without LOCATION") => Self::Refused { key, reason },
            _ => Self::Unavailable { key, reason },
        }
    }
}

//! The services that hand out temporary credentials, and the store's check of them.

use std::{collections::BTreeSet, time::Duration};

use alluvion_runtime::Runtime;
use chrono::DateTime;
use serde_json::json;

use super::{Cloud, Reply, Request};

#[derive(Default)]
pub struct Logins {
    /// How long a new token lasts. Without this, the services are down.
    pub life: Option<Duration>,
    /// When each token ends, by its number. A test may move that.
    pub ends_ms: Vec<i64>,
    pub refused_renewals: usize,
    /// The ids of the keys that have signed requests to S3, each with its region.
    pub signers: BTreeSet<String>,
}

impl Logins {
    /// `None` for a request that the store itself is to answer.
    pub(super) fn answer(&mut self, cloud: Cloud, request: &Request) -> Option<Reply> {
        let services = ["/latest/", "/computeMetadata/", "/metadata/", "/v1/token"];
        if services.iter().any(|it| request.path.starts_with(it)) || request.path == "/" {
            return Some(self.issue(request));
        }
        let authorization = request.header("authorization").unwrap_or_default();
        let scope =
            authorization.split_once("Credential=").map(|it| Vec::from_iter(it.1.split('/')));
        self.signers.extend(scope.map(|parts| format!("{} in {}", parts[0], parts[2])));
        let token =
            request.header("x-amz-security-token").or(authorization.strip_prefix("Bearer "))?;
        let end =
            token.strip_prefix("token-").and_then(|it| self.ends_ms.get(it.parse::<usize>().ok()?));
        end.is_none_or(|end| *end <= Runtime::system().now_ms()).then(|| match cloud {
            Cloud::S3 => Reply::error(400, "ExpiredToken", "The provided token has expired."),
            Cloud::Gcs => Reply::error(401, "AuthenticationRequired", "Authentication required."),
            Cloud::Azure => Reply::error(401, "InvalidAuthenticationInfo", "The token is expired."),
        })
    }

    fn issue(&mut self, request: &Request) -> Reply {
        let Some(life) = self.life else {
            self.refused_renewals += 1;
            return Reply::new(404, "nothing is attached to this machine");
        };
        if request.path == "/latest/api/token" || request.path.ends_with("/security-credentials/") {
            return Reply::new(200, "role");
        }
        let end_ms = Runtime::system().now_ms() + life.as_millis() as i64;
        let (token, end) =
            (format!("token-{}", self.ends_ms.len()), DateTime::from_timestamp_millis(end_ms));
        let end = end.unwrap().to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
        self.ends_ms.push(end_ms);
        let body = match &*request.path {
            "/" => format!(
                "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>assumed_by_profile</AccessKeyId><SecretAccessKey>secret</SecretAccessKey>\
                 <SessionToken>{token}</SessionToken><Expiration>{end}</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"
            ),
            "/v1/token" if !request.text().contains("subject_token=of-the-pod") => return Reply::new(400, "{}"),
            path if path.starts_with("/latest/") => {
                json!({ "AccessKeyId": "of-the-role", "SecretAccessKey": "secret", "Token": token, "Expiration": end }).to_string()
            }
            _ => {
                let (expires_in, expires_on) = (life.as_secs(), (end_ms / 1000).to_string());
                json!({ "access_token": token, "token_type": "Bearer", "expires_in": expires_in, "expires_on": expires_on }).to_string()
            }
        };
        Reply::new(200, body)
    }
}

//! The rules by which S3 deletes or archives objects on its own. Either would destroy records.

use std::{io, time::Duration};

use http::{Method, Request};
use object_store::{
    client::HttpRequestBody,
    signer::{SignedUrlOptions, Signer},
};
use serde::Deserialize;
use tokio::time::timeout;

use super::{ARCHIVES, s3::S3};

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
struct Rules {
    #[serde(default, rename = "Rule")]
    rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Rule {
    #[serde(rename = "ID")]
    id: String,
    status: String,
    /// Where rules had it before there were filters.
    prefix: String,
    filter: Filter,
    expiration: Expiration,
    transition: Vec<Transition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Filter {
    prefix: String,
    tag: Vec<serde::de::IgnoredAny>,
    and: Option<Box<Filter>>,
}

/// A rule with neither days nor a date only removes delete markers.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Expiration {
    days: Option<String>,
    date: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Transition {
    storage_class: String,
}

impl Rule {
    /// `ours` is empty, or ends in a slash. Our objects have no tags.
    fn threatens(&self, ours: &str) -> bool {
        let filter = self.filter.and.as_deref().unwrap_or(&self.filter);
        let theirs = if filter.prefix.is_empty() { &self.prefix } else { &filter.prefix };
        let expires = self.expiration.days.is_some() || self.expiration.date.is_some();
        let archives = self.transition.iter().any(|it| ARCHIVES.contains(&&*it.storage_class));
        self.status == "Enabled"
            && filter.tag.is_empty()
            && (theirs.starts_with(ours) || ours.starts_with(theirs))
            && (expires || archives)
    }
}

fn threats(xml: &str, prefix: &str) -> io::Result<Vec<String>> {
    let Rules { rules } = quick_xml::de::from_str(xml).map_err(io::Error::other)?;
    let ours = if prefix.is_empty() { String::new() } else { format!("{prefix}/") };
    Ok(rules.into_iter().filter(|rule| rule.threatens(&ours)).map(|rule| rule.id).collect())
}

impl S3 {
    pub async fn expiry_rules(&self) -> io::Result<Vec<String>> {
        let (root, query) =
            (Default::default(), SignedUrlOptions::default().with_query([("lifecycle", "")]));
        let url = self.bucket.signed_url_opts(Method::GET, &root, 4 * TIMEOUT, &query).await?;
        let request = Request::get(url.as_str()).body(HttpRequestBody::empty());
        let request = request.map_err(io::Error::other)?;
        let get = async {
            let (head, body) = self.http.execute(request).await?.into_parts();
            Ok((head.status, String::from_utf8_lossy(&body.bytes().await?).into_owned()))
        };
        // An error may quote the URL, which is as good as a password for as long as it lasts.
        let unanswered =
            |_: object_store::client::HttpError| io::Error::other("the store did not answer");
        match timeout(TIMEOUT, get).await?.map_err(unanswered)? {
            (status, xml) if status.is_success() => threats(&xml, self.prefix.as_ref()),
            (_, xml) if xml.contains("NoSuchLifecycleConfiguration") => Ok(Vec::new()),
            (status, _) => Err(io::Error::other(format!(
                "the store answered {status}, and s3:GetLifecycleConfiguration is needed"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::threats;

    #[test]
    fn only_rules_that_take_our_objects_away_are_threats() {
        const EXPIRES: &str = "<Expiration><Days>7</Days></Expiration>";
        const TAG: &str = "<Tag><Key>k</Key><Value>v</Value></Tag>";
        let under = |prefix| format!("<Filter><Prefix>{prefix}</Prefix></Filter>{EXPIRES}");
        let moves = |class| {
            format!("<Transition><Days>1</Days><StorageClass>{class}</StorageClass></Transition>")
        };
        for (status, rule, is_threat) in [
            ("Enabled", format!("<Filter/>{EXPIRES}"), true),
            ("Disabled", format!("<Filter/>{EXPIRES}"), false),
            ("Enabled", under("ka"), true),
            ("Enabled", under("kafka/l1/"), true),
            ("Enabled", under("kafka-old/"), false),
            ("Enabled", format!("<Prefix>logs/</Prefix>{EXPIRES}"), false),
            ("Enabled", format!("<Filter><And><Prefix>k</Prefix></And></Filter>{EXPIRES}"), true),
            ("Enabled", format!("<Filter><And>{TAG}{TAG}</And></Filter>{EXPIRES}"), false),
            ("Enabled", moves("STANDARD_IA") + &moves("DEEP_ARCHIVE"), true),
            ("Enabled", moves("GLACIER_IR"), false),
            ("Enabled", "<AbortIncompleteMultipartUpload/>".to_owned(), false),
        ] {
            let xml =
                format!("<Rules><Rule><ID>r</ID><Status>{status}</Status>{rule}</Rule></Rules>");
            assert_eq!(threats(&xml, "kafka").unwrap().len(), usize::from(is_threat), "{xml}");
        }
    }
}

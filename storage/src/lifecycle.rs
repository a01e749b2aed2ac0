//! The rules by which S3 deletes or archives objects on its own. Either would destroy records.

use std::{io, time::Duration};

use object_store::signer::{SignedUrlOptions, Signer};
use reqwest::Method;
use serde::Deserialize;

use crate::Location;

const TIMEOUT: Duration = Duration::from_secs(15);
/// Objects in these classes cannot be read until they are restored.
const ARCHIVES: [&str; 2] = ["GLACIER", "DEEP_ARCHIVE"];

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

impl Location {
    /// The ids of the lifecycle rules that would delete or archive objects here.
    pub async fn expiry_rules(&self) -> io::Result<Vec<String>> {
        let (bucket, prefix) =
            self.s3.as_ref().ok_or_else(|| io::Error::other("only those of S3 can be read"))?;
        let (root, query) =
            (Default::default(), SignedUrlOptions::default().with_query([("lifecycle", "")]));
        let url = bucket.signed_url_opts(Method::GET, &root, 4 * TIMEOUT, &query).await?;
        let get = async {
            let reply =
                reqwest::Client::builder().timeout(TIMEOUT).build()?.get(url).send().await?;
            Ok((reply.status(), reply.text().await?))
        };
        // The URL is as good as a password for as long as it lasts.
        match get.await.map_err(|error: reqwest::Error| io::Error::other(error.without_url()))? {
            (status, xml) if status.is_success() => threats(&xml, prefix),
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

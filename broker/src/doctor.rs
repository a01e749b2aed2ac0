//! `alluvion doctor`: whether a broker with these settings would work here. It may run beside that
//! broker, and changes nothing of its cluster's.

mod addresses;
mod store;

use std::path::Path;

use alluvion_config::Settings;
use alluvion_runtime::Runtime;
use alluvion_security::settings::{Authentication, *};
use anyhow::{Context, ensure};
use futures::future::LocalBoxFuture;
use rustix::fs::{Access, access, statvfs};
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
pub struct Check {
    #[serde(rename = "check")]
    pub name: String,
    #[serde(rename = "result")]
    pub grade: Grade,
    pub detail: String,
}

/// An error is a failed check.
type Finding = anyhow::Result<(Grade, String)>;

struct Report<'a>(&'a mut dyn FnMut(Check));

impl Report<'_> {
    /// Returns whether the check has not failed.
    fn add(&mut self, name: &str, finding: Finding) -> bool {
        let (grade, detail) = finding.unwrap_or_else(|error| (Grade::Failed, format!("{error:#}")));
        (self.0)(Check { name: name.to_owned(), grade, detail });
        grade != Grade::Failed
    }
}

fn ok(detail: impl Into<String>) -> Finding {
    Ok((Grade::Ok, detail.into()))
}

fn warning(detail: impl Into<String>) -> Finding {
    Ok((Grade::Warning, detail.into()))
}

/// Hands over each check as soon as it is done.
pub fn examine<'a>(
    settings: &'a Settings,
    runtime: &'a Runtime,
    report: &'a mut dyn FnMut(Check),
) -> LocalBoxFuture<'a, ()> {
    // Boxed, as `serve` is.
    Box::pin(async move {
        let mut report = Report(report);
        report.add("settings", check_settings(settings, runtime));
        report.add("data directory", check_folder(&settings.data_dir));
        store::examine(settings, runtime, &mut report).await;
        addresses::examine(settings, &mut report).await;
    })
}

fn check_settings(settings: &Settings, runtime: &Runtime) -> Finding {
    Authentication::start(settings, runtime)?;
    cluster_secrets(settings, runtime)?;
    peer_tls(settings, runtime)?;
    admin_tls(settings, runtime)?;
    if let Err(error) = first_superuser(settings) {
        return warning(format!("{error:#}; a new cluster would not start"));
    }
    ok("they agree, and the files that they name can be used")
}

/// One that does not exist is judged by where it would be made.
fn check_folder(folder: &Path) -> Finding {
    let folder = std::path::absolute(folder)?;
    let existing = folder.ancestors().find(|path| path.exists()).unwrap_or(&folder);
    ensure!(existing.is_dir(), "{} is not a folder", existing.display());
    access(existing, Access::WRITE_OK | Access::EXEC_OK)
        .with_context(|| format!("cannot write in {}", existing.display()))?;
    let disk = statvfs(existing)?;
    let free_gib = (disk.f_bavail * disk.f_frsize) as f64 / f64::from(1 << 30);
    let detail = format!("{} can be written, and has {free_gib:.1} GiB free", folder.display());
    if free_gib < 1.0 { warning(detail) } else { ok(detail) }
}

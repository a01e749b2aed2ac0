//! The README's first commands, and the manual's links.

use std::{
    fs,
    path::{Path, PathBuf},
};

use alluvion_harness::{Port, binary, eventually, http, repository};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::compat::program::run;

/// A page's blocks of code in one language.
pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// A shell in an empty folder, with ports of its own and no program but an `alluvion`.
pub struct Terminal {
    pub folder: TempDir,
    pub admin: Port,
    kafka: Port,
    peer: Port,
    path: PathBuf,
}

impl Terminal {
    pub fn new(alluvion: &Path) -> Self {
        let [admin, kafka, peer] = [(); 3].map(|()| Port::reserve());
        Self {
            folder: TempDir::new().unwrap(),
            admin,
            kafka,
            peer,
            path: alluvion.parent().unwrap().into(),
        }
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-ec", script]).current_dir(&self.folder).env_clear().kill_on_drop(true);
        shell.env("PATH", &self.path).env("ALLUVION_LOGGING_LEVEL", "warn");
        for (name, port) in [
            ("LISTEN", &self.kafka),
            ("BOOTSTRAP_SERVER", &self.kafka),
            ("PEER_LISTEN", &self.peer),
            ("ADMIN_LISTEN", &self.admin),
        ] {
            shell.env(format!("ALLUVION_{name}"), port.to_string());
        }
        shell
    }

    pub async fn run(&self, script: &str) -> String {
        run(&mut self.shell(script)).await
    }

    async fn get(&self, path: &str) -> String {
        http::get(&self.admin.to_string(), path).await.unwrap_or_default().1
    }

    /// Returns once the broker that `command` starts is ready.
    pub async fn serve(&self, command: &str) -> Child {
        let broker = self.shell(&format!("exec {command}")).spawn().unwrap();
        eventually("it is ready", async || self.get("/readyz").await == "ready\n").await;
        broker
    }
}

/// Runs them with this `alluvion` as the one installed.
pub async fn follow(readme: &Path, alluvion: &Path) {
    let page = fs::read_to_string(readme).unwrap();
    let [start, records, table] = blocks(&page, "sh")[..] else { panic!("it has other commands") };
    let (install, serve) = start.split_once('\n').unwrap();
    assert_eq!(install, "cargo install --locked --path cli");
    let terminal = Terminal::new(alluvion);
    let _broker = terminal.serve(serve).await;
    let printed = terminal.run(records).await;
    assert!(printed.contains("wrote 1 record to events\nhello\nTOPIC "), "{printed}");
    let described = terminal.run(table).await;
    assert!(described.contains("SELECT * FROM lake.alluvion.\"events\""), "{described}");
    assert!(terminal.get("/").await.contains("<title>Alluvion</title>"));
    assert!(terminal.get("/api/records?name=events&partition=0").await.contains("hello"));
}

#[tokio::test]
async fn its_commands_work() {
    follow(&repository("README.md"), &binary()).await;
}

#[test]
fn it_lists_every_page_and_all_links_lead_somewhere() {
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_else(|_| panic!("{path:?}"));
    let mut pages =
        Vec::from_iter(fs::read_dir(repository("docs")).unwrap().map(|it| it.unwrap().path()));
    pages.retain(|path| path.extension().is_some_and(|it| it == "md"));
    pages.extend(["CONTRIBUTING.md", "CHANGELOG.md"].map(repository));
    let readme = repository("README.md");
    for name in pages.iter().map(|page| page.file_name().unwrap().display()) {
        assert!(read(&readme).contains(&format!("{name})")), "the README does not list {name}");
    }
    for page in pages.iter().chain([&readme]) {
        let text = read(page);
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_it = |line: &str| {
                let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
                title.replace(|it: char| !it.is_alphanumeric() && it != '-', "") == anchor
            };
            let is_there =
                target.exists() && (anchor.is_empty() || read(&target).lines().any(is_it));
            assert!(is_there, "{} links to {link}", page.display());
        }
    }
}

//! Brings another registry's schemas over, with their ids, GUIDs and versions. It deletes nothing.

use std::time::Duration;

use alluvion_metadata::controller::schemas::Config;
use alluvion_protocol::schema::{Imported, Name};
use anyhow::{Context, anyhow};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use crate::{
    Decoder, Registry, Source,
    api::{check_level, register::Given, subject, write_config},
    view::View,
};

const SUBJECTS_AT_ONCE: usize = 8;
const MAX_PROBLEMS: usize = 100;
const MAX_DEPTH: usize = 100;
const STORE_WITHIN: Duration = Duration::from_secs(10);

struct Import<'a> {
    registry: &'a Registry,
    source: &'a Source,
    deadline: Instant,
    done: parking_lot::Mutex<Imported>,
    /// Whether a version that is here already is compared with the source's.
    verifies: bool,
}

impl Registry {
    /// It stops about `within` after its first new version, and says whether there is more. If it `verifies`,
    /// it also gets the versions that are here already, and reports those that differ.
    pub async fn import(
        &self,
        source: &Source,
        within: Duration,
        verifies: bool,
    ) -> anyhow::Result<Imported> {
        self.controller.refresh().await?;
        let import = Import {
            registry: self,
            source,
            deadline: Instant::now() + within,
            done: Default::default(),
            verifies,
        };
        if self.controller.image().schemas.last_id() == 0 {
            import.level(None).await?;
        }
        let each = Vec::from_iter(
            source.subjects().await?.into_iter().map(|name| import.subject(name).boxed()),
        );
        stream::iter(each).buffer_unordered(SUBJECTS_AT_ONCE).collect::<()>().await;
        let stored = self.await_stored(self.controller.image().schemas.revision);
        timeout(STORE_WITHIN, stored)
            .await
            .context("the schemas have not reached the bucket yet")?;
        Ok(import.done.into_inner())
    }

    /// Has the decoder trust a name that means the same here as at the source. It fails if a record with that name
    /// has to wait. One that the source does not know need not, since bytes can begin like a name by chance.
    pub async fn vouch(
        &self,
        source: &Source,
        name: Name,
        decoder: &mut Decoder,
    ) -> anyhow::Result<()> {
        let path = match name {
            Name::Id(id) => ["schemas", "ids", &id.to_string()].map(str::to_owned),
            Name::Guid(guid) => ["schemas", "guids", &guid.to_string()].map(str::to_owned),
        };
        let theirs = source.get::<Given>(&path.each_ref().map(String::as_str), false).await;
        let Some(theirs) = theirs.context("cannot ask its mirror's registry")? else {
            return Ok(());
        };
        let id = decoder
            .any_id_of(name)
            .with_context(|| format!("its mirror has not brought {name} in yet"))?;
        let is_same =
            move |view: &View| Ok(theirs.clone().parse(view, false, true)?.is(view, name));
        let is_same = self.apply(None, true, is_same).await.is_ok_and(|it| it.0);
        anyhow::ensure!(is_same, "{name} is another here than in its mirror's registry");
        decoder.trusted.insert(id);
        Ok(())
    }
}

impl Import<'_> {
    fn is_over(&self) -> bool {
        let mut done = self.done.lock();
        done.has_more |= done.versions > 0 && Instant::now() >= self.deadline;
        done.has_more
    }

    fn note(&self, what: String, result: anyhow::Result<()>) {
        let problems = &mut self.done.lock().problems;
        problems.extend(
            result
                .err()
                .filter(|_| problems.len() < MAX_PROBLEMS)
                .map(|error| format!("{what}: {error:#}")),
        );
    }

    /// Returns whether it has changed anything.
    async fn change(
        &self,
        work: impl Fn(&View) -> crate::error::Result<()> + Send + Sync + 'static,
    ) -> anyhow::Result<bool> {
        let work = move |view: &View| work(view).map(|()| !view.edits.borrow().is_empty());
        self.registry.apply(None, true, work).await.map(|it| it.0).map_err(|error| anyhow!(error.1))
    }

    /// A level that has been set here stays.
    async fn level(&self, name: Option<&str>) -> anyhow::Result<()> {
        let theirs: Value = self
            .source
            .get(&Vec::from_iter(["config"].into_iter().chain(name)), false)
            .await?
            .unwrap_or_default();
        let (Some(level), name) =
            (theirs["compatibilityLevel"].as_str().map(str::to_owned), name.map(str::to_owned))
        else {
            return Ok(());
        };
        let set = move |view: &View| {
            let own = view.schemas().config(name.as_deref());
            write_config(
                view,
                name.as_deref(),
                Config {
                    compatibility: own.compatibility.clone().or(Some(check_level(&level)?)),
                    ..own
                },
            );
            Ok(())
        };
        self.change(set).await.map(drop)
    }

    async fn subject(&self, name: String) {
        let import = async {
            subject(&name).map_err(|error| anyhow!(error.1))?;
            let numbers: Vec<i32> =
                self.source.get(&["subjects", &name, "versions"], true).await?.unwrap_or_default();
            if self.registry.controller.image().schemas.versions(&name).next().is_none() {
                self.level(Some(&name)).await?;
            }
            for number in numbers.into_iter().take_while(|_| !self.is_over()) {
                self.note(
                    format!("version {number} of {name}"),
                    self.version(&name, number, 0).await,
                );
            }
            Ok(())
        };
        if !self.is_over() {
            self.note(name.clone(), import.await);
        }
    }

    /// After those that it refers to.
    fn version<'a>(
        &'a self,
        name: &'a str,
        number: i32,
        depth: usize,
    ) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async move {
            let here = self.registry.controller.image().schemas.version(name, number);
            if here.is_some() && (depth > 0 || !self.verifies) {
                return Ok(());
            }
            anyhow::ensure!(depth <= MAX_DEPTH, "its references are too deep");
            let path = ["subjects", name, "versions", &number.to_string()];
            let live: Option<Given> = self.source.get(&path, false).await?;
            let is_deleted = live.is_none();
            let given = if is_deleted { self.source.get(&path, true).await? } else { live };
            let given = given.filter(Given::is_placed).context("the source does not show it")?;
            let brought = self
                .bring(name, given.clone(), here.map_or(is_deleted, |it| it.is_deleted), depth)
                .await;
            if brought.is_err() {
                let reserve = move |view: &View| {
                    given.reserve_id(view);
                    Ok(())
                };
                self.change(reserve).await?;
            }
            brought
        })
    }

    async fn bring(
        &self,
        name: &str,
        given: Given,
        is_deleted: bool,
        depth: usize,
    ) -> anyhow::Result<()> {
        for it in given.references.iter().flatten() {
            self.version(&it.subject, it.version, depth + 1)
                .await
                .with_context(|| format!("reference {:?}", it.name))?;
        }
        let name = name.to_owned();
        let is_new = self
            .change(move |view| {
                given
                    .clone()
                    .parse(view, false, true)?
                    .place(view, subject(&name)?, is_deleted)
                    .map(drop)
            })
            .await?;
        self.done.lock().versions += usize::from(is_new);
        Ok(())
    }
}

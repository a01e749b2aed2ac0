//! Reads the files of each table's current snapshot back from the bucket.

use std::time::Duration;

use alluvion_metadata::controller::{
    Command,
    tables::{Change, Side, Table},
};
use alluvion_protocol::admin::{Finding, Part, Severity, Verified};
use alluvion_protocol::plural::counted;
use alluvion_storage::StoreError;
use tokio::time::Instant;

use crate::{Catalog, contents::Contents};

/// A part ends after about this long, and says where to go on.
const PART_TIME: Duration = Duration::from_secs(2);

fn is_loss(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(StoreError::is_loss)
}

impl Catalog {
    /// Checks the files whose keys come `after` one. If it `accepts_loss`, a lost data file leaves its table.
    pub async fn verify(&self, after: &str, accepts_loss: bool) -> anyhow::Result<Verified> {
        self.controller.refresh().await?;
        let (cluster, mut verified, mut began) =
            (self.controller.image(), Verified::default(), None);
        let sides = cluster
            .tables
            .live
            .values()
            .flat_map(|table| Side::BOTH.map(|side| (self.folder(table, side), table, side)));
        let mut sides = Vec::from_iter(
            sides.filter(|(folder, ..)| *folder.key > *after || after.starts_with(&folder.key)),
        );
        sides.sort_by(|a, b| a.0.key.cmp(&b.0.key));
        for (folder, table, side) in sides {
            let mut note = |severity, text: String| {
                verified.findings.push(Finding {
                    severity,
                    text: format!("table {}: {text}", table.name_of(side)),
                })
            };
            let rebuild = format!(
                "only `alluvion table delete {}` helps, which builds it again from the topic",
                table.name
            );
            let contents = match self.newest(table, side).await {
                Err(error) if is_loss(&error) => {
                    note(Severity::Problem, format!("{error}; {rebuild}"));
                    continue;
                }
                contents => contents?,
            };
            let mut files = Vec::from_iter(
                contents.iter().flat_map(Contents::files).map(|it| (folder.key_of(&it.name), it)),
            );
            files.sort_by(|a, b| a.0.cmp(&b.0));
            for (key, file) in files
                .into_iter()
                .filter(|(key, file)| **key > *after && !table.lost.contains(&file.name))
            {
                let began = *began.get_or_insert_with(Instant::now);
                match folder.scrub(&file.name, file.bytes, None).await {
                    Err(error) if !is_loss(&error) => return Err(error),
                    // It may only have been replaced since it was looked up.
                    Err(error)
                        if self
                            .newest(table, side)
                            .await?
                            .is_some_and(|it| it.files().any(|it| it.name == file.name)) =>
                    {
                        match (file.has_deletes, accepts_loss) {
                            (true, _) => note(Severity::Problem, format!("{error}; {rebuild}")),
                            (_, false) => note(
                                Severity::Problem,
                                format!("{error}, and had {}", counted(file.rows, "row")),
                            ),
                            (_, true) => {
                                self.controller
                                    .change(&Command::Table(Change::GiveUp(
                                        table.id,
                                        file.name.clone(),
                                    )))
                                    .await?;
                                note(
                                    Severity::Repaired,
                                    format!(
                                        "{} given up, since {error}",
                                        counted(file.rows, "row")
                                    ),
                                )
                            }
                        }
                    }
                    _ => verified.bytes += file.bytes,
                }
                if began.elapsed() >= PART_TIME {
                    return Ok(Verified { next: Some(Part::Tables { after: key }), ..verified });
                }
            }
        }
        Ok(verified)
    }

    /// `None` if there is none, or the table has been deleted.
    async fn newest(&self, table: &Table, side: Side) -> anyhow::Result<Option<Contents>> {
        self.controller.refresh().await?;
        let cluster = self.controller.image();
        match cluster
            .tables
            .live
            .get(&table.id)
            .and_then(|it| it.newest.sides[side as usize].as_ref())
        {
            Some(pointer) => Contents::load(self.folder(table, side), pointer).await.map(Some),
            None => Ok(None),
        }
    }
}

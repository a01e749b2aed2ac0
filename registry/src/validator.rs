//! A topic's `schema.validation`.

use alluvion_protocol::{
    records::Record,
    schema::{Framed, Name, Side},
};
use anyhow::{Context, ensure};

use crate::Decoder;

/// It judges the records of one batch.
pub struct Validator {
    decoder: Decoder,
    /// For keys and for values: the topic's subject, if that has a version.
    subjects: [Option<String>; 2],
    /// The name that each last had, and that has passed.
    passed: [Option<Name>; 2],
    reads_records: bool,
}

impl Validator {
    /// Unless it `reads_records`, it needs only the [`Prefix`](alluvion_protocol::schema::Prefix) of each field.
    pub fn new(decoder: Decoder, topic: &str, reads_records: bool) -> Self {
        let subjects = [Side::Key, Side::Value].map(|side| format!("{topic}-{}", side.name()));
        let subjects = subjects.map(|it| decoder.schemas.latest(&it).map(|_| it));
        Self { decoder, subjects, passed: [None; 2], reads_records }
    }

    /// A null passes, as does any key while the topic has no subject for keys.
    pub fn check<F: AsRef<[u8]>>(&mut self, record: &Record<F>) -> Result<(), String> {
        let key = record.key.as_ref().filter(|_| self.subjects[Side::Key as usize].is_some());
        for (side, bytes) in [(Side::Key, key), (Side::Value, record.value.as_ref())] {
            let checked = bytes.map_or(Ok(()), |it| {
                self.check_one(side, Framed::of(side, it.as_ref(), &record.headers))
            });
            checked
                .map_err(|error| format!("its {}: {:.1000}", side.name(), format!("{error:#}")))?;
        }
        Ok(())
    }

    fn check_one(&mut self, side: Side, framed: Option<Framed<'_>>) -> anyhow::Result<()> {
        let framed = framed.context("it names no schema")?;
        let (name, subject) = (framed.name, self.subjects[side as usize].as_deref());
        if self.passed[side as usize] != Some(name) {
            let schemas = &self.decoder.schemas;
            let is_live = |id| schemas.live_uses(id, subject).next().is_some();
            let is_allowed = match name {
                Name::Id(id) => is_live(id),
                Name::Guid(guid) => schemas.named(guid).any(is_live),
            };
            ensure!(is_allowed, "{name} is not a version of {}", subject.unwrap_or("any subject"));
            self.passed[side as usize] = Some(name);
        }
        match self.reads_records {
            true => self
                .decoder
                .parsed(name)?
                .check(framed)
                .with_context(|| format!("it does not fit {name}")),
            false => Ok(()),
        }
    }
}

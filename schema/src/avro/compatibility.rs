//! Whether one Avro schema reads what another has written, by the rules of Avro's schema resolution.

use std::collections::{BTreeMap, BTreeSet};

use super::{Avro, Field, Id, Node, Type};
use crate::text::{MAX_DEPTH, MAX_FAULTS, MAX_STEPS};

/// Each has the names of the fields that lead to it, the innermost first.
type Faults = Vec<(Vec<String>, String)>;

struct Comparison<'a> {
    reader: &'a Avro,
    writer: &'a Avro,
    /// A pair that is still being compared has no faults, which ends a recursion.
    records: BTreeMap<(Id, Id), Faults>,
    steps: usize,
}

fn fault(reason: String) -> Faults {
    vec![(Vec::new(), reason)]
}

fn is_named_alike(reader: &Node, writer: &Node) -> bool {
    reader.name.rsplit('.').next() == writer.name.rsplit('.').next()
        || reader.aliases.contains(&writer.name)
}

impl Avro {
    pub fn faults_reading(&self, writer: &Self) -> Vec<String> {
        let mut comparison =
            Comparison { reader: self, writer, records: BTreeMap::new(), steps: 0 };
        let faults =
            comparison.compare(self.root, writer.root, 0).into_iter().map(|(mut path, reason)| {
                path.reverse();
                if path.is_empty() { reason } else { format!("field {}: {reason}", path.join(".")) }
            });
        faults.collect()
    }
}

impl Comparison<'_> {
    fn compare(&mut self, reads: Id, written: Id, depth: usize) -> Faults {
        use Type::*;
        let (reader, writer) = (&self.reader.nodes[reads], &self.writer.nodes[written]);
        let mismatch = || fault(format!("{} cannot be read as {}", writer.name, reader.name));
        self.steps += 1;
        let mut faults = match (&reader.kind, &writer.kind) {
            _ if depth > 2 * MAX_DEPTH || self.steps > MAX_STEPS => {
                fault("it is too complex to compare".to_owned())
            }
            (_, Union(branches)) => {
                branches.iter().flat_map(|it| self.compare(reads, *it, depth + 1)).collect()
            }
            (Union(branches), _) => {
                let mut nearest = None;
                for branch in branches {
                    match self.compare(*branch, written, depth + 1) {
                        faults if faults.is_empty() => return faults,
                        faults if self.reader.nodes[*branch].name == writer.name => {
                            nearest = Some(faults)
                        }
                        _ => {}
                    }
                }
                nearest.unwrap_or_else(|| {
                    fault(format!("the union has no branch for {}", writer.name))
                })
            }
            (Array(reads), Array(written)) | (Map(reads), Map(written)) => {
                self.compare(*reads, *written, depth + 1)
            }
            (Record(_) | Enum { .. } | Fixed(_), _) if !is_named_alike(reader, writer) => {
                mismatch()
            }
            (Record(ours), Record(theirs)) => {
                if let Some(faults) = self.records.get(&(reads, written)) {
                    return faults.clone();
                }
                self.records.insert((reads, written), Faults::new());
                let faults = self.fields(ours, theirs, depth);
                self.records.insert((reads, written), faults.clone());
                faults
            }
            (Enum { symbols: ours, has_default }, Enum { symbols: theirs, .. }) => {
                self.steps += ours.len() + theirs.len();
                let known = BTreeSet::from_iter(ours);
                let missing = theirs.iter().filter(|it| !has_default && !known.contains(it));
                missing
                    .flat_map(|it| {
                        fault(format!("enum {} lacks symbol {it}, and has no default", reader.name))
                    })
                    .collect()
            }
            (Fixed(ours), Fixed(theirs)) if ours != theirs => {
                fault(format!("{theirs} bytes cannot be read as {ours}"))
            }
            (Bytes, Bytes) | (Fixed(_), Fixed(_))
                if reader.logical.zip(writer.logical).is_some_and(|(a, b)| a != b) =>
            {
                fault("the decimals differ in precision or scale".to_owned())
            }
            (Null, Null)
            | (Boolean, Boolean)
            | (Fixed(_), Fixed(_))
            | (Bytes | String, Bytes | String) => Faults::new(),
            (Int, Int)
            | (Long, Int | Long)
            | (Float, Int | Long | Float)
            | (Double, Int | Long | Float | Double) => Faults::new(),
            _ => mismatch(),
        };
        faults.truncate(MAX_FAULTS);
        faults
    }

    fn fields(&mut self, ours: &[Field], theirs: &[Field], depth: usize) -> Faults {
        self.steps += ours.len() + theirs.len();
        let (theirs, mut all) =
            (BTreeMap::from_iter(theirs.iter().map(|it| (&it.name, it.of))), Faults::new());
        for field in ours {
            let mut faults =
                match [&field.name].into_iter().chain(&field.aliases).find_map(|it| theirs.get(it))
                {
                    Some(written) => self.compare(field.of, *written, depth + 1),
                    None if field.default.is_some() => continue,
                    None => fault("it was not written, and has no default".to_owned()),
                };
            faults.iter_mut().for_each(|(path, _)| path.push(field.name.clone()));
            all.extend(faults.into_iter().take(MAX_FAULTS - all.len()));
        }
        all
    }
}

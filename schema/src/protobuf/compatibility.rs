//! Whether one Protobuf schema reads what another has written. Fields are matched by number, and messages by name.

use std::collections::BTreeSet;

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, OneofDescriptor};

use super::{Protobuf, print::name_of};

/// Types of one family are written alike.
fn family(kind: &Kind) -> u8 {
    match kind {
        Kind::Int32 | Kind::Int64 | Kind::Uint32 | Kind::Uint64 | Kind::Bool | Kind::Enum(_) => 0,
        Kind::Sint32 | Kind::Sint64 => 1,
        Kind::Fixed32 | Kind::Sfixed32 => 2,
        Kind::Fixed64 | Kind::Sfixed64 => 3,
        Kind::Float => 4,
        Kind::Double => 5,
        Kind::String | Kind::Bytes => 6,
        Kind::Message(_) => 7,
    }
}

fn oneof(field: &FieldDescriptor) -> Option<OneofDescriptor> {
    field.containing_oneof().filter(|it| !it.is_synthetic())
}

fn fault_in_field(reader: &FieldDescriptor, writer: &FieldDescriptor) -> Option<String> {
    let (ours, theirs) = (reader.kind(), writer.kind());
    let is_renamed = match (&ours, &theirs) {
        (Kind::Message(_), Kind::Message(_)) if reader.is_map() && writer.is_map() => false,
        (Kind::Message(_), Kind::Message(_)) | (Kind::Enum(_), Kind::Enum(_)) => {
            name_of(&ours) != name_of(&theirs)
        }
        _ => false,
    };
    if is_renamed || family(&ours) != family(&theirs) || reader.is_group() != writer.is_group() {
        return Some(format!("{} cannot be read as {}", name_of(&theirs), name_of(&ours)));
    }
    if writer.is_list() != reader.is_list() && family(&ours) < family(&Kind::String) {
        return Some("only one of the two repeats this number".to_owned());
    }
    // Of two fields in a oneof, a reader keeps one.
    let others = oneof(reader)?
        .fields()
        .filter_map(|it| writer.parent_message().get_field(it.number()))
        .collect::<Vec<_>>();
    let other = others
        .iter()
        .find(|it| *it != writer && (oneof(writer).is_none() || oneof(it) != oneof(writer)))?;
    Some(format!("it is in a oneof with {}, and both may have been written", other.name()))
}

impl Protobuf {
    pub fn faults_reading(&self, writer: &Self) -> Vec<String> {
        let (ours, theirs) = (self.file.package_name(), writer.file.package_name());
        if ours != theirs {
            return vec![format!("package {theirs:?} cannot be read as {ours:?}")];
        }
        let (mut faults, mut seen) = (Vec::new(), BTreeSet::new());
        let mut pairs = Vec::<(MessageDescriptor, MessageDescriptor)>::new();
        let own = writer
            .file
            .parent_pool()
            .all_messages()
            .filter(|it| it.parent_file() == writer.file && !it.is_map_entry());
        for written in own {
            match self.file.parent_pool().get_message_by_name(written.full_name()) {
                Some(reads) => pairs.push((reads, written)),
                None => faults.push(format!("message {} is missing", written.full_name())),
            }
        }
        while let Some((reads, written)) = pairs.pop() {
            if !seen.insert(written.full_name().to_owned()) {
                continue;
            }
            let mut add = |field: &FieldDescriptor, reason: &str| {
                faults.push(format!("field {} ({}): {reason}", field.full_name(), field.number()))
            };
            for reader in reads.fields() {
                let writer = written.get_field(reader.number());
                if reader.is_required() && !writer.as_ref().is_some_and(|it| it.is_required()) {
                    add(&reader, "it is required, and may not have been written");
                }
                let Some(writer) = writer else { continue };
                match (fault_in_field(&reader, &writer), reader.kind(), writer.kind()) {
                    (Some(reason), ..) => add(&reader, &reason),
                    (None, Kind::Message(reads), Kind::Message(written)) => {
                        pairs.push((reads, written))
                    }
                    _ => {}
                }
            }
            for writer in written.fields().filter(|it| reads.get_field(it.number()).is_none()) {
                if writer.is_required() || oneof(&writer).is_some() {
                    add(&writer, "it is missing, and was required or in a oneof");
                }
            }
        }
        faults
    }
}

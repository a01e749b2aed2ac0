//! What must be refused before the Protobuf library sees it. The library trusts a file as `protoc` would have
//! written it, and on any other it may panic, overflow its stack or take much memory.

use std::cell::Cell;

use anyhow::{Context, ensure};
use prost_reflect::{
    DescriptorPool, DynamicMessage, FileDescriptor, Value,
    prost_types::{
        DescriptorProto, FileDescriptorProto,
        field_descriptor_proto::{Label, Type},
    },
};

use crate::text::MAX_NAME_BYTES;

const DESCRIPTOR: &str = "google.protobuf.FileDescriptorProto";
/// The library walks every path through them.
const MAX_PUBLIC_IMPORTS: usize = 40;

/// The parser recurses, so this is checked first. Each dot in an option's name is a level too. Comments and
/// strings do not count.
pub fn nesting(mut text: &str) -> usize {
    let (mut depth, mut dots, mut deepest) = (0usize, 0, 0);
    while let Some(at) =
        text.find(['{', '[', '<', '>', ']', '}', '/', '"', '\'', '#', '.', ';', ',', '=', ':'])
    {
        let (mark, rest) = text[at..].split_at(1);
        let after = |end: &str| rest[1..].split_once(end).map_or("", |(_, after)| after);
        text = match mark {
            "#" => rest.split_once('\n').map_or("", |(_, after)| after),
            "/" if rest.starts_with('/') => after("\n"),
            "/" if rest.starts_with('*') => after("*/"),
            "\"" | "'" => {
                let mut is_escaped = false;
                let ends = |letter: char| {
                    let ends = letter == '\n' || (!is_escaped && mark.starts_with(letter));
                    is_escaped = letter == '\\' && !is_escaped;
                    ends
                };
                rest.split_once(ends).map_or("", |(_, after)| after)
            }
            _ => rest,
        };
        depth =
            (depth + usize::from("{[<".contains(mark))).saturating_sub("}]>".contains(mark).into());
        dots = if ";,=:{}".contains(mark) { 0 } else { dots + usize::from(mark == ".") };
        deepest = deepest.max(depth + dots);
    }
    deepest
}

/// Each field will hold a copy of its message's full name.
fn full_name(scope: &str, name: &str) -> anyhow::Result<String> {
    ensure!(
        scope.len() + name.len() < MAX_NAME_BYTES,
        "a full name may have {MAX_NAME_BYTES} bytes at most"
    );
    Ok(if scope.is_empty() { name.to_owned() } else { format!("{scope}.{name}") })
}

fn is_map_entry(message: &DescriptorProto) -> bool {
    message.options.as_ref().is_some_and(|options| {
        let mut names = options.uninterpreted_option.iter().flat_map(|it| &it.name);
        options.map_entry() || names.any(|it| !it.is_extension && it.name_part == "map_entry")
    })
}

fn has_key_and_value(entry: &DescriptorProto) -> bool {
    use Type::*;
    let [key, value] = &entry.field[..] else { return false };
    [key.number(), value.number()] == [1, 2]
        && [key, value].iter().all(|it| it.label() != Label::Repeated && it.r#type() != Group)
        && key.type_name().is_empty()
        && ![Double, Float, Bytes, Message, Enum].contains(&key.r#type())
}

fn check_message(scope: &str, message: &DescriptorProto) -> anyhow::Result<()> {
    let name = full_name(scope, message.name())?;
    let is_built_in = DescriptorPool::global().get_message_by_name(&name);
    ensure!(
        is_built_in.is_none_or(|it| it.parent_file().name() != "google/protobuf/descriptor.proto"),
        "google/protobuf/descriptor.proto is built in, and cannot be defined again"
    );
    ensure!(
        !is_map_entry(message) || has_key_and_value(message),
        "{name} is a map's entry, so it needs just a key (1) and a value (2), of types that a map may have"
    );
    let (enums, oneofs) = (message.enum_type.iter(), message.oneof_decl.iter());
    let mut others = enums.map(|it| it.name()).chain(oneofs.map(|it| it.name()));
    others.try_for_each(|other| full_name(&name, other).map(drop))?;
    message.nested_type.iter().try_for_each(|it| check_message(&name, it))
}

/// For each file that has been parsed or decoded, and is not built in. `public_imports` counts those of a schema's files.
pub fn check_file(file: &FileDescriptorProto, public_imports: &Cell<usize>) -> anyhow::Result<()> {
    ensure!(
        file.syntax.as_deref().is_none_or(|it| ["proto2", "proto3"].contains(&it)),
        "its syntax must be proto2 or proto3; editions are not supported"
    );
    public_imports.update(|it| it + file.public_dependency.len());
    ensure!(
        public_imports.get() <= MAX_PUBLIC_IMPORTS,
        "a schema and its references may have {MAX_PUBLIC_IMPORTS} public imports at most"
    );
    let (enums, services) = (file.enum_type.iter(), file.service.iter());
    let mut others = enums.map(|it| it.name()).chain(services.map(|it| it.name()));
    others.try_for_each(|other| full_name(file.package(), other).map(drop))?;
    file.message_type.iter().try_for_each(|it| check_message(file.package(), it))
}

fn has_unparsed_option(value: &Value) -> bool {
    match value {
        Value::List(items) => items.iter().any(has_unparsed_option),
        Value::Message(message) => message
            .fields()
            .any(|(field, it)| field.name() == "uninterpreted_option" || has_unparsed_option(it)),
        _ => false,
    }
}

/// An option that is still text would get past [`nesting`]. No compiler leaves one in a descriptor.
pub fn check_descriptor(bytes: &[u8]) -> anyhow::Result<()> {
    let kind = DescriptorPool::global().get_message_by_name(DESCRIPTOR).expect("it is built in");
    let file = Value::Message(DynamicMessage::decode(kind, bytes)?);
    ensure!(!has_unparsed_option(&file), "the descriptor has an uninterpreted option");
    Ok(())
}

/// For a file that has been compiled. The library panics if it is asked for options that it cannot decode.
pub fn check_options(file: &FileDescriptor) -> anyhow::Result<()> {
    let kind = file.parent_pool().get_message_by_name(DESCRIPTOR);
    let decoded = kind.map(|it| DynamicMessage::decode(it, &file.encode_to_vec()[..]));
    decoded.transpose().map(drop).context("an option cannot be decoded")
}

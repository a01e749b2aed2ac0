//! A Protobuf schema, which comes as `.proto` text or as a descriptor in base64.

mod built_in;
mod compatibility;
mod print;
mod records;
mod shape;

pub use records::choice;

use anyhow::{Context, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use prost_reflect::{
    DynamicMessage, FileDescriptor, MessageDescriptor, prost_types::DescriptorProto,
};
use protox::{
    Compiler, Error,
    file::{File, FileResolver, GoogleFileResolver},
};

use crate::text::MAX_NAME_BYTES;

/// The name of the schema's own file, which is also Confluent's.
const ROOT: &str = "default";
const MAX_NESTING: usize = 32;

pub struct Protobuf {
    file: FileDescriptor,
    pub was_serialized: bool,
}

/// The only files that an import can reach, besides those that are built in.
struct Files(Vec<(String, String)>);

fn descriptor_in(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.trim()).ok()
}

/// The parser recurses, so this is checked first. Each dot in an option's name is a level too. Comments and
/// strings do not count.
fn nesting(mut text: &str) -> usize {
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

/// What the full name of anything in these messages adds to that of their parent, at most.
fn longest_name(messages: &[DescriptorProto]) -> usize {
    messages
        .iter()
        .map(|it| {
            1 + it.name().len()
                + it.enum_type
                    .iter()
                    .map(|it| it.name().len())
                    .chain(it.oneof_decl.iter().map(|it| it.name().len()))
                    .fold(longest_name(&it.nested_type), usize::max)
        })
        .max()
        .unwrap_or(0)
}

/// Each field will hold a copy of its message's full name.
fn with_short_names(file: File) -> Result<File, Error> {
    let it = file.file_descriptor_proto();
    let others =
        it.enum_type.iter().map(|it| it.name()).chain(it.service.iter().map(|it| it.name()));
    match it.package().len() + others.map(str::len).fold(longest_name(&it.message_type), usize::max)
        <= MAX_NAME_BYTES
    {
        true => Ok(file),
        false => Err(Error::new(std::io::Error::other(format!(
            "a full name may have {MAX_NAME_BYTES} bytes at most"
        )))),
    }
}

/// The library panics if it is asked for options that it cannot decode.
fn check_options(file: &FileDescriptor) -> anyhow::Result<()> {
    let pool = file.parent_pool();
    let is_forged = |it: &MessageDescriptor| {
        it.package_name() == "google.protobuf"
            && it.parent_file().name() != "google/protobuf/descriptor.proto"
            && (it.name().ends_with("Options") || it.name().ends_with("DescriptorProto"))
    };
    ensure!(
        !pool.all_messages().any(|it| is_forged(&it)),
        "google/protobuf/descriptor.proto is built in, and cannot be defined again"
    );
    let decoded = pool
        .get_message_by_name("google.protobuf.FileDescriptorProto")
        .map(|it| DynamicMessage::decode(it, &file.encode_to_vec()[..]));
    decoded.transpose().map(drop).context("an option cannot be decoded")
}

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        if let Ok(file) = GoogleFileResolver::new().open_file(name) {
            return Ok(file);
        }
        let given = self.0.iter().rfind(|(it, _)| it == name).map(|(_, text)| text.clone());
        let text =
            given.or_else(|| built_in::source(name)).ok_or_else(|| Error::file_not_found(name))?;
        let Some(mut descriptor) = descriptor_in(&text) else {
            return File::from_source(name, &text).and_then(with_short_names);
        };
        // Of two names in a descriptor, the last counts.
        prost::encoding::string::encode(1, &name.to_owned(), &mut descriptor);
        File::decode_file_descriptor_proto(&descriptor[..])
            .map_err(Error::new)
            .and_then(with_short_names)
    }
}

fn compile(text: &str, dependencies: &[(String, String)]) -> anyhow::Result<FileDescriptor> {
    ensure!(nesting(text) <= MAX_NESTING, "it is nested more than {MAX_NESTING} deep");
    let files = [dependencies, &[(ROOT.to_owned(), text.to_owned())]].concat();
    let mut compiler = Compiler::with_file_resolver(Files(files));
    // Only this form of the error has its line and column.
    compiler
        .open_file(ROOT)
        .map_err(|error| anyhow!(format!("{error:?}").replacen("default:", "line ", 1)))?;
    let file = compiler.descriptor_pool().get_file_by_name(ROOT).context("it has no file")?;
    check_options(&file).map(|()| file)
}

impl Protobuf {
    /// Also returns its normal form, which has full names and no comments.
    pub fn parse(text: &str, dependencies: &[(String, String)]) -> anyhow::Result<(Self, String)> {
        // Only a line feed ends a comment, so the first one would hide all the rest.
        ensure!(
            !text.lines().any(|line| line.trim().contains('\r')),
            "its lines end in a bare carriage return; save it with LF or CRLF"
        );
        let (mut file, was_serialized) =
            (compile(text, dependencies)?, descriptor_in(text).is_some());
        let normalized = print::file(&file);
        // It will be stored as that text, and so has to mean what the text does.
        if was_serialized {
            ensure!(
                normalized.len() <= crate::MAX_TEXT_BYTES,
                "a schema may have 1 MiB of text at most"
            );
            file = compile(&normalized, dependencies)
                .context("the descriptor cannot be written as text")?;
        }
        Ok((Self { file, was_serialized }, normalized))
    }

    pub fn serialized(&self) -> String {
        BASE64_STANDARD.encode(self.file.encode_to_vec())
    }
}

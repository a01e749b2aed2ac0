//! A Protobuf schema, which comes as `.proto` text or as a descriptor in base64.

mod built_in;
mod compatibility;
mod print;
mod records;

use anyhow::{Context, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use prost_reflect::FileDescriptor;
use protox::{
    Compiler, Error,
    file::{File, FileResolver, GoogleFileResolver},
};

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

/// The parser recurses, so this is checked first. Brackets in comments and strings do not count.
fn nesting(mut text: &str) -> usize {
    let (mut depth, mut deepest) = (0usize, 0);
    while let Some(at) = text.find(['{', '[', '<', '>', ']', '}', '/', '"', '\'']) {
        let (mark, rest) = text[at..].split_at(1);
        let after = |end: &str| rest[1..].split_once(end).map_or("", |(_, after)| after);
        text = match mark {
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
        deepest = deepest.max(depth);
    }
    deepest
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
            return File::from_source(name, &text);
        };
        // Of two names in a descriptor, the last counts.
        prost::encoding::string::encode(1, &name.to_owned(), &mut descriptor);
        File::decode_file_descriptor_proto(&descriptor[..]).map_err(Error::new)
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
    compiler.descriptor_pool().get_file_by_name(ROOT).context("it has no file")
}

impl Protobuf {
    /// Also returns its normal form, which has full names and no comments.
    pub fn parse(text: &str, dependencies: &[(String, String)]) -> anyhow::Result<(Self, String)> {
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

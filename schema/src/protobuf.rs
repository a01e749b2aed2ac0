//! A Protobuf schema, which comes as `.proto` text or as a descriptor in base64.

mod built_in;
mod compatibility;
mod contain;
mod guards;
mod print;
mod records;
mod shape;

pub use contain::contained;
pub use records::choice;

use std::cell::Cell;

use anyhow::{Context, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use prost_reflect::FileDescriptor;
use protox::{
    Compiler, Error,
    file::{File, FileResolver, GoogleFileResolver},
};

use guards::{check_descriptor, check_file, check_options, nesting};

/// The name of the schema's own file, which is also Confluent's.
const ROOT: &str = "default";
const MAX_NESTING: usize = 32;

pub struct Protobuf {
    file: FileDescriptor,
    pub was_serialized: bool,
}

/// The only files that an import can reach, besides those that are built in.
struct Files {
    texts: Vec<(String, String)>,
    public_imports: Cell<usize>,
}

fn descriptor_in(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.trim()).ok()
}

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        if let Ok(file) = GoogleFileResolver::new().open_file(name) {
            return Ok(file);
        }
        let given = self.texts.iter().rfind(|(it, _)| it == name).map(|(_, text)| text.clone());
        let text =
            given.or_else(|| built_in::source(name)).ok_or_else(|| Error::file_not_found(name))?;
        let refused = |error: anyhow::Error| Error::new(std::io::Error::other(error.to_string()));
        let file = match descriptor_in(&text) {
            None => File::from_source(name, &text)?,
            Some(mut descriptor) => {
                check_descriptor(&descriptor).map_err(refused)?;
                // Of two names in a descriptor, the last counts.
                prost::encoding::string::encode(1, &name.to_owned(), &mut descriptor);
                File::decode_file_descriptor_proto(&descriptor[..]).map_err(Error::new)?
            }
        };
        check_file(file.file_descriptor_proto(), &self.public_imports)
            .map_err(refused)
            .map(|()| file)
    }
}

fn compile(text: &str, dependencies: &[(String, String)]) -> anyhow::Result<FileDescriptor> {
    ensure!(nesting(text) <= MAX_NESTING, "it is nested more than {MAX_NESTING} deep");
    let texts = [dependencies, &[(ROOT.to_owned(), text.to_owned())]].concat();
    let mut compiler = Compiler::with_file_resolver(Files { texts, public_imports: Cell::new(0) });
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

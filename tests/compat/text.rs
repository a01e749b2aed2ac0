//! Real text, from the sources of the crates that this project is built from, and the clients
//! that carry it a line to a record.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use alluvion_harness::{Broker, repository};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::program::{java, kcat, run};

pub struct Text {
    pub whole: String,
    /// Where each line begins, and then the end of the last.
    starts: Vec<usize>,
    /// Each line after its number and a tab. The number is the record's key.
    numbered: NamedTempFile,
}

fn crate_folders() -> Vec<PathBuf> {
    let output = std::process::Command::new(env!("CARGO"))
        .args(["metadata", "--locked", "--format-version", "1", "--filter-platform", "host-tuple"])
        .current_dir(repository(""))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap().iter();
    packages
        .filter(|package| !package["source"].is_null())
        .map(|package| Path::new(package["manifest_path"].as_str().unwrap()).with_file_name(""))
        .collect()
}

fn gather(path: &Path, whole: &mut String, bytes: usize) {
    if whole.len() >= bytes {
        return;
    }
    if let Ok(entries) = fs::read_dir(path) {
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths.iter().for_each(|path| gather(path, whole, bytes));
    } else if let Ok(file) = fs::read_to_string(path) {
        // Java ends a line at a carriage return too, and a line must fit in a default batch.
        let fits = file.len() < 900_000 || file.lines().all(|line| line.len() < 900_000);
        if fits && file.ends_with('\n') && !file.contains('\r') && !file.contains('\0') {
            whole.push_str(&file);
        }
    }
}

impl Text {
    /// At least `bytes` of it.
    pub fn gather(bytes: usize) -> Self {
        let mut whole = String::new();
        crate_folders().iter().for_each(|folder| gather(folder, &mut whole, bytes));
        assert!(whole.len() >= bytes, "the crates hold only {} bytes of text", whole.len());
        let (numbered, mut starts) = (NamedTempFile::new().unwrap(), vec![0]);
        let mut writer = BufWriter::new(numbered.as_file());
        for (number, line) in whole.split_inclusive('\n').enumerate() {
            write!(writer, "{number}\t{line}").unwrap();
            starts.push(starts[number] + line.len());
        }
        writer.into_inner().unwrap();
        Self { whole, starts, numbered }
    }

    pub fn lines(&self) -> usize {
        self.starts.len() - 1
    }

    /// Checks lines of partition, key and value: they are this text, each line once, and in order
    /// within each partition. Returns how many partitions there were.
    fn check(&self, read: &str) -> usize {
        let (mut seen, mut last) = (vec![false; self.lines()], BTreeMap::new());
        for record in read.split_inclusive('\n') {
            let (partition, record) = record.split_once('\t').unwrap();
            let (number, line) = record.split_once('\t').unwrap();
            let number: usize = number.parse().unwrap();
            assert_eq!(line, &self.whole[self.starts[number]..self.starts[number + 1]]);
            assert!(!std::mem::replace(&mut seen[number], true), "line {number} came twice");
            let before = last.insert(partition.parse::<u32>().unwrap(), number);
            assert!(before < Some(number), "line {number} came after line {before:?}");
        }
        assert_eq!(seen.iter().position(|seen| !seen), None, "a line is missing");
        last.len()
    }
}

#[derive(Clone, Copy)]
pub enum Client {
    Kcat,
    Java,
}

impl Client {
    /// With the client's default settings but for these, each `KEY=VALUE`.
    pub async fn write(self, broker: &Broker, topic: &str, text: &Text, settings: &[&str]) {
        let (address, input) = (broker.address(), File::open(&text.numbered).unwrap());
        let mut command = match self {
            Self::Kcat => kcat(&address),
            Self::Java => java("kafka", "Lines"),
        };
        match self {
            Self::Kcat => command
                .args(["-P", "-t", topic, "-K", "\t"])
                .args(settings.iter().flat_map(|setting| ["-X", setting])),
            Self::Java => command.args(["write", &address, topic]).args(settings),
        };
        run(command.stdin(input)).await;
    }

    /// Reads from the start until the whole text has come, and checks it and that the topic holds
    /// nothing else. Returns how many partitions it was spread over.
    pub async fn read(self, broker: &Broker, topic: &str, text: &Text) -> usize {
        let (address, count) = (broker.address(), text.lines().to_string());
        let read = match self {
            Self::Kcat => {
                let options = ["-C", "-t", topic, "-c", &count, "-f", "%p\t%k\t%s\n"];
                run(kcat(&address).args(options)).await
            }
            Self::Java => run(java("kafka", "Lines").args(["read", &address, topic, &count])).await,
        };
        assert_eq!(end_offsets(broker, topic).await.iter().sum::<i64>(), text.lines() as i64);
        text.check(&read)
    }
}

pub async fn end_offsets(broker: &Broker, topic: &str) -> Vec<i64> {
    let status = broker.cli_json(&format!("storage status {topic}")).await;
    status.as_array().unwrap().iter().map(|one| one["end_offset"].as_i64().unwrap()).collect()
}

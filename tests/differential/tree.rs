//! A reply as a tree of named fields. It is read from the `Debug` output, so none can be left out.

use std::fmt::Debug;

use alluvion_protocol::{
    batch::Batch,
    envelope::checksum,
    records::{MAX_PLAIN_BYTES, Record},
};

#[derive(Debug, Clone, PartialEq)]
pub enum Tree {
    /// A number, a quoted string, `null`, or what came instead of a reply.
    Leaf(String),
    Fields(Vec<(String, Tree)>),
    List(Vec<Tree>),
}

impl Tree {
    pub fn of(value: &impl Debug) -> Self {
        Parser(&format!("{value:?}")).value()
    }

    pub fn leaf(value: impl ToString) -> Self {
        Self::Leaf(value.to_string())
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        let Self::Fields(fields) = self else { return None };
        fields.iter().find_map(|field| match field {
            (field, Self::Leaf(value)) if field == name => Some(value.as_str()),
            _ => None,
        })
    }

    pub fn first_list(&mut self) -> &mut Vec<Tree> {
        let Self::Fields(fields) = self else { panic!("{self:?} has no fields") };
        let mut lists = fields.iter_mut().filter_map(|(_, field)| match field {
            Self::List(items) => Some(items),
            _ => None,
        });
        lists.next().unwrap()
    }

    fn branch(&self, name: &str) -> Option<&Tree> {
        let Self::Fields(fields) = self else { return None };
        fields.iter().find(|field| field.0 == name).map(|field| &field.1)
    }

    /// For a partition in a fetch, the offset after its batches, or 0 if there are none.
    pub fn fetched_end(&self) -> Option<i64> {
        let Self::List(batches) = self.branch("records")?.branch("batches")? else { return None };
        Some(batches.last().map_or(0, |last| last.number("base_offset") + last.number("offsets")))
    }

    fn number(&self, name: &str) -> i64 {
        self.field(name).unwrap().parse().unwrap()
    }

    /// Moves the aborted transactions that begin at `end` or later to a field of their own. They are
    /// of no use to a client, unlike the others.
    pub fn with_aborted_split_at(&self, end: i64) -> Self {
        let Self::Fields(mut fields) = self.clone() else { return self.clone() };
        let mut later = Vec::new();
        if let Some((_, Self::List(all))) =
            fields.iter_mut().find(|it| it.0 == "aborted_transactions")
        {
            later.extend(all.extract_if(.., |aborted| aborted.number("first_offset") >= end));
        }
        fields.push(("aborted_later".to_owned(), Self::leaf(later.len())));
        Self::Fields(fields)
    }

    /// A leaf's value, or the kind of a branch.
    pub fn brief(&self) -> String {
        match self {
            Self::Leaf(value) => value.clone(),
            Self::Fields(_) => "present".to_owned(),
            Self::List(items) => format!("a list of {}", items.len()),
        }
    }
}

struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.0.strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.0.split_at(bytes);
        self.0 = rest;
        taken
    }

    fn word(&mut self) -> &'a str {
        self.take(self.0.find([' ', ',', ':', ')', ']', '}']).unwrap_or(self.0.len()))
    }

    fn quoted(&mut self) -> &'a str {
        let mut at = self.0.find('"').unwrap() + 1;
        while self.0.as_bytes()[at] != b'"' {
            at += if self.0.as_bytes()[at] == b'\\' { 2 } else { 1 };
        }
        self.take(at + 1)
    }

    fn value(&mut self) -> Tree {
        if self.0.starts_with('"') || self.0.starts_with("b\"") {
            Tree::leaf(self.quoted())
        } else if self.eat("Some(") {
            let value = self.value();
            self.eat(")");
            value
        } else if self.eat("[") {
            let mut items = Vec::new();
            while !self.eat("]") {
                items.push(self.value());
                self.eat(", ");
            }
            Tree::List(items)
        } else if self.eat("{") {
            self.fields("}")
        } else {
            match self.word() {
                _ if self.eat(" { ") => self.fields(" }"),
                "None" => Tree::leaf("null"),
                word => Tree::leaf(word),
            }
        }
    }

    fn fields(&mut self, end: &str) -> Tree {
        let mut fields = Vec::new();
        while !self.eat(end) {
            let name = self.word();
            assert!(self.eat(": "), "cannot parse {}", self.0);
            let value = match self.value() {
                Tree::Leaf(bytes) if name == "records" && bytes != "null" => {
                    batches(&unescape(&bytes))
                }
                value => value,
            };
            fields.push((name.to_owned(), value));
            self.eat(", ");
        }
        Tree::Fields(fields)
    }
}

fn unescape(literal: &str) -> Vec<u8> {
    let (mut text, mut bytes) = (Parser(&literal[2..literal.len() - 1]), Vec::new());
    while !text.0.is_empty() {
        bytes.push(match (text.eat("\\"), text.take(1)) {
            (true, "x") => u8::from_str_radix(text.take(2), 16).unwrap(),
            (true, "n") => b'\n',
            (true, "r") => b'\r',
            (true, "t") => b'\t',
            (true, "0") => 0,
            (_, letter) => letter.as_bytes()[0],
        });
    }
    bytes
}

fn fields<const N: usize>(fields: [(&str, Tree); N]) -> Tree {
    Tree::Fields(fields.map(|(name, value)| (name.to_owned(), value)).into())
}

fn digest(bytes: &[u8]) -> Tree {
    Tree::leaf(format!("{} bytes with CRC {:08x}", bytes.len(), checksum(bytes)))
}

fn batches(bytes: &[u8]) -> Tree {
    let whole: usize = Batch::all(bytes).map(|batch| batch.bytes.len()).sum();
    fields([
        ("batches", Tree::List(Batch::all(bytes).map(batch).collect())),
        ("partial_batch", Tree::leaf(whole < bytes.len())),
    ])
}

fn batch(batch: Batch<'_>) -> Tree {
    let mut records = Vec::new();
    let scanned = batch.scan(MAX_PLAIN_BYTES, |record: Record| {
        records.push(fields([
            ("offset", Tree::leaf(record.offset)),
            ("timestamp", Tree::leaf(batch.timestamp_of(&record))),
            ("record_key", record.key.map_or(Tree::leaf("null"), |key| digest(&key))),
            ("value", record.value.map_or(Tree::leaf("null"), |value| digest(&value))),
            ("headers", Tree::leaf(format!("{:?}", record.headers))),
        ]));
    });
    let producer = batch.info.producer.map(|producer| {
        fields([
            ("producer_id", Tree::leaf(producer.id.0)),
            ("epoch", Tree::leaf(producer.epoch)),
            ("base_sequence", Tree::leaf(producer.base_sequence)),
        ])
    });
    fields([
        ("base_offset", Tree::leaf(batch.base_offset)),
        ("leader_epoch", Tree::leaf(batch.leader_epoch)),
        ("crc_matches", Tree::leaf(batch.crc_matches())),
        ("attributes", Tree::leaf(batch.info.attributes)),
        ("offsets", Tree::leaf(batch.info.offsets)),
        ("base_timestamp", Tree::leaf(batch.base_timestamp)),
        ("max_timestamp", Tree::leaf(batch.info.max_timestamp)),
        ("producer", producer.unwrap_or(Tree::leaf("null"))),
        ("payload", digest(batch.payload())),
        ("readable", Tree::leaf(scanned.is_ok())),
        ("contents", Tree::List(records)),
    ])
}

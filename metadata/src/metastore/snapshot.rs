//! The metastore's Raft snapshots: the head, a list of keys and values, and from cluster version 2 on a
//! list of the view's pages. Only one of the two lists is filled.

use std::io;

use alluvion_protocol::envelope::{self, List};
use bytes::Bytes;

use super::Head;
use crate::view::{Pair, View};

/// Release 0.1.0 repeats the head under this key.
const HEAD_KEY: &[u8] = b"H";

/// Pages are copied as they are, so this takes little time and little memory.
pub(super) fn of_pages(head: Head, view: &View) -> io::Result<Bytes> {
    Ok(view.export()?.after(&(head, Vec::<Pair>::new())).into())
}

/// The only kind that release 0.1.0 reads.
pub(super) fn of_pairs(head: Head, view: &View) -> io::Result<Bytes> {
    let pairs: io::Result<List> = view.scan(Bytes::new()..vec![u8::MAX].into()).collect();
    Ok(pairs?.after(&head).into())
}

/// The view is one like `old`.
pub(super) fn open(snapshot: &[u8], old: &View) -> io::Result<(Head, View)> {
    let ((head, count), mut rest) = envelope::decode_start::<(Head, u64)>(snapshot)?;
    if count == 0 && !rest.is_empty() {
        return Ok((head, old.import(rest)?));
    }
    let pairs = (0..count).map(|_| {
        let pair: Pair;
        (pair, rest) = envelope::decode_start(rest)?;
        Ok(pair)
    });
    let is_head = |pair: &io::Result<Pair>| pair.as_ref().is_ok_and(|(key, _)| key == HEAD_KEY);
    Ok((head, old.of_pairs(pairs.filter(|pair| !is_head(pair)))?))
}

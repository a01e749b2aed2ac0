//! The peer port: a stranger's bytes, a handshake, and the frames on a link to a broker without
//! Raft groups. What a group does with the entries of a peer that knows the secret is not fuzzed.

use alluvion_protocol::{
    Address, ClusterId, DiskId, NodeId,
    envelope::{self, Format, checksum},
};
use alluvion_replication::{MemoryDisk, Node, PeerConfig, Peers, Wal};
use alluvion_runtime::Network;
use alluvion_security::files::Watched;
use ring::hmac;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::machine;

const FORMAT: Format = Format { magic: *b"ALVP", version: 1 };

fn message(value: &impl serde::Serialize) -> Vec<u8> {
    let sealed = FORMAT.seal(value);
    [&(sealed.len() as u32).to_be_bytes(), &sealed[..]].concat()
}

/// A message of the handshake with this body.
fn raw_message(body: &[u8]) -> Vec<u8> {
    let mut sealed = [&FORMAT.magic[..], &FORMAT.version.to_be_bytes(), body, &[0; 4]].concat();
    crate::reseal(&mut sealed);
    [&(sealed.len() as u32).to_be_bytes(), &sealed[..]].concat()
}

fn frame(part: &[u8]) -> Vec<u8> {
    let Some((kind, body)) = part.split_first() else { return Vec::new() };
    [
        &(body.len() as u32).to_be_bytes()[..],
        &checksum(body).to_be_bytes(),
        &[kind % 5],
        &[0; 8],
        body,
    ]
    .concat()
}

pub fn run(mode: u8, input: &[u8]) {
    let (threads, runtime, machine) = machine::start();
    let (address, cluster) = (Address { host: "peer".into(), port: 1 }, ClusterId::default());
    threads.block_on(runtime.enter(async {
        let (secrets, listener) =
            (Watched::fixed(vec!["secret".into()]), machine.bind("port").await.unwrap());
        let wal = Wal::start(std::sync::Arc::new(MemoryDisk::default()), &runtime);
        let config = PeerConfig {
            wal: wal.clone(),
            node: NodeId(1),
            disk: DiskId(1),
            address: address.clone(),
            secrets,
            tls: None,
        };
        let peers = Peers::start(config, machine.clone(), listener, &runtime);
        peers.enter(cluster);
        let _node = Node::start(wal, peers.clone(), &runtime);
        let mut stream = machine.connect("port").await.unwrap();
        let mut opening = vec![0; stream.read_u32().await.unwrap() as usize];
        stream.read_exact(&mut opening).await.unwrap();
        let (_, _, nonce): (u16, u16, u128) = FORMAT.open(&opening).unwrap();

        let good = envelope::encode(&(NodeId(2), DiskId(2), Some(cluster), address, 0u8));
        let handshake = |greeting: &[u8]| {
            let signed = [&envelope::encode(&((7u128, nonce), true))[..], greeting].concat();
            let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"secret"), &signed);
            [
                message(&(1u16, 1u16, 7u128)),
                message(&Some((greeting, tag.as_ref()))),
                message(&Ok::<(), ()>(())),
            ]
            .concat()
        };
        let bytes = match mode % 8 {
            0 => input.to_vec(),
            1 => crate::parts(input).flat_map(raw_message).collect(),
            2 => handshake(input),
            _ => {
                stream.write_all(&handshake(&good)).await.unwrap();
                tokio::time::sleep(std::time::Duration::from_millis(1)).await;
                assert!(peers.linked_since(NodeId(2)).is_some(), "the handshake has changed");
                if mode % 8 == 3 {
                    input.to_vec()
                } else {
                    crate::parts(input).flat_map(frame).collect()
                }
            }
        };
        machine::exchange(stream, &bytes).await;
        assert!(mode % 8 > 1 || peers.linked_since(NodeId(2)).is_none(), "a stranger is linked");
    }));
}

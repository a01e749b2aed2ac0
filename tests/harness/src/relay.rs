//! Relays in front of brokers' peer ports, which can be slow, or go silent as a cut cable does.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use alluvion_protocol::envelope::Format;
use alluvion_replication::{Greeting, Route};
use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use crate::Port;

const HANDSHAKE: Format = Format { magic: *b"ALVP", version: 1 };
const BUFFER_BYTES: usize = 16 << 10;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Links {
    /// What the first node sends to the second is held back until the cut is mended.
    pub cut: BTreeSet<(usize, usize)>,
    pub delay: Duration,
}

/// The first message of each connection that a broker has been asked to pass on, and that broker.
type PassedOn = Arc<Mutex<BTreeMap<Vec<u8>, usize>>>;

#[derive(Default)]
pub struct Relays(watch::Sender<Links>, PassedOn);

impl Relays {
    pub fn set(&self, links: Links) {
        self.0.send_replace(links);
    }

    pub async fn relay(&self, node: usize, target: String) -> Port {
        let (port, links, passed_on) = (Port::reserve(), self.0.subscribe(), self.1.clone());
        let listener = TcpListener::bind(port.to_string()).await.unwrap();
        tokio::spawn(async move {
            while let Ok((dialer, _)) = listener.accept().await {
                tokio::spawn(carry(dialer, node, target.clone(), links.clone(), passed_on.clone()));
            }
        });
        port
    }
}

async fn message(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let size = stream.read_u32().await?;
    let mut message = [&size.to_be_bytes()[..], &vec![0; size as usize]].concat();
    stream.read_exact(&mut message[4..]).await.map(|_| message)
}

async fn carry(
    mut dialer: TcpStream,
    node: usize,
    target: String,
    mut links: watch::Receiver<Links>,
    passed_on: PassedOn,
) -> io::Result<()> {
    let mut acceptor = TcpStream::connect(target).await?;
    dialer.set_nodelay(true).and(acceptor.set_nodelay(true))?;
    let opening = message(&mut dialer).await?;
    acceptor.write_all(&opening).await?;
    dialer.write_all(&message(&mut acceptor).await?).await?;
    // Either side may dial. The greeting says who has, unless another broker passes the connection on.
    let proof = message(&mut dialer).await?;
    let greeting = HANDSHAKE.open::<Option<(Bytes, Vec<u8>)>>(&proof[4..])?.unwrap_or_default().0;
    let greeting = Greeting::decode(&greeting, 2).or_else(|_| Greeting::decode(&greeting, 1))?;
    let other = passed_on.lock().remove(&opening).unwrap_or(greeting.node.0 as usize);
    let _ = links.wait_for(|links| !links.cut.contains(&(other, node))).await;
    acceptor.write_all(&proof).await?;
    if let Route::OnwardTo(_) = greeting.route {
        // The acceptor's proof and both verdicts come first.
        dialer.write_all(&message(&mut acceptor).await?).await?;
        acceptor.write_all(&message(&mut dialer).await?).await?;
        dialer.write_all(&message(&mut acceptor).await?).await?;
        let opening = message(&mut dialer).await?;
        passed_on.lock().insert(opening.clone(), node);
        acceptor.write_all(&opening).await?;
    }
    let ((from_dialer, to_dialer), (from_acceptor, to_acceptor)) =
        (dialer.split(), acceptor.split());
    let _ = tokio::join!(
        one_way(from_dialer, to_acceptor, (other, node), links.clone()),
        one_way(from_acceptor, to_dialer, (node, other), links),
    );
    Ok(())
}

/// The end of the stream is held back and delayed like the rest.
async fn one_way(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    way: (usize, usize),
    mut links: watch::Receiver<Links>,
) -> io::Result<()> {
    let ((sender, mut under_way), current) = (mpsc::channel(1024), links.clone());
    let read = async move {
        let mut buffer = BytesMut::with_capacity(BUFFER_BYTES);
        while from.read_buf(&mut buffer).await.is_ok_and(|size| size > 0) {
            let due = Instant::now() + current.borrow().delay;
            let Ok(()) = sender.send((due, buffer.split())).await else { return };
            buffer.reserve(BUFFER_BYTES);
        }
    };
    let write = async move {
        loop {
            let next = under_way.recv().await;
            if let Some((due, _)) = next.as_ref().filter(|(due, _)| *due > Instant::now()) {
                sleep_until(*due).await;
            }
            let _ = links.wait_for(|links| !links.cut.contains(&way)).await;
            let Some((_, bytes)) = next else { return to.shutdown().await };
            to.write_all(&bytes).await?;
        }
    };
    tokio::join!(read, write).1
}

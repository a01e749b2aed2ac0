//! Relays in front of brokers' peer ports, which can go silent as a cut cable does.

use alluvion_protocol::envelope::Format;
use bytes::Bytes;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};

use crate::Port;

const HANDSHAKE: Format = Format { magic: *b"ALVP", version: 1 };

#[derive(Default)]
pub(crate) struct Relays(watch::Sender<Option<usize>>);

impl Relays {
    pub fn cut_off(&self, node: Option<usize>) {
        self.0.send_replace(node);
    }

    pub async fn relay(&self, node: usize, target: String) -> Port {
        let (port, cut) = (Port::reserve(), self.0.subscribe());
        let listener = TcpListener::bind(port.to_string()).await.unwrap();
        tokio::spawn(async move {
            while let Ok((dialer, _)) = listener.accept().await {
                tokio::spawn(carry(dialer, node, target.clone(), cut.clone()));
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
    mut cut: watch::Receiver<Option<usize>>,
) -> io::Result<()> {
    let mut acceptor = TcpStream::connect(target).await?;
    dialer.set_nodelay(true).and(acceptor.set_nodelay(true))?;
    acceptor.write_all(&message(&mut dialer).await?).await?;
    dialer.write_all(&message(&mut acceptor).await?).await?;
    // Either side may dial. The greeting begins with the dialer's id, as a zigzag varint.
    let proof = message(&mut dialer).await?;
    let greeting = HANDSHAKE.open::<Option<(Bytes, Vec<u8>)>>(&proof[4..])?.unwrap_or_default().0;
    let ends = [Some(node), Some(usize::from(greeting[0] / 2))];
    let carried = async {
        acceptor.write_all(&proof).await?;
        io::copy_bidirectional(&mut dialer, &mut acceptor).await.map(drop)
    };
    tokio::select! {
        biased;
        _ = cut.wait_for(|cut| ends.contains(cut)) => {}
        result = carried => return result,
    }
    let _ = cut.wait_for(|cut| !ends.contains(cut)).await;
    Ok(())
}

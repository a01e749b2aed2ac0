//! A simulated network of named hosts: delayed streams, which can be cut in either direction.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use alluvion_runtime::{Listener, Network, Stream};
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf},
    sync::{mpsc, watch},
    time::sleep,
};

use super::world::World;

const BUFFER_BYTES: usize = 64 << 10;

/// From one host to another.
type Route = (String, String);

#[derive(Default)]
pub struct Wires {
    listeners: Mutex<BTreeMap<String, mpsc::UnboundedSender<DuplexStream>>>,
    pub cuts: watch::Sender<BTreeSet<Route>>,
    /// While set, a cut refuses and resets connections, where it would otherwise be silent.
    pub refuses: AtomicBool,
}

/// The network as one host sees it.
pub struct Socket {
    pub world: Arc<World>,
    pub host: String,
}

struct Accepting(mpsc::UnboundedReceiver<DuplexStream>);

/// As with TCP, what is sent into a cut arrives once it is mended.
async fn travel(world: &World, route: &Route) -> io::Result<()> {
    let longest_ms = if world.is_faulty() && world.chance(0.002) { 800 } else { 3 };
    sleep(Duration::from_millis(world.between(1..longest_ms))).await;
    if world.wires.refuses.load(Ordering::Relaxed) && world.wires.cuts.borrow().contains(route) {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    let _ = world.wires.cuts.subscribe().wait_for(|cuts| !cuts.contains(route)).await;
    Ok(())
}

async fn carry(
    world: Arc<World>,
    route: Route,
    mut from: ReadHalf<DuplexStream>,
    mut to: WriteHalf<DuplexStream>,
) {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let size = from.read(&mut buffer).await.unwrap_or(0);
        let is_reset = travel(&world, &route).await.is_err();
        if is_reset || size == 0 || to.write_all(&buffer[..size]).await.is_err() {
            return drop(to.shutdown().await);
        }
    }
}

#[async_trait]
impl Network for Socket {
    async fn bind(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.world.wires.listeners.lock().insert(address.to_owned(), sender);
        Ok(Box::new(Accepting(receiver)))
    }

    async fn connect(&self, address: &str) -> io::Result<Box<dyn Stream>> {
        let target = address.split(':').next().unwrap().to_owned();
        let (out, back) = ((self.host.clone(), target.clone()), (target, self.host.clone()));
        travel(&self.world, &out).await?;
        travel(&self.world, &back).await?;
        let ((near, near_end), (far, far_end)) =
            (tokio::io::duplex(BUFFER_BYTES), tokio::io::duplex(BUFFER_BYTES));
        let listener = self.world.wires.listeners.lock().get(address).cloned();
        listener
            .and_then(|listener| listener.send(far).ok())
            .ok_or(io::ErrorKind::ConnectionRefused)?;
        let (near_end, far_end) = (tokio::io::split(near_end), tokio::io::split(far_end));
        tokio::spawn(carry(self.world.clone(), out, near_end.0, far_end.1));
        tokio::spawn(carry(self.world.clone(), back, far_end.0, near_end.1));
        Ok(Box::new(near))
    }
}

#[async_trait]
impl Listener for Accepting {
    async fn accept(&mut self) -> io::Result<(Box<dyn Stream>, SocketAddr)> {
        let stream = self.0.recv().await.ok_or(io::ErrorKind::NotConnected)?;
        Ok((Box::new(stream), self.address()?))
    }

    fn address(&self) -> io::Result<SocketAddr> {
        Ok(([127, 0, 0, 1], 0).into())
    }
}

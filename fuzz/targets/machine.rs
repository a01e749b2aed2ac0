//! A machine with no sockets and no threads, whose clock jumps ahead whenever all is waiting.

use std::{
    collections::BTreeMap,
    io,
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use alluvion_runtime::{Host, Listener, Network, Runtime, Stream};
use async_trait::async_trait;
use futures::future::BoxFuture;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    sync::mpsc,
};

#[derive(Default)]
pub struct Machine {
    random: AtomicU64,
    ports: Mutex<BTreeMap<String, mpsc::UnboundedSender<DuplexStream>>>,
}

pub fn start() -> (tokio::runtime::Runtime, Runtime, Arc<Machine>) {
    let threads =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let machine = Arc::new(Machine::default());
    (threads.unwrap(), Runtime::new(machine.clone()), machine)
}

/// Sends `bytes`, and returns what comes back until the other end closes or falls silent.
pub async fn exchange(mut stream: Box<dyn Stream>, bytes: &[u8]) -> Vec<u8> {
    let mut reply = Vec::new();
    let talk = async {
        stream.write_all(bytes).await?;
        stream.read_to_end(&mut reply).await
    };
    let _ = tokio::time::timeout(Duration::from_millis(20), talk).await;
    reply
}

impl Host for Machine {
    fn now_ms(&self) -> i64 {
        1000
    }

    fn random(&self) -> u64 {
        self.random.fetch_add(1, Ordering::Relaxed).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    #[expect(clippy::disallowed_methods, reason = "this is the runtime")]
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn spawn_blocking(&self, _: alluvion_runtime::Work, work: Box<dyn FnOnce() + Send>) {
        work();
    }

    fn step(&self, _: &'static str) {}

    fn fail(&self, reason: String) {
        panic!("{reason}");
    }
}

struct Port(mpsc::UnboundedReceiver<DuplexStream>);

#[async_trait]
impl Network for Machine {
    async fn bind(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        let (sender, streams) = mpsc::unbounded_channel();
        self.ports.lock().unwrap().insert(address.to_owned(), sender);
        Ok(Box::new(Port(streams)))
    }

    async fn connect(&self, address: &str) -> io::Result<Box<dyn Stream>> {
        let (near, far) = tokio::io::duplex(1 << 20);
        let sent = self.ports.lock().unwrap().get(address).and_then(|port| port.send(far).ok());
        sent.ok_or(io::ErrorKind::ConnectionRefused)?;
        Ok(Box::new(near))
    }
}

#[async_trait]
impl Listener for Port {
    async fn accept(&mut self) -> io::Result<(Box<dyn Stream>, SocketAddr)> {
        let stream = self.0.recv().await.ok_or(io::ErrorKind::NotConnected)?;
        Ok((Box::new(stream), self.address()?))
    }

    fn address(&self) -> io::Result<SocketAddr> {
        Ok(([127, 0, 0, 1], 9092).into())
    }
}

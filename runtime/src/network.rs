//! Byte streams between clients and brokers, and between brokers.

use std::{io, net::SocketAddr};

use async_trait::async_trait;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

#[async_trait]
pub trait Network: Send + Sync + 'static {
    async fn bind(&self, address: &str) -> io::Result<Box<dyn Listener>>;
    /// Resolves `address` afresh on every call.
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Stream>>;
}

#[async_trait]
pub trait Listener: Send + Sync {
    async fn accept(&mut self) -> io::Result<(Box<dyn Stream>, SocketAddr)>;
    fn address(&self) -> io::Result<SocketAddr>;
}

pub struct Tcp;

#[async_trait]
impl Network for Tcp {
    async fn bind(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        Ok(Box::new(TcpListener::bind(address).await?))
    }

    async fn connect(&self, address: &str) -> io::Result<Box<dyn Stream>> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Box::new(stream))
    }
}

#[async_trait]
impl Listener for TcpListener {
    async fn accept(&mut self) -> io::Result<(Box<dyn Stream>, SocketAddr)> {
        let (stream, remote) = TcpListener::accept(self).await?;
        stream.set_nodelay(true)?;
        Ok((Box::new(stream), remote))
    }

    fn address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }
}

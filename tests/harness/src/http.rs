//! One HTTP request on a connection of its own.

use anyhow::Context;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// `request` is a method and a path, and `headers` are whole lines. Returns the status and the body.
pub async fn exchange(
    address: &str,
    request: &str,
    headers: &str,
    body: &str,
) -> anyhow::Result<(u16, String)> {
    let text =
        format!("{request} HTTP/1.0\r\n{headers}content-length: {}\r\n\r\n{body}", body.len());
    let (mut stream, mut reply) = (TcpStream::connect(address).await?, String::new());
    stream.write_all(text.as_bytes()).await?;
    stream.read_to_string(&mut reply).await?;
    let (head, body) = reply.split_once("\r\n\r\n").context("the reply is cut short")?;
    Ok((head[9..12].parse()?, body.to_owned()))
}

pub async fn get(address: &str, path: &str) -> anyhow::Result<(u16, String)> {
    exchange(address, &format!("GET {path}"), "host: localhost\r\n", "").await
}

//! One exchange with a resolver.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::task::JoinSet;

use super::question::Question;

/// Shorter than the five seconds after which the C library gives up on us.
const PATIENCE: Duration = Duration::from_secs(4);
const HEAD_START: Duration = Duration::from_millis(400);
pub const DATAGRAM_BYTES_MAX: usize = 4096;

/// The first answer of several resolvers, each asked a little after the one before. A program that asks them
/// all from one socket, as musl does, is known to have meant only the last.
pub async fn ask_any(
    resolvers: Vec<SocketAddr>,
    question: Arc<Question>,
    over_tcp: bool,
) -> Option<(Vec<u8>, Vec<IpAddr>)> {
    let mut asking = JoinSet::new();
    for (turn, resolver) in (0..).zip(resolvers) {
        let answer = ask(resolver, question.clone(), over_tcp);
        asking.spawn(async move {
            if turn > 0 {
                tokio::time::sleep(HEAD_START * turn).await;
            }
            answer.await
        });
    }
    loop {
        if let Ok(Some(answer)) = asking.join_next().await? {
            return Some(answer);
        }
    }
}

/// The answer for the program, and the addresses in it.
pub async fn ask(
    resolver: SocketAddr,
    question: Arc<Question>,
    over_tcp: bool,
) -> Option<(Vec<u8>, Vec<IpAddr>)> {
    let message = question.for_resolver()?;
    let exchange = async {
        if over_tcp {
            let mut stream = TcpStream::connect(resolver).await.ok()?;
            write_framed(&mut stream, &message).await.ok()?;
            return question.accept(read_framed(&mut stream).await.ok()?);
        }
        let any: IpAddr =
            if resolver.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).await.ok()?;
        socket.connect(resolver).await.ok()?;
        socket.send(&message).await.ok()?;
        loop {
            let mut reply = Vec::with_capacity(DATAGRAM_BYTES_MAX);
            socket.recv_buf(&mut reply).await.ok()?;
            if let Some(answer) = question.accept(reply) {
                return Some(answer);
            }
        }
    };
    tokio::time::timeout(PATIENCE, exchange).await.ok()?
}

pub async fn read_framed(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub async fn write_framed(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat()).await
}

//! As much of the NATS client protocol as it takes to send requests and read their answers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde::Deserialize;
use serde_json::json;

use crate::sink::address::NatsAddress;
use crate::sink::{tls, variable};

const TIMEOUT: Duration = Duration::from_secs(10);
const LINE_BYTES_MAX: u64 = 64 << 10;
/// A stored event comes back in base64.
const ANSWER_BYTES_MAX: usize = 4 << 20;

trait Transport: Read + Write + Send {}
impl<T: Read + Write + Send> Transport for T {}

#[derive(Deserialize)]
struct Info {
    max_payload: usize,
    #[serde(default)]
    tls_required: bool,
}

pub struct Connection {
    transport: BufReader<Box<dyn Transport>>,
    unsent: Vec<u8>,
    /// Answers come to `INBOX.TAG`.
    inbox: String,
    max_payload: usize,
}

pub struct Answer {
    pub tag: usize,
    /// Empty if nothing listens on the subject.
    pub body: Vec<u8>,
}

impl Connection {
    pub fn open(address: &NatsAddress) -> Result<Self> {
        let mut socket = BufReader::new(connect(address).context("cannot reach the server")?);
        let greeting = read_line(&mut socket)?;
        let info = greeting.strip_prefix("INFO ").and_then(|info| serde_json::from_str(info).ok());
        let Info { max_payload, tls_required } = info.context("it is not a NATS server; check the port")?;
        let socket = socket.into_inner();
        let transport: Box<dyn Transport> = if tls_required || address.demands_tls {
            Box::new(secure(socket, address)?)
        } else {
            Box::new(socket)
        };

        let user = address.user.clone().or_else(|| variable("NATS_USER"));
        let password = address.password.clone().or_else(|| variable("NATS_PASSWORD"));
        let (user, token) =
            if password.is_some() { (user, None) } else { (None, user.or_else(|| variable("NATS_TOKEN"))) };
        let hello = json!({
            "name": "vpnw", "lang": "rust", "version": env!("CARGO_PKG_VERSION"), "verbose": false,
            "headers": true, "no_responders": true, "user": user, "pass": password, "auth_token": token,
        });
        let inbox = format!("_INBOX.{}", ledger_core::RunId::random());
        let unsent = format!("CONNECT {hello}\r\nSUB {inbox}.* 1\r\n").into_bytes();
        let mut connection = Self { transport: BufReader::new(transport), unsent, inbox, max_payload };
        connection.ping()?;
        Ok(connection)
    }

    /// Queues a request. `headers` are whole lines.
    pub fn request(&mut self, subject: &str, tag: usize, headers: &str, body: &[u8]) -> Result<()> {
        let headers = format!("NATS/1.0\r\n{headers}\r\n");
        let total = headers.len() + body.len();
        ensure!(total <= self.max_payload, "a message has {total} bytes; raise the server's max_payload");
        write!(self.unsent, "HPUB {subject} {}.{tag} {} {total}\r\n{headers}", self.inbox, headers.len())?;
        self.unsent.extend_from_slice(body);
        self.unsent.extend_from_slice(b"\r\n");
        Ok(())
    }

    /// Sends what is queued, and waits for one answer.
    pub fn answer(&mut self) -> Result<Answer> {
        loop {
            if let Some(answer) = self.receive()? {
                return Ok(answer);
            }
        }
    }

    /// Shows that the server is there, and lets it see that this client is.
    pub fn ping(&mut self) -> Result<()> {
        self.unsent.extend_from_slice(b"PING\r\n");
        while self.receive()?.is_some() {}
        Ok(())
    }

    /// The next answer, or `None` for a PONG.
    fn receive(&mut self) -> Result<Option<Answer>> {
        loop {
            if !self.unsent.is_empty() {
                let transport = self.transport.get_mut();
                transport.write_all(&self.unsent).and_then(|()| transport.flush()).context("cannot send")?;
                self.unsent.clear();
            }
            let line = read_line(&mut self.transport)?;
            match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
                ["MSG", subject, .., total] => return self.read_answer(subject, "0", total).map(Some),
                ["HMSG", subject, .., headers, total] => {
                    return self.read_answer(subject, headers, total).map(Some);
                }
                ["PONG"] => return Ok(None),
                ["PING"] => self.unsent.extend_from_slice(b"PONG\r\n"),
                ["INFO" | "+OK", ..] => {}
                ["-ERR", "'Authorization", ..] => {
                    bail!("the server refuses the login; set NATS_USER and NATS_PASSWORD, or NATS_TOKEN")
                }
                _ => bail!("the server says {line:.200}"),
            }
        }
    }

    fn read_answer(&mut self, subject: &str, headers: &str, total: &str) -> Result<Answer> {
        let numbers =
            [subject.rsplit('.').next().unwrap_or_default(), headers, total].map(str::parse::<usize>);
        let [Ok(tag), Ok(headers), Ok(total @ ..=ANSWER_BYTES_MAX)] = numbers else {
            bail!("the server's answer is malformed or too long")
        };
        let mut bytes = vec![0; total + "\r\n".len()];
        self.transport.read_exact(&mut bytes).context("the server's answer is cut off")?;
        Ok(Answer {
            tag,
            body: bytes.get(headers..total).context("the server's answer is malformed")?.to_vec(),
        })
    }
}

fn read_line(reader: &mut impl BufRead) -> Result<String> {
    let mut line = String::new();
    reader.take(LINE_BYTES_MAX).read_line(&mut line).context("no answer from the server")?;
    Ok(line.strip_suffix("\r\n").context("the server closed the connection")?.to_owned())
}

fn connect(address: &NatsAddress) -> Result<TcpStream> {
    let mut socket = Err(std::io::ErrorKind::AddrNotAvailable.into());
    for candidate in format!("{}:{}", address.host, address.port).to_socket_addrs()? {
        socket = socket.or_else(|_| TcpStream::connect_timeout(&candidate, TIMEOUT));
    }
    let socket = socket?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    Ok(socket)
}

fn secure(mut socket: TcpStream, address: &NatsAddress) -> Result<impl Transport + use<>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(tls::roots(None)?);
    let config =
        ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions()?;
    let config = config.with_root_certificates(roots).with_no_client_auth();
    let name = ServerName::try_from(address.host.to_string().trim_matches(['[', ']']).to_owned())?;
    let mut session = ClientConnection::new(Arc::new(config), name)?;
    session.complete_io(&mut socket).context("TLS failed")?;
    Ok(StreamOwned::new(session, socket))
}

//! Follows what a TCP client sends: proxy handshakes, HTTP requests, and at last perhaps a TLS hello.
//!
//! Bodies are stepped over by their length, so nothing in one is taken for a request.

use std::mem;

use super::claim::Claims;
use super::http::{Body, Head};
use super::socks::{self, Message, Unread};
use super::{ConnectionName, Missing, Source, hello};

const LINE_BYTES_MAX: usize = 16 << 10;
const TLS_HANDSHAKE: u8 = 22;
const TLS_MAJOR_VERSION: u8 = 3;
const CRLF_BYTES: u64 = 2;

#[derive(Default)]
enum State {
    /// At the start of the flow, of a tunnel or of a request.
    #[default]
    Start,
    Socks {
        greeted: bool,
    },
    RequestLine,
    Headers(Head),
    Body {
        left: u64,
        chunked: bool,
    },
    ChunkSize,
    Trailers,
    Tls {
        handshake: Vec<u8>,
        record_left: usize,
    },
    /// In something unknown, until the next turn.
    Lost,
    /// Encrypted from here on, or no protocol that names hosts.
    Done,
}

#[derive(Default)]
pub(super) struct Stream {
    state: State,
    /// The offset that the next piece has if nothing is skipped.
    next_offset: u64,
    /// The front of a line or message whose end has not come yet.
    unread: Vec<u8>,
    /// It has carried an HTTP request, so a later turn may be another.
    spoke_http: bool,
    /// It is past its first bytes, where alone (or first in a tunnel) a binary handshake can start.
    midway: bool,
}

impl Stream {
    pub fn feed(&mut self, offset: u64, bytes: &[u8], cut: bool, claims: &mut Claims) {
        if offset > self.next_offset {
            self.skip(offset - self.next_offset, claims);
        }
        let repeated = self.next_offset.saturating_sub(offset).min(bytes.len() as u64);
        self.next_offset = self.next_offset.max(offset.saturating_add(bytes.len() as u64));
        let fresh = &bytes[repeated as usize..];

        let mut held = mem::take(&mut self.unread);
        if held.is_empty() {
            self.unread = self.read(fresh, claims).to_vec();
        } else {
            held.extend_from_slice(fresh);
            let left = self.read(&held, claims).len();
            held.drain(..held.len() - left);
            self.unread = if left == 0 { Vec::new() } else { held };
        }
        if self.unread.len() > LINE_BYTES_MAX || cut && !matches!(self.state, State::Body { .. }) {
            self.interrupt(Missing::HelloIncomplete, claims);
        }
    }

    /// Gives up on what was being read, and says so if that costs a name.
    pub fn interrupt(&mut self, why: Missing, claims: &mut Claims) {
        let request = if why == Missing::NoRoom { why } else { Missing::RequestIncomplete };
        let unread = mem::take(&mut self.unread);
        match mem::replace(&mut self.state, State::Lost) {
            State::Tls { .. } => {
                claims.add(ConnectionName::missing(Source::Tls, why));
                self.state = State::Done;
            }
            State::Headers(Head { named: false, .. }) => {
                claims.add(ConnectionName::missing(Source::Http, request))
            }
            State::RequestLine if unread.windows(2).take(10).any(|pair| pair == b" /") => {
                claims.add(ConnectionName::missing(Source::Http, request));
            }
            State::Done => self.state = State::Done,
            _ => {}
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.unread.capacity()
            + if let State::Tls { handshake, .. } = &self.state { handshake.capacity() } else { 0 }
    }

    /// Steps over bytes that were not captured, to the start of a turn.
    fn skip(&mut self, count: u64, claims: &mut Claims) {
        match &mut self.state {
            State::Body { left, .. } if *left >= count => *left -= count,
            State::Done => {}
            _ => {
                self.interrupt(Missing::HelloIncomplete, claims);
                if matches!(self.state, State::Lost) {
                    (self.state, self.midway, self.spoke_http) = (State::Start, true, true);
                }
            }
        }
    }

    /// Reads as far as it can, and returns the rest.
    fn read<'a>(&mut self, mut input: &'a [u8], claims: &mut Claims) -> &'a [u8] {
        while !input.is_empty() && self.step(&mut input, claims).is_some() {}
        input
    }

    /// Consumes some of `input`, which is not empty, or changes state. `None` asks for more bytes.
    fn step(&mut self, input: &mut &[u8], claims: &mut Claims) -> Option<()> {
        match &mut self.state {
            State::Start => self.state = self.recognise(input),
            State::Socks { greeted } => {
                let mut rest = *input;
                self.state = match socks::read(&mut rest, *greeted) {
                    Err(Unread::Incomplete) => return None,
                    Err(Unread::Foreign) => State::Done,
                    Ok(Message::Preamble) => State::Socks { greeted: true },
                    Ok(Message::Connect(target)) => {
                        claims.add(target);
                        State::Start
                    }
                };
                *input = rest;
            }
            State::RequestLine => {
                let head = Head::start(take_line(input)?, claims);
                self.spoke_http |= head.is_some();
                self.state = head.map_or_else(|| self.unknown(), State::Headers);
            }
            State::Headers(head) => match take_line(input)?.trim_ascii_end() {
                [] => {
                    if !head.named {
                        claims.add(ConnectionName::missing(Source::Http, Missing::NotSent));
                    }
                    self.midway = !head.opens_tunnel;
                    self.state = match head.body {
                        Body::Bytes(left) => State::Body { left, chunked: false },
                        Body::Chunked => State::ChunkSize,
                    };
                }
                line => head.header(line, claims),
            },
            State::Body { left: 0, chunked } => {
                self.state = if *chunked { State::ChunkSize } else { State::Start }
            }
            State::Body { left, .. } => {
                let count = (*left).min(input.len() as u64);
                *left -= count;
                *input = &input[count as usize..];
            }
            State::ChunkSize => {
                self.state = match httparse::parse_chunk_size(take_line(input)?) {
                    Ok(httparse::Status::Complete((_, 0))) => State::Trailers,
                    Ok(httparse::Status::Complete((_, size))) => {
                        State::Body { left: size.saturating_add(CRLF_BYTES), chunked: true }
                    }
                    _ => State::Lost,
                };
            }
            State::Trailers => {
                if take_line(input)?.trim_ascii_end().is_empty() {
                    self.state = State::Start;
                }
            }
            State::Tls { handshake, record_left: record_left @ 0 } => match *input.split_first_chunk()?.0 {
                [TLS_HANDSHAKE, TLS_MAJOR_VERSION, _, high, low] => {
                    *record_left = u16::from_be_bytes([high, low]).into();
                    *input = &input[5..];
                }
                _ if handshake.is_empty() => self.state = State::Done,
                _ => self.interrupt(Missing::HelloIncomplete, claims),
            },
            State::Tls { handshake, record_left } => {
                let fragment = input.split_off(..input.len().min(*record_left))?;
                *record_left -= fragment.len();
                handshake.extend_from_slice(fragment);
                if let Some(name) = hello::read(Source::Tls, handshake) {
                    claims.add(name);
                    self.state = State::Done;
                }
            }
            State::Lost | State::Done => *input = &[],
        }
        Some(())
    }

    fn recognise(&self, input: &mut &[u8]) -> State {
        match input[0] {
            b'A'..=b'Z' => State::RequestLine,
            // Servers ignore an empty line before a request.
            b'\r' | b'\n' => {
                *input = &input[1..];
                State::Start
            }
            _ if self.midway => self.unknown(),
            TLS_HANDSHAKE => State::Tls { handshake: Vec::new(), record_left: 0 },
            socks::VERSION_4 | socks::VERSION_5 => State::Socks { greeted: false },
            _ => self.unknown(),
        }
    }

    fn unknown(&self) -> State {
        if self.spoke_http { State::Lost } else { State::Done }
    }
}

fn take_line<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    input.split_off(..=memchr::memchr(b'\n', input)?)
}

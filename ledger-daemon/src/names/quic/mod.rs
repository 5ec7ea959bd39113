//! The server name in a QUIC client's Initial packets, versions 1 and 2 (RFC 9000, RFC 9001, RFC 9369).

pub(super) mod keys;

use keys::{Keys, Version};

use super::claim::Claims;
use super::hello::{self, HELLO_BYTES_MAX};
use super::reassembly::Reassembly;
use super::{ConnectionName, Missing, Source};

const LONG_HEADER: u8 = 0x80;
const CONNECTION_ID_BYTES_MAX: usize = 20;
/// Clients pad each datagram with an Initial packet to this size.
const FIRST_DATAGRAM_BYTES_MIN: usize = 1200;

#[derive(Default)]
pub(super) struct Quic {
    /// The destination id of the first packet. Later ones change the id and keep the keys made from this one.
    first_id: Option<Vec<u8>>,
    /// The hello, while it is incomplete.
    handshake: Option<Reassembly>,
    /// Why a packet could not be read.
    trouble: Option<Missing>,
}

/// A packet with a long header.
struct Packet<'a> {
    version: &'static Version,
    is_initial: bool,
    destination_id: &'a [u8],
    bytes: &'a [u8],
    number_offset: usize,
}

impl Quic {
    /// Reads a datagram, or several that were sent as one.
    pub fn feed(&mut self, mut input: &[u8], claims: &mut Claims) {
        while let Some((&[first, version @ ..], _)) = input.split_first_chunk::<5>()
            && first & LONG_HEADER != 0
        {
            let Some(version) = Version::numbered(u32::from_be_bytes(version)) else {
                // Anything shorter is some other protocol whose first bit happens to be set.
                if input.len() >= FIRST_DATAGRAM_BYTES_MIN {
                    self.trouble.get_or_insert(Missing::UnknownQuicVersion);
                }
                return;
            };
            let Some(packet) = Packet::read(version, input) else {
                self.trouble = Some(Missing::HelloIncomplete);
                return;
            };
            if packet.is_initial {
                self.initial(&packet, claims);
            }
            // Some clients pad the datagram rather than the packet.
            input = &input[packet.bytes.len()..];
            input = &input[input.iter().take_while(|&&byte| byte == 0).count()..];
        }
    }

    pub fn end(self, why: Missing, claims: &mut Claims) {
        let trouble = self.trouble.filter(|_| self.first_id.is_none());
        if let Some(why) = self.handshake.map(|_| why).or(trouble) {
            claims.add(ConnectionName::missing(Source::Quic, why));
        }
    }

    pub fn heap_bytes(&self) -> usize {
        CONNECTION_ID_BYTES_MAX + self.handshake.as_ref().map_or(0, Reassembly::heap_bytes)
    }

    fn initial(&mut self, packet: &Packet<'_>, claims: &mut Claims) {
        let open = |id: &[u8]| Keys::of_client(packet.version, id).open(packet.bytes, packet.number_offset);
        let frames = self.first_id.as_deref().and_then(open).or_else(|| {
            // The first packet of a connection, or the first after a Retry.
            let frames = open(packet.destination_id)?;
            self.first_id = Some(packet.destination_id.to_vec());
            self.handshake = Some(Reassembly::starting_at(0));
            Some(frames)
        });
        let Some(frames) = frames else {
            self.trouble = Some(Missing::Undecryptable);
            return;
        };
        let Some(handshake) = &mut self.handshake else { return };
        let mut frames = frames.as_slice();
        while read_frame(&mut frames, handshake).is_some() {}
        if let Some(name) = hello::read(Source::Quic, handshake.ready()) {
            claims.add(name);
            self.handshake = None;
        }
    }
}

impl<'a> Packet<'a> {
    fn read(version: &'static Version, input: &'a [u8]) -> Option<Self> {
        let is_initial = (input.first()? >> 4) & 0b11 == version.initial_type;
        let mut rest = input.get(5..)?;
        let destination_id = connection_id(&mut rest)?;
        let _source_id = connection_id(&mut rest)?;
        if is_initial {
            let _token = counted(&mut rest)?;
        }
        let protected = counted(&mut rest)?;
        let bytes = &input[..input.len() - rest.len()];
        Some(Self {
            version,
            is_initial,
            destination_id,
            bytes,
            number_offset: bytes.len() - protected.len(),
        })
    }
}

/// Reads one of the frames that an Initial packet may hold.
fn read_frame(input: &mut &[u8], handshake: &mut Reassembly) -> Option<()> {
    const PADDING: u64 = 0;
    const PING: u64 = 1;
    const ACK: u64 = 2;
    const ACK_WITH_ECN: u64 = 3;
    const CRYPTO: u64 = 6;
    match varint(input)? {
        PADDING | PING => Some(()),
        kind @ (ACK | ACK_WITH_ECN) => {
            let (_largest, _delay, ranges) = (varint(input)?, varint(input)?, varint(input)?);
            let numbers = 1 + 2 * ranges + if kind == ACK_WITH_ECN { 3 } else { 0 };
            (0..numbers).try_for_each(|_| varint(input).map(drop))
        }
        CRYPTO => handshake.insert(varint(input)?, counted(input)?, HELLO_BYTES_MAX).ok(),
        _ => None,
    }
}

fn varint(input: &mut &[u8]) -> Option<u64> {
    let first = *input.split_off_first()?;
    let rest = input.split_off(..(1 << (first >> 6)) - 1)?;
    Some(rest.iter().fold(u64::from(first & 0x3f), |value, &byte| value << 8 | u64::from(byte)))
}

fn counted<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(varint(input)?).ok()?;
    input.split_off(..length)
}

fn connection_id<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::from(*input.split_off_first()?);
    input.split_off(..length).filter(|id| id.len() <= CONNECTION_ID_BYTES_MAX)
}

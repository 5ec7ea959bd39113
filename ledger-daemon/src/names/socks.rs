//! What a SOCKS client sends (SOCKS 4 and 4a, RFC 1928 and RFC 1929). User names and passwords are stepped over.

use std::net::IpAddr;

use super::{ConnectionName, Source};

pub(super) const VERSION_4: u8 = 4;
pub(super) const VERSION_5: u8 = 5;
const LOGIN_VERSION: u8 = 1;
const CONNECT: u8 = 1;
const TEXT_BYTES_MAX: usize = 255;

pub(super) enum Message {
    /// A greeting or a login: the request is still to come.
    Preamble,
    Connect(ConnectionName),
}

pub(super) enum Unread {
    Incomplete,
    /// Another protocol, or a command other than CONNECT.
    Foreign,
}

/// Reads one message from the front of `input`, and moves past it.
pub(super) fn read(input: &mut &[u8], greeted: bool) -> Result<Message, Unread> {
    match (array(input)?, greeted) {
        ([VERSION_4], false) => request_4(input).map(Message::Connect),
        ([VERSION_5], false) => counted(input).map(|_methods| Message::Preamble),
        ([LOGIN_VERSION], true) => {
            counted(input).and_then(|_user| counted(input)).map(|_password| Message::Preamble)
        }
        ([VERSION_5], true) => request_5(input).map(Message::Connect),
        _ => Err(Unread::Foreign),
    }
}

fn request_4(input: &mut &[u8]) -> Result<ConnectionName, Unread> {
    let [CONNECT] = array(input)? else { return Err(Unread::Foreign) };
    let (port, ip) = (array(input)?, array::<4>(input)?);
    let user = terminated(input)?;
    // Little else tells this from any other binary protocol.
    if port == [0, 0] || user.iter().any(u8::is_ascii_control) {
        return Err(Unread::Foreign);
    }
    Ok(match ip {
        [0, 0, 0, 1..=255] => target(terminated(input)?, port),
        _ => target(IpAddr::from(ip).to_string().as_bytes(), port),
    })
}

fn request_5(input: &mut &[u8]) -> Result<ConnectionName, Unread> {
    let [CONNECT, 0, address_type] = array(input)? else { return Err(Unread::Foreign) };
    let ip = match address_type {
        1 => IpAddr::from(array::<4>(input)?),
        3 => return Ok(target(counted(input)?, array(input)?)),
        4 => IpAddr::from(array::<16>(input)?).to_canonical(),
        _ => return Err(Unread::Foreign),
    };
    Ok(target(ip.to_string().as_bytes(), array(input)?))
}

fn target(host: &[u8], port: [u8; 2]) -> ConnectionName {
    ConnectionName::claimed(Source::Proxy, host, Some(u16::from_be_bytes(port)))
}

fn array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Unread> {
    let (bytes, rest) = input.split_first_chunk().ok_or(Unread::Incomplete)?;
    *input = rest;
    Ok(*bytes)
}

fn counted<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Unread> {
    let [length] = array(input)?;
    input.split_off(..usize::from(length)).ok_or(Unread::Incomplete)
}

fn terminated<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Unread> {
    match input.iter().take(TEXT_BYTES_MAX + 1).position(|&byte| byte == 0) {
        Some(length) => {
            let text = &input[..length];
            *input = &input[length + 1..];
            Ok(text)
        }
        None if input.len() > TEXT_BYTES_MAX => Err(Unread::Foreign),
        None => Err(Unread::Incomplete),
    }
}

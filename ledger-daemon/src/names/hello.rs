//! The server name in a TLS ClientHello, which QUIC carries too.

use tls_parser::{
    SNIType, TlsExtension, TlsExtensionType, parse_tls_extension_sni_content, parse_tls_extension_unknown,
    parse_tls_handshake_client_hello,
};

use super::{ConnectionName, Missing, Source};

pub(super) const HELLO_BYTES_MAX: usize = 32 << 10;
const CLIENT_HELLO: u8 = 1;
const ENCRYPTED_CLIENT_HELLO: TlsExtensionType = TlsExtensionType(0xfe0d);

/// What the handshake that starts with these bytes claims, or `None` while its hello is incomplete.
pub(super) fn read(source: Source, handshake: &[u8]) -> Option<ConnectionName> {
    let (&[kind, high, middle, low], rest) = handshake.split_first_chunk()?;
    let length = u32::from_be_bytes([0, high, middle, low]) as usize;
    let name = match kind == CLIENT_HELLO && length <= HELLO_BYTES_MAX {
        true => server_name(source, rest.get(..length)?),
        false => None,
    };
    Some(name.unwrap_or(ConnectionName::missing(source, Missing::HelloMalformed)))
}

fn server_name(source: Source, body: &[u8]) -> Option<ConnectionName> {
    let (_, hello) = parse_tls_handshake_client_hello(body).ok()?;
    let mut extensions = hello.ext.unwrap_or_default();
    let (mut name, mut ech) = (None, false);
    // Other extensions stay unparsed, so an odd one cannot hide the name.
    while let Ok((rest, TlsExtension::Unknown(kind, data))) = parse_tls_extension_unknown(extensions) {
        extensions = rest;
        ech |= kind == ENCRYPTED_CLIENT_HELLO;
        if kind == TlsExtensionType::ServerName && name.is_none() {
            let (_, TlsExtension::SNI(names)) = parse_tls_extension_sni_content(data).ok()? else {
                return None;
            };
            name = names.into_iter().find(|(kind, _)| *kind == SNIType::HostName);
        }
    }
    let claim = match name {
        Some((_, host)) => ConnectionName::claimed(source, host, None),
        None if extensions.is_empty() => ConnectionName::missing(source, Missing::NotSent),
        None => return None,
    };
    Some(ConnectionName { ech, ..claim })
}

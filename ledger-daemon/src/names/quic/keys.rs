//! The protection of Initial packets. Its keys follow from the packet's own header, so it hides nothing.

use aes_gcm::aes::Aes128;
use aes_gcm::aes::cipher::BlockCipherEncrypt;
use aes_gcm::{AeadInOut, Aes128Gcm, KeyInit};
use hkdf::Hkdf;
use sha2::Sha256;

pub struct Version {
    pub number: u32,
    pub initial_type: u8,
    salt: &'static [u8; 20],
    label: &'static str,
}

pub static VERSIONS: [Version; 2] = [
    Version {
        number: 1,
        initial_type: 0,
        salt: b"\x38\x76\x2c\xf7\xf5\x59\x34\xb3\x4d\x17\x9a\xe6\xa4\xc8\x0c\xad\xcc\xbb\x7f\x0a",
        label: "quic",
    },
    Version {
        number: 0x6b33_43cf,
        initial_type: 1,
        salt: b"\x0d\xed\xe3\xde\xf7\x00\xa6\xdb\x81\x93\x81\xbe\x6e\x26\x9d\xcb\xf9\xbd\x2e\xd9",
        label: "quicv2",
    },
];

impl Version {
    pub fn numbered(number: u32) -> Option<&'static Self> {
        VERSIONS.iter().find(|version| version.number == number)
    }
}

pub struct Keys {
    pub key: [u8; 16],
    pub iv: [u8; 12],
    pub header_key: [u8; 16],
}

impl Keys {
    pub fn of_client(version: &Version, destination_id: &[u8]) -> Self {
        let secret: [u8; 32] = expand(&Hkdf::new(Some(version.salt), destination_id), "client", " in");
        let client = Hkdf::from_prk(&secret).expect("the secret is as long as the hash");
        Self {
            key: expand(&client, version.label, " key"),
            iv: expand(&client, version.label, " iv"),
            header_key: expand(&client, version.label, " hp"),
        }
    }

    /// The frames of `packet`, if it was sealed with these keys.
    pub fn open(&self, packet: &[u8], number_offset: usize) -> Option<Vec<u8>> {
        let mask = self.header_mask(packet, number_offset)?;
        let first = packet[0] ^ (mask[0] & 0x0f);
        let number_bytes = usize::from(first & 0b11) + 1;
        let (header, sealed) = packet.split_at_checked(number_offset + number_bytes)?;
        let mut header = header.to_vec();
        header[0] = first;
        xor(&mut header[number_offset..], &mask[1..]);
        // So early in a connection, the packet number is not yet shortened.
        let mut nonce = self.iv;
        xor(&mut nonce[self.iv.len() - number_bytes..], &header[number_offset..]);

        let (frames, tag) = sealed.split_last_chunk::<16>()?;
        let mut frames = frames.to_vec();
        let cipher = Aes128Gcm::new(&self.key.into());
        cipher
            .decrypt_inout_detached(&nonce.into(), &header, frames.as_mut_slice().into(), &(*tag).into())
            .ok()?;
        Some(frames)
    }

    pub fn header_mask(&self, packet: &[u8], number_offset: usize) -> Option<[u8; 16]> {
        let mut block = (*packet.get(number_offset + 4..)?.first_chunk::<16>()?).into();
        Aes128::new(&self.header_key.into()).encrypt_block(&mut block);
        Some(block.into())
    }
}

fn xor(bytes: &mut [u8], with: &[u8]) {
    bytes.iter_mut().zip(with).for_each(|(byte, other)| *byte ^= other);
}

/// TLS 1.3's HKDF-Expand-Label, with a label in two parts and no context.
fn expand<const N: usize>(secret: &Hkdf<Sha256>, label: &str, suffix: &str) -> [u8; N] {
    const PREFIX: &[u8] = b"tls13 ";
    let lengths = [0, N as u8, (PREFIX.len() + label.len() + suffix.len()) as u8];
    let mut output = [0; N];
    let info: [&[u8]; 5] = [&lengths, PREFIX, label.as_bytes(), suffix.as_bytes(), &[0]];
    secret.expand_multi_info(&info, &mut output).expect("no key is longer than one hash");
    output
}

//! A document's certificate chain: from a pinned root, all P-384 with SHA-384, with no revocation lists.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use ledger_core::Hash;
use ring::digest::{SHA256, digest};
use ring::signature::{ECDSA_P384_SHA384_ASN1, UnparsedPublicKey};
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage};
use x509_cert::{Certificate, TbsCertificate};

const ECDSA_WITH_SHA384: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.4.3.3");
const LINKS_KEPT_MAX: usize = 10_000;

#[derive(Default)]
pub(super) struct Chains {
    /// Issuers and certificates whose signature has been checked. One enclave's documents share most of them.
    signed: Mutex<HashSet<[Hash; 2]>>,
}

impl Chains {
    /// The public key of the last of `chain`, if all of it was valid at `time`.
    pub fn leaf_key(&self, chain: &[Vec<u8>], root: &Hash, time: Duration) -> Result<Vec<u8>, String> {
        if chain.first().map(|first| fingerprint(first)) != Some(*root) {
            return Err("its certificates do not lead to the trusted root".into());
        }
        let mut issuer: Option<(Certificate, Hash)> = None;
        for (index, der) in chain.iter().enumerate() {
            let fault = |what: &str| format!("certificate {} of {} {what}", index + 1, chain.len());
            let (certificate, hash) =
                (Certificate::from_der(der).map_err(|_| fault("is malformed"))?, fingerprint(der));
            permits(certificate.tbs_certificate(), chain.len() - 1 - index, time).map_err(fault)?;
            if issuer.is_some_and(|(issuer, by)| !self.is_signed(&certificate, &issuer, [by, hash])) {
                return Err(fault("is not signed by the one before it"));
            }
            issuer = Some((certificate, hash));
        }
        Ok(issuer.map(|(leaf, _)| key_of(&leaf).to_vec()).unwrap_or_default())
    }

    fn is_signed(&self, certificate: &Certificate, issuer: &Certificate, link: [Hash; 2]) -> bool {
        let known = || self.signed.lock().unwrap_or_else(PoisonError::into_inner);
        if known().contains(&link) {
            return true;
        }
        let (content, key) =
            (certificate.tbs_certificate(), UnparsedPublicKey::new(&ECDSA_P384_SHA384_ASN1, key_of(issuer)));
        let is_signed = content.issuer() == issuer.tbs_certificate().subject()
            && content.signature().oid == ECDSA_WITH_SHA384
            && content
                .to_der()
                .is_ok_and(|der| key.verify(&der, certificate.signature().raw_bytes()).is_ok());
        let mut known = known();
        if known.len() >= LINKS_KEPT_MAX {
            known.clear();
        }
        known.extend(is_signed.then_some(link));
        is_signed
    }
}

/// Whether a certificate may stand at `time` with so many `below` it.
fn permits(certificate: &TbsCertificate, below: usize, time: Duration) -> Result<(), &'static str> {
    let validity = certificate.validity();
    let seconds =
        validity.not_before.to_unix_duration().as_secs()..=validity.not_after.to_unix_duration().as_secs();
    if !seconds.contains(&time.as_secs()) {
        return Err("was not valid at the document's time");
    }
    let understood = [BasicConstraints::OID, KeyUsage::OID];
    if certificate.extensions().into_iter().flatten().any(|e| e.critical && !understood.contains(&e.extn_id))
    {
        return Err("has a critical extension that is unknown here");
    }
    let usage = certificate.get_extension::<KeyUsage>().ok().flatten().map(|(_, usage)| usage);
    let Some(authorities_below) = below.checked_sub(1) else {
        return usage
            .is_some_and(|usage| usage.digital_signature())
            .then_some(())
            .ok_or("may not sign documents");
    };
    match certificate.get_extension::<BasicConstraints>().ok().flatten() {
        Some((_, BasicConstraints { ca: true, path_len_constraint }))
            if usage.is_some_and(|u| u.key_cert_sign()) =>
        {
            let is_short = path_len_constraint.is_none_or(|most| authorities_below <= most.into());
            is_short.then_some(()).ok_or("allows no chain this long")
        }
        _ => Err("may not issue certificates"),
    }
}

fn key_of(certificate: &Certificate) -> &[u8] {
    certificate.tbs_certificate().subject_public_key_info().subject_public_key.raw_bytes()
}

fn fingerprint(der: &[u8]) -> Hash {
    Hash(digest(&SHA256, der).as_ref().try_into().expect("SHA-256 gives 32 bytes"))
}

pub(super) fn fingerprint_of_valid(der: &[u8]) -> Option<Hash> {
    Certificate::from_der(der).is_ok().then(|| fingerprint(der))
}

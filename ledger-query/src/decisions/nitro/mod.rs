//! AWS Nitro Enclaves attestation documents.
//!
//! A document is a COSE_Sign1 message, signed with ES384 under a certificate chain that it carries. Its leaf
//! lasts three hours, so the chain is checked at the document's own time: that shows origin, not freshness.

mod chain;
mod document;

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use ledger_core::Hash;

use self::chain::Chains;
pub use self::document::Document;

/// SHA-256 of the DER form of "AWS Nitro Enclaves Root-G1", as the AWS Nitro Enclaves User Guide gives it.
pub const AWS_ROOT: &str = "641a0321a3e244efe456463195d606317ed7cdcc3c1756e09893f3c68f79bb5b";

/// What a document is held to.
#[derive(Clone, Debug)]
pub struct Expected {
    /// SHA-256 of the one root certificate that is trusted.
    pub root: Hash,
    pub pcrs: BTreeMap<u8, Vec<u8>>,
    /// Whether a decision without a document is a finding.
    pub required: bool,
}

impl Default for Expected {
    fn default() -> Self {
        Self { root: AWS_ROOT.parse().expect("it is a hash"), pcrs: BTreeMap::new(), required: false }
    }
}

#[derive(Default)]
pub struct Verifier {
    expected: Expected,
    chains: Chains,
}

impl Verifier {
    pub fn new(expected: Expected) -> Self {
        Self { expected, chains: Chains::default() }
    }

    /// The document's content, if it comes from the root and from an enclave that is as expected.
    pub fn check(&self, cose: &[u8]) -> Result<Document, String> {
        let (document, signed) = Document::decode(cose).ok_or("it is not a Nitro attestation document")?;
        let key = self.chains.leaf_key(&signed.certificates, &self.expected.root, document.time)?;
        signed.verify(&key)?;
        // The other registers can be zero in production, and set in debug mode.
        if (0..=2).all(|index| document.pcrs.get(&index).is_none_or(|pcr| pcr.iter().all(|&byte| byte == 0)))
        {
            return Err("it comes from an enclave in debug mode, whose memory its host can read".into());
        }
        match self.expected.pcrs.iter().find(|(index, value)| document.pcrs.get(index) != Some(value)) {
            Some((index, _)) => {
                let found = document.pcrs.get(index).map_or("absent".into(), const_hex::encode);
                Err(format!("its PCR{index} is {found}, and another was expected"))
            }
            None => Ok(document),
        }
    }

    /// Whether a decision's attestation, in Base64, holds and is of its plan. `None` if it has and needs none.
    pub fn binds(&self, attestation: Option<&str>, plan_hash: &Hash) -> Option<Result<(), String>> {
        let Some(text) = attestation else {
            return self.expected.required.then(|| Err("it has no attestation".into()));
        };
        let check = || {
            let cose = BASE64_STANDARD_NO_PAD.decode(text.replace(['\r', '\n', '='], ""));
            let user_data = self.check(&cose.map_err(|_| "it is not Base64")?)?.user_data.unwrap_or_default();
            let is_bound = user_data == plan_hash.0 || user_data == plan_hash.to_string().as_bytes();
            is_bound
                .then_some(())
                .ok_or_else(|| "its `user_data` is not this decision's `plan_hash`".to_owned())
        };
        Some(check().map_err(|cause| format!("its attestation does not hold: {cause}")))
    }
}

/// What [`Expected::root`] holds for a certificate in PEM or DER.
pub fn fingerprint(certificate: &[u8]) -> Option<Hash> {
    let pem =
        str::from_utf8(certificate).ok().and_then(|text| text.split_once("-----BEGIN CERTIFICATE-----"));
    let Some((_, rest)) = pem else { return chain::fingerprint_of_valid(certificate) };
    let base64 = rest.split_once("-----END")?.0.replace(|c: char| c.is_whitespace() || c == '=', "");
    chain::fingerprint_of_valid(&BASE64_STANDARD_NO_PAD.decode(base64).ok()?)
}

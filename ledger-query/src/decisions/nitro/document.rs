//! The CBOR of an attestation document, and its COSE signature.

use std::collections::BTreeMap;
use std::time::Duration;

use ciborium::Value;
use ring::signature::{ECDSA_P384_SHA384_FIXED, UnparsedPublicKey};

/// The protected header `{1: -35}`.
const ES384: [u8; 4] = [0xa1, 0x01, 0x38, 0x22];
const COSE_SIGN1_TAG: u64 = 18;
const PAYLOAD_BYTES_MAX: usize = 16 << 10;
const FIELD_BYTES_MAX: usize = 1024;
/// AWS uses five.
const CERTIFICATES_MAX: usize = 8;
const NESTING_MAX: usize = 8;

#[derive(Debug)]
pub struct Document {
    pub module_id: String,
    /// Since 1970.
    pub time: Duration,
    pub pcrs: BTreeMap<u8, Vec<u8>>,
    pub user_data: Option<Vec<u8>>,
}

/// What shows a document to be genuine.
pub(super) struct Signed {
    /// In DER, from the root to the leaf.
    pub certificates: Vec<Vec<u8>>,
    payload: Vec<u8>,
    signature: Vec<u8>,
}

impl Document {
    pub(super) fn decode(cose: &[u8]) -> Option<(Self, Signed)> {
        let message = match cbor(cose)? {
            Value::Tag(COSE_SIGN1_TAG, message) => *message,
            untagged => untagged,
        };
        let [Value::Bytes(protected), Value::Map(_), Value::Bytes(payload), Value::Bytes(signature)] =
            <[Value; 4]>::try_from(message.into_array().ok()?).ok()?
        else {
            return None;
        };
        let is_usual = protected == ES384 && payload.len() <= PAYLOAD_BYTES_MAX;
        let mut fields = map(is_usual.then(|| cbor(&payload))??, |key| key.into_text().ok())?;
        let mut take = |key: &str| fields.remove(key).filter(|value| !value.is_null());
        let bytes = |value: Value| value.into_bytes().ok().filter(|bytes| bytes.len() <= FIELD_BYTES_MAX);

        take("digest").filter(|digest| digest.as_text() == Some("SHA384"))?;
        let module_id = take("module_id")?.into_text().ok().filter(|id| !id.is_empty())?;
        let time = Duration::from_millis(take("timestamp")?.as_integer()?.try_into().ok()?);
        let pcrs =
            map(take("pcrs")?, |key| u8::try_from(key.as_integer()?).ok().filter(|&index| index < 32))?;
        let pcr =
            |(index, value)| Some((index, bytes(value).filter(|pcr| matches!(pcr.len(), 32 | 48 | 64))?));
        let pcrs = pcrs.into_iter().map(pcr).collect::<Option<_>>()?;
        let user_data = take("user_data").map_or(Some(None), |value| bytes(value).map(Some))?;
        let bundle =
            take("cabundle")?.into_array().ok().filter(|all| (1..CERTIFICATES_MAX).contains(&all.len()))?;
        let certificates =
            bundle.into_iter().chain([take("certificate")?]).map(bytes).collect::<Option<_>>()?;
        Some((Self { module_id, time, pcrs, user_data }, Signed { certificates, payload, signature }))
    }
}

impl Signed {
    pub fn verify(self, key: &[u8]) -> Result<(), &'static str> {
        let parts =
            vec!["Signature1".into(), ES384[..].into(), Value::Bytes(Vec::new()), Value::Bytes(self.payload)];
        let mut message = Vec::new();
        ciborium::into_writer(&Value::Array(parts), &mut message).expect("memory takes any value");
        let key = UnparsedPublicKey::new(&ECDSA_P384_SHA384_FIXED, key);
        key.verify(&message, &self.signature).map_err(|_| "its signature is wrong")
    }
}

/// One value with nothing after it.
fn cbor(mut bytes: &[u8]) -> Option<Value> {
    ciborium::de::from_reader_with_recursion_limit(&mut bytes, NESTING_MAX).ok().filter(|_| bytes.is_empty())
}

/// A map in which no key is repeated.
fn map<K: Ord>(value: Value, key: impl Fn(Value) -> Option<K>) -> Option<BTreeMap<K, Value>> {
    let mut map = BTreeMap::new();
    for (name, value) in value.into_map().ok()? {
        map.insert(key(name)?, value).is_none().then_some(())?;
    }
    Some(map)
}

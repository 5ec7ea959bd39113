//! A decision record: its keys, what would contradict itself, and the vault that it belongs to.

use serde::Serialize;

use super::form::Form;
use crate::json::{Json, Member};
use crate::redact::Rules;

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "chain", "wallet", "plan", "inputs", "verdict", "acted", "action", "reason", "net_edge", "tx", "signal_receipt",
    "attestation", "plan_hash", "who", "agent", "run", "id",
];
/// A line with one of these is meant as a decision.
pub(super) const TELLING_KEYS: [&str; 4] = ["chain", "wallet", "plan", "verdict"];
/// A Nitro document is at most about 17 kB.
const ATTESTATION_BYTES_MAX: usize = 32 << 10;

/// One wallet on one chain. Its decisions are linked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Vault {
    pub chain: String,
    pub wallet: String,
}

impl Vault {
    /// The case of a hexadecimal address is only a checksum. In any other, case matters.
    pub fn new(chain: &str, wallet: &str) -> Self {
        let is_hex = wallet.strip_prefix("0x").is_some_and(|hex| hex.bytes().all(|b| b.is_ascii_hexdigit()));
        Self { chain: chain.into(), wallet: if is_hex { wallet.to_ascii_lowercase() } else { wallet.into() } }
    }
}

/// All fields but those that depend on when it is sealed.
pub(super) fn fields<'a>(given: Vec<Member<'a>>, rules: &Rules) -> Result<Json<'a>, String> {
    if let Some((key, _)) = given.iter().find(|(key, _)| key == "timestamp" || key == "prev_hash") {
        return Err(format!("the store adds `{key}` itself; leave it out"));
    }
    let mut form = Form::new(given, KEYS, rules)?;
    ["chain", "wallet", "id"].into_iter().try_for_each(|key| form.identifier(key))?;
    form.require(&["chain", "wallet"])?;
    ["who", "agent", "run"].into_iter().try_for_each(|key| form.name(key))?;
    outcome(&mut form)?;
    plan(&mut form)?;
    attestation(&mut form)?;
    Ok(form.finish())
}

fn outcome(form: &mut Form) -> Result<(), String> {
    let given = form.take("verdict");
    let is_given = |verdict: &&str| given.as_str().is_some_and(|given| given.eq_ignore_ascii_case(verdict));
    let verdict = ["executed", "declined"].into_iter().find(is_given);
    let verdict = verdict.ok_or(r#"`verdict` must be "executed" or "declined""#)?;
    let executed = verdict == "executed";
    match form.take("acted") {
        Json::Bool(acted) if acted != executed => {
            return Err(format!(
                "the record contradicts itself: `verdict` is {verdict}, but `acted` is {acted}"
            ));
        }
        Json::Bool(_) | Json::Null => {}
        _ => return Err("`acted` must be true or false".into()),
    }
    let tx = form.take("tx");
    if !executed && tx != Json::Null && tx.as_str() != Some("") && tx != Json::Array(Vec::new()) {
        return Err("the record contradicts itself: `verdict` is declined, but it has a `tx`".into());
    }
    let (net_edge, signal_receipt) = (form.take("net_edge"), form.take("signal_receipt"));
    if !matches!(net_edge, Json::Null | Json::Number(_) | Json::String(_)) {
        return Err("`net_edge` must be a number, or a number in a string".into());
    }
    if !matches!(signal_receipt, Json::Null | Json::Object(_)) {
        return Err("`signal_receipt` must be an object with signature, amount and payee, or null".into());
    }
    form.store_as_given("verdict", Json::String(verdict.into()));
    form.store_as_given("acted", Json::Bool(executed));
    for key in ["action", "reason"] {
        let text = form.take_text(key)?;
        form.store(key, text);
    }
    for (key, value) in [("net_edge", net_edge), ("tx", tx), ("signal_receipt", signal_receipt)] {
        form.store(key, value);
    }
    Ok(())
}

fn plan(form: &mut Form) -> Result<(), String> {
    let (plan, inputs) = (form.take("plan"), form.take("inputs"));
    if plan == Json::Null {
        return Err("`plan` is missing; give the plan that was executed or declined, or {}".into());
    }
    let hash = plan.clone().canonical_hash().map_err(|error| format!("in `plan`: {error}"))?.to_string();
    if form.take_text("plan_hash")?.as_str().is_some_and(|claimed| !claimed.eq_ignore_ascii_case(&hash)) {
        return Err(format!("the record contradicts itself: `plan_hash` is not the plan's, which is {hash}"));
    }
    form.store("plan", plan);
    form.store("inputs", inputs);
    form.store_as_given("plan_hash", Json::String(hash.into()));
    Ok(())
}

/// Whether it holds is for a reader to say. What cannot even be Base64 is redacted like any other text.
fn attestation(form: &mut Form) -> Result<(), String> {
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=\r\n".contains(&byte);
    match form.take("attestation") {
        Json::Null => {}
        Json::String(text) if text.len() <= ATTESTATION_BYTES_MAX => match text.bytes().all(is_base64) {
            true => form.store_as_given("attestation", Json::String(text)),
            false => form.store("attestation", Json::String(text)),
        },
        _ => return Err("`attestation` must be one document in Base64, of at most 32 KiB".into()),
    }
    Ok(())
}

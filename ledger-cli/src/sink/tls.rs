//! TLS with the system's roots, which `SSL_CERT_FILE` and `SSL_CERT_DIR` can replace.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds in a fraction of AWS-LC's time"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The certificates in `bundle`, or else the system's.
pub fn roots(bundle: Option<&Path>) -> Result<Vec<CertificateDer<'static>>> {
    let found = match bundle {
        Some(bundle) => rustls_native_certs::load_certs_from_paths(Some(bundle), None),
        None => rustls_native_certs::load_native_certs(),
    };
    match found.errors.first() {
        Some(error) if found.certs.is_empty() => bail!("cannot load the root certificates: {error}"),
        _ => Ok(found.certs),
    }
}

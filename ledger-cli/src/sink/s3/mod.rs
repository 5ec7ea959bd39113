//! S3 as write-once storage: conditional create, Object Lock and listing by version.

mod credentials;
mod settings;
mod xml;

use std::io::Read;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use rusty_s3::{Bucket, Method, UrlStyle};
use ureq::http::{Request, Response};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, AsSendBody, Body};
use url::Url;

use self::credentials::Credentials;
use self::settings::{Settings, aws_endpoint};
use super::store::{Content, Store, Version};
use super::tls;

/// For a bucket that has Object Lock but no default retention.
const DEFAULT_LOCK_DAYS: u16 = 90;
const SIGNATURE_SECONDS: u64 = 900;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct S3 {
    agent: Agent,
    bucket: Bucket,
    prefix: String,
    credentials: Mutex<Option<Credentials>>,
    /// 0 leaves locking to the bucket. Unless given, [`Store::prepare`] settles it.
    lock_days: OnceLock<u16>,
}

/// Names and values, sorted by name as signing demands.
type Pairs<'a> = &'a [(&'a str, &'a str)];

impl S3 {
    pub fn new(bucket: &str, prefix: &str, lock_days: Option<u16>) -> Result<Self> {
        let settings = Settings::load()?;
        let region = settings.region().unwrap_or_else(|| "us-east-1".into());
        let (endpoint, style) = match settings.endpoint("S3")? {
            Some(endpoint) => (endpoint, UrlStyle::Path),
            // AWS's certificate does not cover a host name with more dots.
            None if bucket.contains('.') => (aws_endpoint("s3", &region)?, UrlStyle::Path),
            None => (aws_endpoint("s3", &region)?, UrlStyle::VirtualHost),
        };
        let roots = tls::roots(settings.get("ca_bundle").as_deref().map(Path::new))?;
        let roots = RootCerts::from(roots.iter().map(|root| Certificate::from_der(root).to_owned()));
        let tls = TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(tls::provider());
        let agent = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(SILENCE_TIMEOUT))
            .timeout_per_write(Some(SILENCE_TIMEOUT))
            .user_agent(concat!("vpnw/", env!("CARGO_PKG_VERSION")));
        Ok(Self {
            agent: agent.build().new_agent(),
            bucket: Bucket::new(endpoint, style, bucket.to_owned(), region)?,
            prefix: prefix.to_owned(),
            credentials: Mutex::default(),
            lock_days: lock_days.map_or_else(OnceLock::new, OnceLock::from),
        })
    }

    fn credentials(&self) -> Result<Credentials> {
        let mut known = self.credentials.lock().expect("no holder panics");
        let fresh = known.take().filter(Credentials::is_fresh);
        let found = fresh.map_or_else(|| Credentials::find(&self.agent, self.bucket.region()), Ok)?;
        Ok(known.insert(found).clone())
    }

    /// Sends a request about an object, or without `key` about the bucket.
    fn send(
        &self,
        method: Method,
        key: Option<&str>,
        query: Pairs<'_>,
        headers: Pairs<'_>,
        body: impl AsSendBody,
    ) -> Result<Response<Body>> {
        let credentials = self.credentials()?;
        let url: Url =
            self.bucket.object_url(&key.map(|key| format!("{}{key}", self.prefix)).unwrap_or_default());
        let server = url.origin().ascii_serialization();
        let signed = rusty_s3::signing::sign(
            &Timestamp::now(),
            method,
            url,
            &credentials.access_key_id,
            &credentials.secret_access_key,
            credentials.session_token.as_deref(),
            self.bucket.region(),
            SIGNATURE_SECONDS,
            query.iter().copied(),
            headers.iter().copied(),
        );
        let request = Request::builder().method(method.to_str()).uri(signed.as_str());
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        self.agent.run(request.body(body)?).map_err(|error| match error {
            // Its text is the signed URL.
            ureq::Error::BadUri(_) => anyhow!("{server} is not a usable address"),
            error => anyhow!("cannot reach {server}: {error}"),
        })
    }

    /// Only the code is repeated: the rest of S3's answer can quote the request, with its token.
    fn refusal(&self, answer: Response<Body>, permission: &str) -> Refusal {
        // The files may hold newer credentials by the next try.
        self.credentials.lock().expect("no holder panics").take();
        let (status, region) = (answer.status().as_u16(), header(&answer, "x-amz-bucket-region"));
        let text = answer.into_body().read_to_string().unwrap_or_default();
        let code = xml::first(&text, "Code").filter(|code| code.len() < 64).unwrap_or_default();
        let region = region.or_else(|| xml::first(&text, "Region")).filter(|its| its != self.bucket.region());
        let remedy = match (&*code, region) {
            (_, Some(region)) => format!("; set AWS_REGION={region}"),
            ("AccessDenied", _) => format!("; allow {permission}, and check this machine's clock"),
            ("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken", _) => {
                "; check the credentials".into()
            }
            ("NoSuchBucket", _) => "; make the bucket, with Object Lock".into(),
            ("InvalidRequest", _) => "; --lock-days needs a bucket with Object Lock".into(),
            ("InvalidObjectState", _) => "; restore the object from cold storage".into(),
            _ => String::new(),
        };
        Refusal { status, code, remedy }
    }

    fn get(&self, key: Option<&str>, query: Pairs<'_>, permission: &str) -> Result<Response<Body>> {
        let answer = self.send(Method::Get, key, query, &[], ())?;
        if answer.status() == 200 { Ok(answer) } else { Err(self.refusal(answer, permission).into()) }
    }

    fn get_version(&self, Version { key, id, .. }: &Version) -> Result<Response<Body>> {
        let query = [("versionId", id.as_deref().unwrap_or("null"))];
        self.get(Some(key), &query, "s3:GetObjectVersion").with_context(|| format!("cannot read {key}"))
    }

    /// `None` without Object Lock; else whether the bucket locks each new object by itself.
    fn locks_by_default(&self) -> Result<Option<bool>> {
        let is_absent = |refusal: &Refusal| {
            refusal.status == 501 || refusal.code == "ObjectLockConfigurationNotFoundError"
        };
        match self.get(None, &[("object-lock", "")], "s3:GetBucketObjectLockConfiguration") {
            Err(error) if error.downcast_ref().is_some_and(is_absent) => Ok(None),
            answer => {
                let text = answer?.into_body().read_to_string()?;
                xml::first(&text, "ObjectLockEnabled")
                    .context("the bucket's Object Lock setting is broken XML")?;
                Ok(Some(xml::first(&text, "Mode").is_some()))
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("S3 answers {status} {code}{remedy}")]
struct Refusal {
    status: u16,
    code: String,
    remedy: String,
}

fn header(answer: &Response<Body>, name: &str) -> Option<String> {
    Some(answer.headers().get(name)?.to_str().ok()?.to_owned())
}

impl Store for S3 {
    fn prepare(&self) -> Result<Option<String>> {
        if self.lock_days.get().is_some() {
            return Ok(None);
        }
        let (days, remark) = match self.locks_by_default()? {
            Some(true) => (0, None),
            Some(false) => {
                (DEFAULT_LOCK_DAYS, Some(format!("locking each object for {DEFAULT_LOCK_DAYS} days")))
            }
            None => {
                (0, Some("warning: the bucket has no Object Lock, so what is shipped can be deleted".into()))
            }
        };
        Ok(remark.filter(|_| self.lock_days.set(days).is_ok()))
    }

    fn create(&self, key: &str, content: &Content<'_>) -> Result<bool> {
        let days = *self.lock_days.get().expect("the store is prepared before it is written");
        let until = format!("{:.0}", Timestamp::now() + SignedDuration::from_hours(24 * i64::from(days)));
        let md5 = BASE64_STANDARD.encode(content.md5()?);
        let mut headers = vec![("content-md5", &*md5), ("if-none-match", "*")];
        if days > 0 {
            headers.push(("x-amz-object-lock-mode", "COMPLIANCE"));
            headers.push(("x-amz-object-lock-retain-until-date", &until));
        }
        // Rewinds a file.
        content.reader()?;
        let answer = match *content {
            Content::Bytes(bytes) => self.send(Method::Put, Some(key), &[], &headers, bytes),
            Content::File(file) => self.send(Method::Put, Some(key), &[], &headers, file),
        }?;
        match answer.status().as_u16() {
            200 => Ok(true),
            412 => Ok(false),
            _ => Err(self.refusal(answer, "s3:PutObject and s3:PutObjectRetention").into()),
        }
    }

    fn list(&self, prefix: &str, visit: &mut dyn FnMut(Version) -> ControlFlow<()>) -> Result<()> {
        let whole_prefix = format!("{}{prefix}", self.prefix);
        let mut after: Option<(String, Option<String>)> = None;
        loop {
            let mut query = vec![("prefix", &*whole_prefix), ("versions", "")];
            if let Some((key, version)) = &after {
                query.push(("key-marker", key));
                query.extend(version.as_deref().map(|version| ("version-id-marker", version)));
            }
            query.sort_unstable();
            let text = self.get(None, &query, "s3:ListBucketVersions")?.into_body().read_to_string()?;
            let page = xml::page(&text, &self.prefix).with_context(|| format!("cannot list {prefix}"))?;
            if page.versions.into_iter().try_for_each(&mut *visit).is_break() || page.next.is_none() {
                return Ok(());
            }
            ensure!(page.next != after, "cannot list {prefix}: the server gives the same page again");
            after = page.next;
        }
    }

    fn open(&self, version: &Version) -> Result<Box<dyn Read>> {
        Ok(Box::new(self.get_version(version)?.into_body().into_reader()))
    }

    fn unprotected(&self, version: &Version) -> Result<Option<String>> {
        let answer = self.get_version(version)?;
        let until = header(&answer, "x-amz-object-lock-retain-until-date");
        Ok(match until.and_then(|until| until.parse::<Timestamp>().ok()) {
            Some(until) if until > Timestamp::now() => None,
            Some(until) => Some(format!("its lock expired at {until:.0}")),
            None => Some("it has no Object Lock that these credentials can see".into()),
        })
    }
}

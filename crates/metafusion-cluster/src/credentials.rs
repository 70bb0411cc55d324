//! Who may ask, and whom to believe.

use std::path::Path;

use datafusion::error::Result;
use tonic::Status;
use tonic::codegen::http::{HeaderMap, HeaderValue};
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, ClientTlsConfig};

use crate::error::refused;

const TOKEN: &str = "METAFUSION_TOKEN";
const AUTHORITY: &str = "METAFUSION_TLS_CA";
const MIN_TOKEN_BYTES: usize = 16;
const VERSION: &str = env!("CARGO_PKG_VERSION");
const VERSION_HEADER: &str = "metafusion-version";

/// The token that all share, and the authority that signed the workers' certificates.
#[derive(Clone, Debug)]
pub struct Credentials {
    bearer: HeaderValue,
    authority: Option<Certificate>,
}

pub fn read_pem(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|cause| refused(format!("{}: {cause}", path.display())))
}

impl Credentials {
    /// With no [authority](Self::authority), the system's are trusted, and loopback needs no TLS.
    pub fn new(token: &str) -> Result<Self> {
        let token = token.trim();
        let bearer = HeaderValue::try_from(format!("Bearer {token}"))
            .ok()
            .filter(|_| token.len() >= MIN_TOKEN_BYTES);
        let problem = || {
            format!(
                "{TOKEN} must hold a secret of at least {MIN_TOKEN_BYTES} characters, as from `openssl rand -hex 32`"
            )
        };
        let mut bearer = bearer.ok_or_else(|| refused(problem()))?;
        bearer.set_sensitive(true);
        Ok(Self { bearer, authority: None })
    }

    /// Reads `METAFUSION_TOKEN`, and the file that `METAFUSION_TLS_CA` names, if it is set.
    pub fn from_environment() -> Result<Self> {
        let credentials = Self::new(&std::env::var(TOKEN).unwrap_or_default())?;
        match std::env::var_os(AUTHORITY) {
            Some(path) => credentials.authority(path.as_ref()),
            None => Ok(credentials),
        }
    }

    /// Trusts only the certificates in a PEM file, and uses TLS on loopback too.
    pub fn authority(self, path: &Path) -> Result<Self> {
        Ok(Self { authority: Some(Certificate::from_pem(read_pem(path)?)), ..self })
    }

    /// The token leaves the machine only within TLS.
    pub(crate) fn tls(&self, is_loopback: bool) -> Option<ClientTlsConfig> {
        match &self.authority {
            Some(authority) => Some(ClientTlsConfig::new().ca_certificate(authority.clone())),
            None => (!is_loopback).then(|| ClientTlsConfig::new().with_native_roots()),
        }
    }

    pub(crate) fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert("authorization", self.bearer.clone());
        headers.insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
        headers
    }

    pub(crate) fn admit(&self, headers: &MetadataMap) -> Result<(), Status> {
        let header = |name| headers.get(name).map_or(&[][..], |it| it.as_bytes());
        // These hashes are compared in constant time.
        if blake3::hash(header("authorization")) != blake3::hash(self.bearer.as_bytes()) {
            return Err(Status::unauthenticated(format!("the token is wrong; see {TOKEN}")));
        }
        match header(VERSION_HEADER) {
            same if same == VERSION.as_bytes() => Ok(()),
            other => Err(Status::failed_precondition(format!(
                "it runs version {VERSION}, and was asked by version {}",
                other.escape_ascii()
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_token_and_version_are_admitted() {
        let own = Credentials::new("0123456789abcdef\n").unwrap();
        let admit = |headers| {
            own.admit(&MetadataMap::from_headers(headers)).map_err(|it| it.message().to_owned())
        };
        assert_eq!(admit(own.headers()), Ok(()));
        for headers in [HeaderMap::new(), Credentials::new("0123456789abcdeF").unwrap().headers()] {
            assert!(admit(headers).unwrap_err().contains("token is wrong"));
        }
        let mut headers = own.headers();
        headers.insert(VERSION_HEADER, HeaderValue::from_static("9.9.9"));
        assert!(admit(headers).unwrap_err().ends_with("asked by version 9.9.9"));
        assert!(Credentials::new("short").is_err() && !format!("{own:?}").contains("0123"));
    }
}

//! libpq's `sslmode`, `sslrootcert`, `sslcert` and `sslkey`.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

const MODES: &str = "disable, allow, prefer, require, verify-ca or verify-full";

pub(super) struct TlsOptions {
    mode: Option<String>,
    roots: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl TlsOptions {
    /// What libpq's variables say, which a URL overrides.
    pub(super) fn from_environment() -> Self {
        let names = ["PGSSLMODE", "PGSSLROOTCERT", "PGSSLCERT", "PGSSLKEY"];
        let [mode, roots, certificate, key] =
            names.map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
        Self { mode, roots, certificate, key }
    }

    /// Keeps a `name=value` of a URL's query if it is about TLS, and says whether it was.
    pub(super) fn take(&mut self, pair: &str) -> bool {
        let (option, value) = match pair.split_once('=') {
            Some(("sslmode", value)) => (&mut self.mode, value),
            Some(("sslrootcert", value)) => (&mut self.roots, value),
            Some(("sslcert", value)) => (&mut self.certificate, value),
            Some(("sslkey", value)) => (&mut self.key, value),
            _ => return false,
        };
        // The driver undoes the URL's escapes only for options that it knows.
        let decoded = format!("postgres://?options={value}").parse::<Config>().ok();
        *option = Some(decoded.as_ref().and_then(Config::get_options).unwrap_or(value).to_owned());
        true
    }

    pub(super) fn finish(self) -> Result<(SslMode, MakeRustlsConnect), String> {
        #[allow(deprecated, reason = "the library uses ring too, since it builds quickly anywhere")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let roots = self.roots.as_deref();
        let usual = if roots == Some("system") { "verify-full" } else { "prefer" };
        let word = self.mode.as_deref().unwrap_or(usual);
        let mode = match word {
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => return Err(format!("sslmode must be {MODES}")),
        };
        let verifier: Arc<dyn ServerCertVerifier> = match (word, roots) {
            ("verify-full", None | Some("system")) => {
                let advice = "name a file in sslrootcert";
                let failed =
                    |cause| format!("the system's roots can't be read ({cause}); {advice}");
                Arc::new(rustls_platform_verifier::Verifier::new(provider.clone()).map_err(failed)?)
            }
            // Anyone can get a certificate from a public authority, so the name is all that counts.
            (_, Some("system")) => {
                return Err("sslrootcert=system needs sslmode=verify-full".into());
            }
            ("verify-ca", None) => return Err("sslmode=verify-ca needs sslrootcert".into()),
            ("disable", _) | (_, None) => Arc::new(Verifier { trust: None, algorithms }),
            (_, Some(file)) => {
                let listed = certificates("sslrootcert", file)?;
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(listed.iter().cloned());
                let trust = Trust { listed, roots, checks_name: word == "verify-full" };
                Arc::new(Verifier { trust: Some(trust), algorithms })
            }
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|cause| cause.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let mut config = match (&self.certificate, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_slice(&read_pem("sslkey", key)?)
                    .map_err(|cause| format!("sslkey: no key can be read from {key}: {cause}"))?;
                builder
                    .with_client_auth_cert(certificates("sslcert", certificate)?, key)
                    .map_err(|cause| format!("sslcert and sslkey: {cause}"))?
            }
            _ => return Err("give sslcert and sslkey together".into()),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok((mode, MakeRustlsConnect::new(config)))
    }
}

fn certificates(option: &str, file: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(&read_pem(option, file)?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(format!("{option}: {file} holds no PEM certificate")),
        Ok(found) => Ok(found),
        Err(cause) => Err(format!("{option}: {file} can't be read: {cause}")),
    }
}

fn read_pem(option: &str, file: &str) -> Result<Vec<u8>, String> {
    /// How a certificate or a key starts in its binary form.
    const DER_SEQUENCE: u8 = 0x30;
    let bytes =
        std::fs::read(file).map_err(|cause| format!("{option}: {file} can't be read: {cause}"))?;
    match outboard_text::decode_credential(&bytes) {
        Ok(text) if text.contains("-----BEGIN ") => Ok(text.into_bytes()),
        Err(cause) if !bytes.starts_with(&[DER_SEQUENCE]) => {
            Err(format!("{option}: {file}: {cause}"))
        }
        _ => Err(format!("{option}: {file} is not in PEM form; convert it with `openssl`")),
    }
}

/// Without `trust` it takes any certificate, as libpq does: traffic is encrypted, but to whoever answers.
#[derive(Debug)]
struct Verifier {
    trust: Option<Trust>,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
struct Trust {
    listed: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    checks_name: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(Trust { listed, roots, checks_name }) = &self.trust {
            let parsed = ParsedCertificate::try_from(certificate)?;
            // A self-signed certificate is often its own root, which no chain allows.
            if !listed.iter().any(|root| root[..] == certificate[..]) {
                let algorithms = self.algorithms.all;
                verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms)?;
            }
            if *checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

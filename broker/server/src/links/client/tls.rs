//! TLS for `amqps://`. Files are read at each dial, so a renewed certificate needs no restart.

use std::io::Read;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use warren_tls::{Identity, authorities, provider};

use super::{Failure, Result};
use crate::links::settings::Uri;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The system's, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

pub async fn connect(socket: TcpStream, host: &str, uri: &Uri) -> Result<TlsStream<TcpStream>> {
    let name = uri.server_name.as_deref().filter(|&name| name != "disable").unwrap_or(host);
    let name = ServerName::try_from(name.to_owned()).map_err(|_| Failure::new("that is no name for TLS"))?;
    let uri = uri.clone();
    let config = tokio::task::spawn_blocking(move || configure(&uri)).await.map_err(std::io::Error::other)?;
    Ok(TlsConnector::from(Arc::new(config.map_err(Failure::new)?)).connect(name, socket).await?)
}

fn configure(uri: &Uri) -> std::result::Result<ClientConfig, String> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?;
    let builder = match &uri.ca_file {
        _ if uri.trusts_anyone => builder.dangerous().with_custom_certificate_verifier(Arc::new(Anyone)),
        Some(file) => builder.with_root_certificates(authorities(&read(file)?)?),
        None => builder.with_root_certificates(SYSTEM_ROOTS.clone()),
    };
    let mut config = match uri.certificate_file.as_ref().zip(uri.key_file.as_ref()) {
        Some((chain, key)) => {
            let identity = Identity::from_pem(&read(chain)?, &read(key)?)?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.certified)))
        }
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = uri.server_name.as_deref() != Some("disable");
    Ok(config)
}

fn read(path: &str) -> std::result::Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    // Opening a pipe would never return.
    let result = std::fs::metadata(path).and_then(|file| match file.is_file() {
        true => std::fs::File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes),
        false => Err(std::io::Error::other("it is not a file")),
    });
    result.map(|_| bytes).map_err(|error| format!("cannot read {path}: {error}"))
}

/// `verify=verify_none`
#[derive(Debug)]
struct Anyone;

type Verdict<T> = std::result::Result<T, Error>;

impl ServerCertVerifier for Anyone {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls12_signature(message, certificate, signed, &provider().signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls13_signature(message, certificate, signed, &provider().signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

//! TLS 1.3 between holders of one cluster secret, with nothing else to set up.
//!
//! Both ends derive the same Ed25519 key from the secret, present it as a raw public key (RFC 7250) and
//! accept no other. So no host name or clock is involved, and nothing expires.

use std::io;
use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::verify_tls13_signature_with_raw_key;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error,
    PeerIncompatible, ServerConfig, SignatureScheme,
};
use sha2::Sha256;

use crate::provider;

/// What precedes an Ed25519 seed in PKCS #8 (RFC 8410).
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// What a connection to the cluster listener is for. ALPN carries the choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Peer,
    Management,
    Amqp,
}

const SERVICES: [(Service, &str); 3] =
    [(Service::Peer, "peer"), (Service::Management, "http"), (Service::Amqp, "amqp")];

pub struct ClusterKey {
    key: Arc<CertifiedKey>,
    /// Part of every ALPN name. A stranger cannot name it, so is not shown the public key, against which
    /// guesses at the secret could be tested.
    tag: String,
}

fn derive(secret: &[u8], purpose: &str) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes a key of any length");
    mac.chain_update(purpose).finalize().into_bytes().into()
}

impl ClusterKey {
    pub fn new(secret: impl AsRef<[u8]>) -> Arc<Self> {
        let seed = derive(secret.as_ref(), "warren cluster key");
        let der = PrivatePkcs8KeyDer::from([PKCS8_PREFIX, &seed].concat());
        let key = provider().key_provider.load_private_key(der.into()).expect("any 32 bytes are a seed");
        let public = key.public_key().expect("an Ed25519 key has a public half").to_vec();
        let tag = derive(secret.as_ref(), "warren cluster tag");
        Arc::new(Self {
            key: Arc::new(CertifiedKey::new(vec![public.into()], key)),
            tag: tag[..16].iter().map(|byte| format!("{byte:02x}")).collect(),
        })
    }

    pub fn client(self: &Arc<Self>, service: Service) -> ClientConfig {
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .expect("ring has TLS 1.3")
            .dangerous()
            .with_custom_certificate_verifier(self.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(self.key.clone())));
        config.alpn_protocols = self.protocols().filter(|it| it.0 == service).map(|it| it.1).collect();
        config.resumption = Resumption::disabled();
        config.enable_sni = false;
        config
    }

    pub fn server(self: &Arc<Self>) -> ServerConfig {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .expect("ring has TLS 1.3")
            .with_client_cert_verifier(self.clone())
            .with_cert_resolver(self.clone());
        config.alpn_protocols = self.protocols().map(|(_, name)| name).collect();
        config.send_tls13_tickets = 0;
        config
    }

    pub fn service(&self, protocol: &[u8]) -> Option<Service> {
        self.protocols().find(|(_, name)| name == protocol).map(|(service, _)| service)
    }

    fn protocols(&self) -> impl Iterator<Item = (Service, Vec<u8>)> {
        SERVICES.into_iter().map(|(service, name)| (service, format!("warren-{name}/{}", self.tag).into()))
    }

    fn check_key(&self, presented: &CertificateDer<'_>) -> Result<(), Error> {
        (self.key.cert[0] == *presented).then_some(()).ok_or(CertificateError::UnknownIssuer.into())
    }

    fn check_signature(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = SubjectPublicKeyInfoDer::from(&self.key.cert[0][..]);
        verify_tls13_signature_with_raw_key(
            message,
            &key,
            signed,
            &provider().signature_verification_algorithms,
        )
    }
}

/// Whether a dialler's handshake failed because the node has another secret.
pub fn is_wrong_secret(error: &io::Error) -> bool {
    let Some(inner) = error.get_ref() else { return false };
    inner.downcast_ref().is_some_and(is_wrong_secret)
        || inner.downcast_ref() == Some(&Error::AlertReceived(AlertDescription::AccessDenied))
}

impl std::fmt::Debug for ClusterKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ClusterKey")
    }
}

impl ResolvesServerCert for ClusterKey {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        hello.alpn()?.find_map(|protocol| self.service(protocol)).map(|_| self.key.clone())
    }

    fn only_raw_public_keys(&self) -> bool {
        true
    }
}

/// The methods that the verifiers of both ends have in common.
macro_rules! verifies_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.check_signature(message, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for ClusterKey {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_key(presented).map(|()| ServerCertVerified::assertion())
    }

    verifies_signatures!();
}

impl ClientCertVerifier for ClusterKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_key(presented).map(|()| ClientCertVerified::assertion())
    }

    verifies_signatures!();
}

#[cfg(test)]
mod tests {
    use rustls::{ClientConnection, Connection, ServerConnection};

    use super::*;

    fn pass(from: &mut Connection, to: &mut Connection) -> Result<(), Error> {
        let mut bytes = Vec::new();
        while from.wants_write() {
            from.write_tls(&mut bytes).unwrap();
        }
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            to.read_tls(&mut rest).unwrap();
            to.process_new_packets()?;
        }
        Ok(())
    }

    fn connect(client: ClientConfig, server: ServerConfig) -> Result<Vec<u8>, Error> {
        let mut client = ClientConnection::new(Arc::new(client), "node".try_into().unwrap())?.into();
        let mut server = ServerConnection::new(Arc::new(server))?.into();
        pass(&mut client, &mut server)?;
        pass(&mut server, &mut client)?;
        pass(&mut client, &mut server)?;
        assert!(!server.is_handshaking());
        Ok(server.alpn_protocol().unwrap().to_vec())
    }

    #[test]
    fn holders_of_one_secret_agree_on_the_service() {
        let (client, server) = (ClusterKey::new("secret"), ClusterKey::new("secret"));
        for (service, _) in SERVICES {
            let protocol = connect(client.client(service), server.server()).unwrap();
            assert_eq!(server.service(&protocol), Some(service));
        }
        assert!(connect(ClusterKey::new("other").client(Service::Peer), server.server()).is_err());
    }

    /// Nodes and operators of every version must derive the same. The values are from Python and OpenSSL.
    #[test]
    fn what_follows_from_a_secret_never_changes() {
        let key = ClusterKey::new("secret");
        let names: Vec<_> = key.protocols().map(|(_, name)| String::from_utf8(name).unwrap()).collect();
        assert_eq!(
            names,
            ["peer", "http", "amqp"].map(|it| format!("warren-{it}/cef8511d00b11e3e1da36b244d81ea64"))
        );
        let public: String = key.key.cert[0][12..].iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(public, "3dec4414c07fa542f9315e4e9ccd897e57a2c0062a8381a8401eccc9773790df");
    }

    /// The tag and the public key are no secrets from someone who has watched or met a node.
    #[test]
    fn each_end_must_hold_the_private_key() {
        let (ours, other) = (ClusterKey::new("secret"), ClusterKey::new("other"));
        let copied = Arc::new(CertifiedKey::new(ours.key.cert.clone(), other.key.key.clone()));
        for (key, expected) in
            [(other.key.clone(), CertificateError::UnknownIssuer), (copied, CertificateError::BadSignature)]
        {
            let stranger = Arc::new(ClusterKey { key, tag: ours.tag.clone() });
            let mut client = ours.client(Service::Peer);
            client.client_auth_cert_resolver = stranger.client(Service::Peer).client_auth_cert_resolver;
            assert_eq!(connect(client, ours.server()), Err(expected.clone().into()));
            assert_eq!(connect(ours.client(Service::Peer), stranger.server()), Err(expected.into()));
        }
    }
}

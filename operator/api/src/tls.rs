//! A RabbitCluster's `spec.tls`, and what it means for clients.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{object_name, rule};
use crate::{AMQP_PORT, AMQP_TLS_PORT, RabbitCluster, STREAM_PORT, STREAM_TLS_PORT};

/// The condition that is true from shortly before the certificate expires.
pub const CERTIFICATE_EXPIRING: &str = "CertificateExpiring";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = rule(
        "has(self.secretName) || !(has(self.caSecretName) || self.disableNonTLSListeners)",
        "caSecretName and disableNonTLSListeners need secretName",
    ),
    transform = rule(
        "has(self.caSecretName) || !(self.requireClientCertificate || self.certificateLogin)",
        "requireClientCertificate and certificateLogin need caSecretName",
    ),
)]
pub struct TlsSettings {
    /// A Secret with `tls.crt` and `tls.key`, and optionally the `ca.crt` that clients should trust. It
    /// opens the TLS ports. A change inside the Secret restarts no pod and closes no connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = object_name)]
    pub secret_name: Option<String>,
    /// A Secret whose `ca.crt` verifies the certificates that AMQP and stream clients bring.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = object_name)]
    pub ca_secret_name: Option<String>,
    /// Closes every port that is not encrypted.
    #[serde(default, rename = "disableNonTLSListeners")]
    pub disable_non_tls_listeners: bool,
    /// Refuses AMQP and stream clients that bring no certificate to a TLS port.
    #[serde(default)]
    pub require_client_certificate: bool,
    /// Lets a client log in with SASL EXTERNAL, as the user that its certificate's common name names.
    /// Whoever can have the CA sign a certificate can then be any user.
    #[serde(default)]
    pub certificate_login: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TlsStatus {
    /// When the certificate in the Secret expires, in RFC 3339 form.
    pub not_after: String,
    /// The PEM certificates that clients should trust, if the Secrets have a `ca.crt` of at most 64 KiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_certificate: Option<String>,
}

/// How applications should connect: with TLS wherever the cluster has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientAccess {
    pub host: String,
    pub tls: bool,
    pub amqp_port: u16,
    pub stream_port: u16,
    pub ca: Option<String>,
}

impl ClientAccess {
    pub fn amqp_scheme(&self) -> &'static str {
        if self.tls { "amqps" } else { "amqp" }
    }
}

impl RabbitCluster {
    /// `None` unless the cluster has TLS ports.
    pub fn tls(&self) -> Option<&TlsSettings> {
        self.spec.tls.as_ref().filter(|tls| tls.secret_name.is_some())
    }

    pub fn has_plain_ports(&self) -> bool {
        self.tls().is_none_or(|tls| !tls.disable_non_tls_listeners)
    }

    pub fn client_access(&self) -> ClientAccess {
        let tls = self.tls().is_some();
        let (amqp_port, stream_port) =
            if tls { (AMQP_TLS_PORT, STREAM_TLS_PORT) } else { (AMQP_PORT, STREAM_PORT) };
        let status = self.status.as_ref().and_then(|status| status.details.tls.as_ref());
        let ca = status.filter(|_| tls).and_then(|status| status.ca_certificate.clone());
        ClientAccess { host: self.names().host(), tls, amqp_port, stream_port, ca }
    }
}

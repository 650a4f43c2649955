//! The TLS settings of `warren serve`.

use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;

use crate::config::address;

#[derive(Args, Clone)]
#[command(next_help_heading = "TLS")]
pub struct Settings {
    /// A PEM certificate chain, which opens the TLS listeners. The files are read again when they change.
    #[arg(long = "tls-certificate", env = "WARREN_TLS_CERTIFICATE", value_name = "FILE")]
    pub certificate: Option<PathBuf>,

    /// The certificate's PEM private key.
    #[arg(long = "tls-key", env = "WARREN_TLS_KEY", value_name = "FILE")]
    pub key: Option<PathBuf>,

    /// PEM certificates of the CAs that sign AMQP and stream clients' certificates.
    #[arg(long = "tls-client-ca", env = "WARREN_TLS_CLIENT_CA", value_name = "FILE")]
    pub client_ca: Option<PathBuf>,

    /// Refuse AMQP and stream clients that bring no certificate to a TLS listener.
    #[arg(long = "tls-require-client-certificate", env = "WARREN_TLS_REQUIRE_CLIENT_CERTIFICATE")]
    pub require_client_certificate: bool,

    /// Let a client log in with SASL EXTERNAL, as the user that its certificate's common name names.
    #[arg(long = "tls-certificate-login", env = "WARREN_TLS_CERTIFICATE_LOGIN")]
    pub certificate_login: bool,

    /// Open no plain listener.
    #[arg(long = "tls-only", env = "WARREN_TLS_ONLY")]
    pub only: bool,

    /// Open no plain listener for AMQP.
    #[arg(long, env = "WARREN_AMQP_TLS_ONLY")]
    pub amqp_tls_only: bool,

    /// Open no plain listener for streams.
    #[arg(long, env = "WARREN_STREAM_TLS_ONLY")]
    pub stream_tls_only: bool,

    /// For AMQP clients [default: the plain listener's host, and 5671]
    #[arg(long, env = "WARREN_AMQP_TLS_LISTEN", value_parser = address, value_name = "HOST:PORT")]
    pub amqp_tls_listen: Option<String>,

    /// For stream clients [default: the plain listener's host, and 5551]
    #[arg(long, env = "WARREN_STREAM_TLS_LISTEN", value_parser = address, value_name = "HOST:PORT")]
    pub stream_tls_listen: Option<String>,

    /// For the management API [default: the plain listener's host, and 15671]
    #[arg(long, env = "WARREN_HTTP_TLS_LISTEN", value_parser = address, value_name = "HOST:PORT")]
    pub http_tls_listen: Option<String>,

    /// For Prometheus [default: the plain listener's host, and 15691]
    #[arg(long, env = "WARREN_METRICS_TLS_LISTEN", value_parser = address, value_name = "HOST:PORT")]
    pub metrics_tls_listen: Option<String>,

    /// The port that stream clients on TLS are told to dial for this node [default: the TLS listener's]
    #[arg(long, env = "WARREN_STREAM_ADVERTISED_TLS_PORT", value_name = "PORT")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub stream_advertised_tls_port: Option<u16>,
}

impl Settings {
    /// `service` is as in the names of the variables.
    pub(crate) fn closes_plain(&self, service: &str) -> bool {
        self.only
            || (service == "AMQP" && self.amqp_tls_only)
            || (service == "STREAM" && self.stream_tls_only)
    }

    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let certificate = ("TLS_CERTIFICATE", self.certificate.is_some());
        let (key, ca) = (("TLS_KEY", self.key.is_some()), ("TLS_CLIENT_CA", self.client_ca.is_some()));
        for ((name, is_set), (needed, is_met)) in [
            (certificate, key),
            (key, certificate),
            (ca, certificate),
            (("TLS_REQUIRE_CLIENT_CERTIFICATE", self.require_client_certificate), ca),
            (("TLS_CERTIFICATE_LOGIN", self.certificate_login), ca),
            (("TLS_ONLY", self.only), certificate),
            (("AMQP_TLS_LISTEN", self.amqp_tls_listen.is_some()), certificate),
            (("STREAM_TLS_LISTEN", self.stream_tls_listen.is_some()), certificate),
            (("HTTP_TLS_LISTEN", self.http_tls_listen.is_some()), certificate),
            (("METRICS_TLS_LISTEN", self.metrics_tls_listen.is_some()), certificate),
            (("STREAM_ADVERTISED_TLS_PORT", self.stream_advertised_tls_port.is_some()), certificate),
        ] {
            ensure!(is_met || !is_set, "WARREN_{name} needs WARREN_{needed}");
        }
        Ok(())
    }
}

//! A blocking socket, plain or with TLS, with a buffer each way.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

const PATIENCE: Duration = Duration::from_secs(60);
/// Small, as most of 10,000 connections need no more.
const FIRST_BUFFER_BYTES: usize = 4 << 10;
/// Small enough for what was read to be in the CPU's cache when it is checked.
const READ_BYTES: usize = 512 << 10;
const LARGEST_FRAME: usize = 16 << 20;

trait Transport: Read + Write + Send {}
impl<T: Read + Write + Send> Transport for T {}

pub struct Socket {
    transport: Box<dyn Transport>,
    /// What the next `flush` sends.
    pub output: Vec<u8>,
    input: Vec<u8>,
    unread: Range<usize>,
}

impl Socket {
    pub fn connect(address: &str) -> Result<Self> {
        Ok(Self::over(tcp(address)?))
    }

    /// Trusts the certificates in the PEM file `trusted`.
    pub fn connect_tls(address: &str, trusted: &Path) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_file_iter(trusted).context("cannot read the certificate")? {
            roots.add(certificate?)?;
        }
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds without aws-lc")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let host = address.rsplit_once(':').map_or(address, |(host, _port)| host);
        let session = ClientConnection::new(Arc::new(config), ServerName::try_from(host.to_owned())?)?;
        Ok(Self::over(StreamOwned::new(session, tcp(address)?)))
    }

    fn over(transport: impl Transport + 'static) -> Self {
        let input = vec![0; FIRST_BUFFER_BYTES];
        Self { transport: Box::new(transport), output: Vec::new(), input, unread: 0..0 }
    }

    pub fn flush(&mut self) -> Result<()> {
        let sent = self.transport.write_all(&self.output).and_then(|()| self.transport.flush());
        self.output.clear();
        sent.context("cannot send to the broker")
    }

    pub fn unread(&self) -> &[u8] {
        &self.input[self.unread.clone()]
    }

    pub fn take(&mut self, count: usize) -> &[u8] {
        self.unread.start += count;
        &self.input[self.unread.start - count..self.unread.start]
    }

    /// Sends what is pending, and waits for more from the broker.
    pub fn receive(&mut self) -> Result<()> {
        self.flush()?;
        let (kept, was_filled) = (self.unread.len(), self.unread.end == self.input.len());
        ensure!(kept < LARGEST_FRAME, "the broker sent a frame of more than {kept} bytes");
        if self.unread.start > 0 {
            self.input.copy_within(self.unread.clone(), 0);
        }
        if was_filled && self.input.len() < kept + READ_BYTES {
            self.input.resize(self.input.len() * 2, 0);
        }
        let end = self.input.len().min(kept + READ_BYTES);
        let received =
            self.transport.read(&mut self.input[kept..end]).context("nothing came from the broker")?;
        ensure!(received > 0, "the broker closed the connection");
        self.unread = 0..kept + received;
        Ok(())
    }
}

fn tcp(address: &str) -> Result<TcpStream> {
    let stream = TcpStream::connect(address).with_context(|| format!("cannot connect to {address}"))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream)
}

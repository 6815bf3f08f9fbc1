//! Plain and TLS connections from clients. rustls's blocking stream works on a task as it is.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use greenlane::net::TcpStream;
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

type TlsStream = StreamOwned<ServerConnection, TcpStream>;

pub(crate) trait Transport: Read + Write {
    const SCHEME: &str;

    fn socket(&self) -> &TcpStream;

    /// Tells the client that nothing was cut off.
    fn finish(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Transport for TcpStream {
    const SCHEME: &str = "http";

    fn socket(&self) -> &TcpStream {
        self
    }
}

impl Transport for TlsStream {
    const SCHEME: &str = "https";

    fn socket(&self) -> &TcpStream {
        &self.sock
    }

    fn finish(&mut self) -> io::Result<()> {
        self.conn.send_close_notify();
        self.flush()
    }
}

/// Wraps `stream`. The handshake is part of the first read.
pub(crate) fn secure(stream: TcpStream, config: Arc<ServerConfig>) -> io::Result<TlsStream> {
    Ok(StreamOwned::new(ServerConnection::new(config).map_err(io::Error::other)?, stream))
}

pub(crate) fn load_identity(certificate: &Path, key: &Path) -> Result<Arc<ServerConfig>> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain.context(format!("cannot read certificates from {certificate:?}"))?;
    let secret =
        PrivateKeyDer::from_pem_file(key).context(format!("cannot read a key from {key:?}"))?;
    // ring builds quickly but has no post-quantum key exchange. In production, use `aws_lc_rs`.
    #[allow(deprecated, reason = "rustls deprecates ring for that lack")]
    let provider = ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, secret);
    let mut config = config.context(format!("cannot use {certificate:?} with {key:?}"))?;
    config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    Ok(Arc::new(config))
}

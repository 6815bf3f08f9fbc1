//! The gateway's settings.

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustls::ServerConfig;

use crate::common::options::Arguments;
use crate::transport;

pub(crate) const USAGE: &str = "\
usage: GATEWAY_TOKEN=TOKEN gateway --backend IP:PORT [OPTION VALUE]...

Clients send `Authorization: Bearer TOKEN`. The gateway answers /metrics itself.

  --backend IP:PORT     where requests go
  --listen IP:PORT      where to serve HTTP (127.0.0.1:8080)
  --tls-listen IP:PORT  where to serve HTTPS, with the next two
  --certificate FILE    the certificate chain, in PEM
  --key FILE            its private key, in PEM
  --pool COUNT          the most backend connections; further requests wait (256)
  --max-requests COUNT  the most requests in progress; further ones get 503 (1024)
  --max-body BYTES      the largest request body (1048576)
  --deadline-ms TIME    the limit on a request, from its first byte to the response's last (30000)";

pub(crate) struct Options {
    pub(crate) listen: SocketAddr,
    pub(crate) tls: Option<(SocketAddr, Arc<ServerConfig>)>,
    pub(crate) policy: Policy,
}

/// Which requests are passed on, and where.
pub(crate) struct Policy {
    pub(crate) backend: SocketAddr,
    pub(crate) token: String,
    pub(crate) pool: usize,
    pub(crate) max_requests: usize,
    pub(crate) max_body: usize,
    pub(crate) deadline: Duration,
}

impl Options {
    pub(crate) fn parse(arguments: &mut Arguments) -> Result<Self> {
        // In an argument, every user of the machine could read it.
        let token = env::var("GATEWAY_TOKEN").context("GATEWAY_TOKEN")?;
        let is_word = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(is_word, "GATEWAY_TOKEN must be one word of printable ASCII");

        let deadline = arguments.take("--deadline-ms")?.map_or(30_000, NonZeroU64::get);
        let policy = Policy {
            backend: arguments.take("--backend")?.context("--backend is required")?,
            token,
            pool: arguments.take("--pool")?.map_or(256, NonZeroUsize::get),
            max_requests: arguments.take("--max-requests")?.map_or(1024, NonZeroUsize::get),
            max_body: arguments.take("--max-body")?.unwrap_or(1 << 20),
            deadline: Duration::from_millis(deadline),
        };
        let certificate: Option<PathBuf> = arguments.take("--certificate")?;
        let key: Option<PathBuf> = arguments.take("--key")?;
        let tls = match (arguments.take("--tls-listen")?, certificate, key) {
            (Some(address), Some(certificate), Some(key)) => {
                Some((address, transport::load_identity(&certificate, &key)?))
            }
            (None, None, None) => None,
            _ => bail!("--tls-listen, --certificate and --key go together"),
        };
        let listen = arguments.take("--listen")?.unwrap_or((Ipv4Addr::LOCALHOST, 8080).into());
        Ok(Self { listen, tls, policy })
    }
}

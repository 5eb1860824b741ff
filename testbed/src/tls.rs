//! TLS, with the certificate that `TLS_CERT` and `TLS_KEY` name.

use std::sync::Arc;

use lameduck::Result;
use lameduck::http::{Http, Session};
use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

pub(crate) fn secure(http: Http) -> Result<Http> {
    let chain = read("TLS_CERT", |it| {
        CertificateDer::pem_file_iter(it)?.collect()
    })?;
    let key = read("TLS_KEY", |it| PrivateKeyDer::from_pem_file(it))?;
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds quickly"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];

    let acceptor = TlsAcceptor::from(Arc::new(config));
    Ok(http.handshake(async move |socket| Ok(Session::new(acceptor.accept(socket).await?))))
}

fn read<T>(variable: &str, parse: impl FnOnce(&str) -> Result<T, pem::Error>) -> Result<T> {
    let path = crate::variable(variable).ok_or(format!("TLS_LISTEN needs {variable}"))?;
    Ok(parse(&path).map_err(|error| format!("{variable}={path:?}: {error}"))?)
}

//! Certificates that last for one run, so that the example needs no set-up.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// A private folder with `ca.pem`, and a `.pem` and `.key` for each of `server` and `client`.
pub(crate) fn certificates() -> lameduck::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let folder = builder.prefix("certificates-").tempdir()?;
    let write = |name: &str, pem: String| fs::write(folder.path().join(name), pem);

    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    write("ca.pem", authority.pem())?;

    for (role, names) in [
        ("server", vec!["localhost".into(), "127.0.0.1".into()]),
        ("client", vec!["client.example".into()]),
    ] {
        let (mut params, key) = (CertificateParams::new(names)?, KeyPair::generate()?);
        params.distinguished_name.push(DnType::CommonName, role);
        let certificate = params.signed_by(&key, &authority)?;
        write(&format!("{role}.pem"), certificate.pem())?;
        write(&format!("{role}.key"), key.serialize_pem())?;
    }
    Ok(folder)
}

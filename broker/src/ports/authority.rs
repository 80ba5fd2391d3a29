//! The certificate of a broker that was given none.
//!
//! The broker keeps an authority of its own in the data directory, which clients are told to trust
//! once. At each start that signs a certificate for the names that the broker has then.

use std::io::{self, Write};
use std::net::IpAddr;
use std::path::Path;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tempfile::NamedTempFile;

use crate::Settings;

pub const DIR: &str = "tls";
const CERTIFICATE_FILE: &str = "ca.pem";
const KEY_FILE: &str = "ca-key.pem";

type Result<T> = std::result::Result<T, halfmoon_client::BoxError>;

/// A certificate for this broker, and its key.
pub fn issue(settings: &Settings) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>)> {
    let issuer = open(&settings.data_dir.join(DIR))?;
    let mut params = CertificateParams::new(names(settings)?)?;
    params.distinguished_name.push(DnType::CommonName, "Halfmoon");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    Ok((params.signed_by(&key, &issuer)?.into(), key.into()))
}

fn open(dir: &Path) -> Result<Issuer<'static, KeyPair>> {
    let (key_path, certificate_path) = (dir.join(KEY_FILE), dir.join(CERTIFICATE_FILE));
    let is_new = !key_path.try_exists()?;
    let key = match is_new {
        true => KeyPair::generate()?,
        false => KeyPair::from_pem(&std::fs::read_to_string(&key_path)?)?,
    };
    // Clients that trust several brokers find each one's authority by its name.
    let name = format!("Halfmoon CA {:08x}", crc32fast::hash(key.der_bytes()));
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    if is_new || !certificate_path.try_exists()? {
        std::fs::create_dir_all(dir)?;
        // The key comes last, so that an interrupted start begins again.
        write_privately(dir, &certificate_path, &params.self_signed(&key)?.pem())?;
        let readable = std::os::unix::fs::PermissionsExt::from_mode(0o644);
        std::fs::set_permissions(&certificate_path, readable)?;
        write_privately(dir, &key_path, &key.serialize_pem())?;
    }
    Ok(Issuer::new(params, key))
}

fn write_privately(dir: &Path, path: &Path, text: &str) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(dir)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    std::fs::File::open(dir)?.sync_all()
}

/// Every name and address by which a client can reach the broker, as far as it knows.
fn names(settings: &Settings) -> io::Result<Vec<String>> {
    let addresses: Vec<IpAddr> = match settings.listen {
        any if any.is_unspecified() => if_addrs::get_if_addrs()?.iter().map(|it| it.ip()).collect(),
        one => vec![one.to_canonical()],
    };
    let hosts = settings.advertised_host.iter().cloned().chain(["localhost".into()]);
    Ok(hosts.chain(addresses.iter().map(IpAddr::to_string)).collect())
}

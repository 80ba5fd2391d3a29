//! The file that holds a cluster's secret. Every copy must give the same, however it was saved.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::ClusterError;

const FEWEST_CHARACTERS: usize = 32;
const MOST_BYTES: u64 = 64 << 10;

/// The file's text without its white space.
pub(super) fn read(path: &Path) -> Result<String, ClusterError> {
    let unusable = |cause| ClusterError::SecretFile { path: path.into(), cause };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes))
        .map_err(unusable)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || bytes.len() as u64 > MOST_BYTES {
        let cause = "it is not a short text, like the output of `openssl rand -hex 32`";
        return Err(unusable(io::Error::other(cause)));
    }
    let secret: String = text.split_whitespace().collect();
    match secret.chars().count() < FEWEST_CHARACTERS {
        true => Err(ClusterError::ShortSecret(path.into())),
        false => Ok(secret),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "0123456789abcdef0123456789ABCDEF";

    fn saved_as(bytes: impl AsRef<[u8]>) -> Result<String, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read(file.path()).map_err(|error| error.to_string())
    }

    #[test]
    fn every_way_of_saving_gives_the_same_secret() {
        let (first, second) = SECRET.split_at(16);
        let wrapped = format!("\u{feff}{first}\r\n{second} \r\n\r\n");
        let from_powershell: Vec<_> = wrapped.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [SECRET.as_bytes(), wrapped.as_bytes(), &from_powershell] {
            assert_eq!(saved_as(bytes).as_deref(), Ok(SECRET));
        }
    }

    #[test]
    fn what_is_no_secret_is_refused() {
        assert!(saved_as(format!("a{:40}b", "")).unwrap_err().contains("short enough to guess"));
        assert!(saved_as([0x80; 64]).unwrap_err().contains("not a short text"));
        assert!(saved_as(SECRET.repeat(3000)).unwrap_err().contains("not a short text"));
    }
}

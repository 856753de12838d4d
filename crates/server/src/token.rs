use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use outboard::{Error, ErrorCode, Outboard, input};
use subtle::ConstantTimeEq;

/// The bearer token that a server demands. Whoever has it may do all that the config file may.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// A token of your own, of printable ASCII. Space around it is dropped.
    pub fn new(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        if text.is_empty() || !text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            return Err(unusable("a token must be one line of printable ASCII".into()));
        }
        Ok(Self(text.to_owned()))
    }

    /// A new random token, which is stored nowhere.
    pub fn random() -> Self {
        let random = || uuid::Uuid::new_v4().simple();
        Self(format!("ob_{}{}", random(), random()))
    }

    /// The token in `folder`. The first call makes a random one, which only this user may read.
    pub fn kept_in(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let path = Self::file_in(&folder);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                create_file(folder.as_ref(), &path).and_then(|()| fs::read(&path))
            }
            read => read,
        };
        let failed = |cause: &dyn fmt::Display| {
            let advice = "delete it to get a new one, or set OUTBOARD_TOKEN";
            unusable(format!("cannot use the token in {}: {cause}; {advice}", path.display()))
        };
        let text = input::decode_text(&bytes.map_err(|cause| failed(&cause))?);
        text.and_then(|text| Self::new(&text)).map_err(|cause| failed(&cause))
    }

    /// Like [`Self::kept_in`], but all nodes of a cluster get the token of the first that asked.
    /// It is kept in their database, and the file is a copy.
    pub async fn shared_by(outboard: &Outboard, folder: impl AsRef<Path>) -> Result<Self, Error> {
        let (folder, own) = (folder.as_ref(), Self::kept_in(&folder)?);
        let Some(cluster) = outboard.cluster() else { return Ok(own) };
        let agreed = Self::new(&outboard::unstable::agree(&cluster, "token", own.expose()).await?)?;
        if agreed.0 != own.0 {
            let path = Self::file_in(folder);
            write_temporary(folder, &agreed.0)
                .and_then(|file| Ok(file.persist(&path)?))
                .map_err(|cause| unusable(format!("cannot write {}: {cause}", path.display())))?;
        }
        Ok(agreed)
    }

    /// The file that [`Self::kept_in`] uses.
    pub fn file_in(folder: impl AsRef<Path>) -> PathBuf {
        folder.as_ref().join("token")
    }

    /// The secret itself.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Whether this value of an `Authorization` header carries it.
    pub(crate) fn matches(&self, authorization: &[u8]) -> bool {
        authorization.split_at_checked(7).is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case(b"bearer ")
                && given.trim_ascii().ct_eq(self.0.as_bytes()).into()
        })
    }
}

/// The file appears whole or not at all, and of two servers that start together the first wins.
fn create_file(folder: &Path, path: &Path) -> io::Result<()> {
    let file = write_temporary(folder, Token::random().expose())?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

fn write_temporary(folder: &Path, token: &str) -> io::Result<tempfile::NamedTempFile> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{token}")?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn unusable(message: String) -> Error {
    Error::from_code(ErrorCode::Token, message)
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token([redacted])")
    }
}

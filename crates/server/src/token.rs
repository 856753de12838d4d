use std::io::{self, Write};
use std::path::Path;
use std::{fmt, fs};

use outboard::{Error, ErrorKind, input};
use subtle::ConstantTimeEq;

/// The bearer token that a server demands. Whoever has it may do all that the config file may.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// The name of the file that [`Self::kept_in`] uses.
    pub const FILE: &str = "token";

    /// A token of your own, of printable ASCII. Space around it is dropped.
    pub fn new(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        if text.is_empty() || !text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            return Err(unusable("a token must be one line of printable ASCII".into()));
        }
        Ok(Self(text.to_owned()))
    }

    /// The token in `folder`. The first call makes a random one, which only this user may read.
    pub fn kept_in(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let path = folder.as_ref().join(Self::FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                make(folder.as_ref(), &path).and_then(|()| fs::read(&path))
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

    /// The secret itself.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Whether this value of an `Authorization` header carries it.
    pub(crate) fn admits(&self, authorization: &[u8]) -> bool {
        authorization.split_at_checked(7).is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case(b"bearer ")
                && given.trim_ascii().ct_eq(self.0.as_bytes()).into()
        })
    }
}

/// The file appears whole or not at all, and of two servers that start together the first wins.
fn make(folder: &Path, path: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    let random = || uuid::Uuid::new_v4().simple();
    writeln!(file, "ob_{}{}", random(), random())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

fn unusable(message: String) -> Error {
    Error::new(ErrorKind::Invalid, "token", message)
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token([redacted])")
    }
}

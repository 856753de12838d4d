//! Writes git's configuration format.

#[derive(Default)]
pub(crate) struct ConfigFile(pub Vec<u8>);

impl ConfigFile {
    /// `key` is `section.name` or `section.subsection.name`, and only the subsection may come from outside.
    pub(crate) fn set(&mut self, key: &str, value: impl AsRef<[u8]>) {
        let (section, name) = key.rsplit_once('.').expect("every key has a section");
        self.0.push(b'[');
        match section.split_once('.') {
            Some((section, subsection)) => {
                self.0.extend([section.as_bytes(), b" "].concat());
                self.quote(subsection.as_bytes());
            }
            None => self.0.extend(section.as_bytes()),
        }
        self.0.extend(format!("]\n\t{name} = ").as_bytes());
        self.quote(value.as_ref());
        self.0.push(b'\n');
    }

    pub(super) fn include_if(&mut self, condition: &str, path: &str) {
        // A subsection cannot hold a line break, but a pattern can match one.
        self.set(&format!("includeIf.{}.path", condition.replace('\n', "?")), path);
    }

    fn quote(&mut self, text: &[u8]) {
        self.0.push(b'"');
        for &byte in text {
            match byte {
                b'"' | b'\\' => self.0.extend([b'\\', byte]),
                b'\n' => self.0.extend(b"\\n"),
                _ => self.0.push(byte),
            }
        }
        self.0.push(b'"');
    }
}

/// A pattern that matches only this path.
pub(super) fn glob_escape(path: &str) -> String {
    path.chars().flat_map(|c| "*?[\\".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

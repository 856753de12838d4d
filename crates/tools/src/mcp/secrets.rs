//! Fills in a server's credentials, and takes them out of whatever it says.

use std::cmp::Reverse;
use std::path::Path;

use serde_json::Value;

use super::Settings;

/// All that a program gets of this process's environment unasked.
const INHERITED: [&str; 8] = ["HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "TMPDIR", "TZ", "USER"];
/// A header or variable that has one of these in its name is secret even if it is written in place.
const SECRET_WORDS: [&str; 6] = ["auth", "cookie", "key", "password", "secret", "token"];
/// Hiding shorter values would garble ordinary text.
const SHORTEST: usize = 6;

#[derive(Default)]
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    /// Replaces each `${NAME}` in `settings`, or gives the first name that is not set.
    pub(super) fn fill_in(
        settings: &mut Settings,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let mut secrets = Self::default();
        let Settings { url, headers, args, env, command, .. } = settings;
        for text in url.iter_mut().chain(args).chain(headers.values_mut()).chain(env.values_mut()) {
            *text = secrets.expand(text, variable)?;
        }
        for (name, value) in headers.iter().chain(&*env) {
            if SECRET_WORDS.iter().any(|word| name.to_lowercase().contains(word)) {
                // The whole, what follows a scheme such as `Bearer`, and each cookie's value.
                let cookies = value.split(';').filter_map(|part| Some(part.split_once('=')?.1));
                let parts = value.rsplit(' ').take(1).chain(cookies).chain([value.as_str()]);
                parts.for_each(|part| secrets.add(part.trim()));
            }
        }
        for name in INHERITED.into_iter().filter(|_| command.is_some()) {
            if let Some(value) = variable(name).or_else(|| std::env::var(name).ok()) {
                env.entry(name.into()).or_insert(value);
            }
        }
        // One may be a part of another.
        secrets.0.sort_by_key(|secret| Reverse(secret.len()));
        Ok(secrets)
    }

    pub(super) fn hide(&self, mut text: String) -> String {
        for secret in &self.0 {
            if text.contains(secret) {
                text = text.replace(secret, "[redacted]");
            }
        }
        text
    }

    pub(super) fn hide_within(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.hide(std::mem::take(text)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_within(item)),
            Value::Object(fields) => fields.values_mut().for_each(|item| self.hide_within(item)),
            _ => {}
        }
    }

    fn expand(
        &mut self,
        mut rest: &str,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<String, String> {
        let mut text = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            let is_name = |name: &str| {
                !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            };
            match after.split_once('}').filter(|(name, _)| is_name(name)) {
                Some((name, after)) if !before.ends_with('$') => {
                    let value = variable(name).ok_or(name)?;
                    // The model must be able to name again a path that a result gives it.
                    let path = Path::new(value.trim());
                    if !(INHERITED.contains(&name) || path.is_absolute() && path.exists()) {
                        self.add(value.trim());
                    }
                    text.extend([before, value.trim()]);
                    rest = after;
                }
                _ => {
                    text.extend([before.strip_suffix('$').unwrap_or(before), "${"]);
                    rest = after;
                }
            }
        }
        Ok(text + rest)
    }

    fn add(&mut self, secret: &str) {
        let quoted = Value::from(secret).to_string();
        for form in [secret, &quoted[1..quoted.len() - 1]] {
            if secret.len() >= SHORTEST && !self.0.iter().any(|known| known == form) {
                self.0.push(form.to_owned());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_filled_in_and_only_credentials_are_hidden() {
        let variable = |name: &str| match name {
            "PIN" => Some("open\"sesame\n".to_owned()),
            "HOME" => Some("/home/ada".to_owned()),
            _ => None,
        };
        let mut settings = Settings::stdio("x", ["${HOME}/${PIN}", "$${PIN} ${a b} $PIN ${"])
            .env("API_KEY", "written-in-place")
            .env("MODE", "verbose");
        let secrets = Secrets::fill_in(&mut settings, &variable).unwrap();
        assert_eq!(settings.args, ["/home/ada/open\"sesame", "${PIN} ${a b} $PIN ${"]);
        assert_eq!(
            secrets.hide(r#"open"sesame "open\"sesame" written-in-place verbose /home/ada"#.into()),
            r#"[redacted] "[redacted]" [redacted] verbose /home/ada"#
        );
        let mut settings = Settings::stdio("x", ["${FOLDER}"])
            .env("PASSWORD", "correct horse b4t")
            .env("COOKIE", "session=abcdef123; theme=dark");
        let secrets = Secrets::fill_in(&mut settings, &|_| Some("/usr/bin".into())).unwrap();
        assert_eq!(
            secrets.hide("correct horse b4t, abcdef123, /usr/bin/env".into()),
            "[redacted], [redacted], /usr/bin/env"
        );
        let unset = Secrets::fill_in(&mut Settings::http("${GONE}"), &variable);
        assert_eq!(unset.err().as_deref(), Some("GONE"));
    }
}

//! Fills in a server's credentials, and tells which they are.

use std::path::Path;

pub(super) use outboard_sandbox::unstable::Secrets;

use super::Settings;

/// The variables that every program inherits from this process.
const INHERITED: [&str; 8] = ["HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "TMPDIR", "TZ", "USER"];

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Replaces each `${NAME}` in `settings`, or gives the first name that is not set.
pub(super) fn fill_in(settings: &mut Settings, variable: Lookup) -> Result<Secrets, String> {
    let mut secrets = Secrets::default();
    let Settings { url, headers, args, env, command, .. } = settings;
    for text in url.iter_mut().chain(args).chain(headers.values_mut()).chain(env.values_mut()) {
        *text = expand(text, variable, &mut secrets)?;
        secrets.add_named("", text);
    }
    headers.iter().chain(&*env).for_each(|(name, value)| secrets.add_named(name, value));
    for name in INHERITED.into_iter().filter(|_| command.is_some()) {
        if let Some(value) = variable(name).or_else(|| std::env::var(name).ok()) {
            env.entry(name.into()).or_insert(value);
        }
    }
    Ok(secrets)
}

/// `rest` with each `${NAME}` replaced, or the first name that is not set. The values join `secrets`.
pub fn expand(mut rest: &str, variable: Lookup, secrets: &mut Secrets) -> Result<String, String> {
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
                    secrets.add(value.trim());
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
        let secrets = fill_in(&mut settings, &variable).unwrap();
        assert_eq!(settings.args, ["/home/ada/open\"sesame", "${PIN} ${a b} $PIN ${"]);
        assert_eq!(
            secrets.mask(r#"open"sesame "open\"sesame" written-in-place verbose /home/ada"#),
            r#"[redacted] "[redacted]" [redacted] verbose /home/ada"#
        );
        let mut settings = Settings::stdio("x", ["${FOLDER}"])
            .env("PASSWORD", "correct horse b4t")
            .env("COOKIE", "session=abcdef123; theme=dark");
        let secrets = fill_in(&mut settings, &|_| Some("/usr/bin".into())).unwrap();
        assert_eq!(
            secrets.mask("correct horse b4t, abcdef123, /usr/bin/env"),
            "[redacted], [redacted], /usr/bin/env"
        );
        let unset = fill_in(&mut Settings::http("${GONE}"), &variable);
        assert_eq!(unset.err().as_deref(), Some("GONE"));
    }
}

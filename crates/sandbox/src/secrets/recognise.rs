//! Which values count as secrets. `docs/secrets.md` gives these rules to users.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str};

pub(super) const ESCAPED_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A name that has one of these anywhere is a secret's.
const SECRET_PARTS: [&str; 9] =
    ["auth", "cookie", "credential", "key", "passphrase", "passw", "secret", "token", "webhook"];
/// So is one that has one of these as a word.
const SECRET_WORDS: [&str; 6] = ["pass", "pat", "pw", "pwd", "salt", "sk"];
/// Words that have a secret part by chance.
const ORDINARY_WORDS: [&str; 9] = [
    "author",
    "authors",
    "authority",
    "keyboard",
    "keycloak",
    "keyword",
    "keywords",
    "tokenizer",
    "tokenizers",
];
/// A name that ends so tells about a secret, as `TOKEN_FILE` and `AUTH_PROVIDER` do.
const ORDINARY_ENDINGS: &str = "algorithm audience backend dir domain email enabled endpoint expiration expiry \
    file host in issuer length lifetime limit method mode ms name path port prefix provider region scope scopes \
    seconds sock timeout ttl type uri url user username";
/// Values that samples and local set-ups use. They protect nothing, and are common words in code.
const PLACEHOLDERS: &str = "changeit changeme default development disabled enabled example include lm-studio \
    localhost ollama optional password placeholder postgres production required secret testing unused";
/// How well-known services begin their keys, which are then secret under any name.
const KEY_PREFIXES: [&str; 11] = [
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "rk_live_",
    "sk-",
    "sk_live_",
    "sk_test_",
    "xoxb-",
    "xoxp-",
];
/// Anything this long in place of a URL's user name, or after one of those prefixes, is a token.
const TOKEN_BYTES: usize = 20;

type Found<'a> = &'a mut dyn FnMut(&str);

pub(super) fn is_placeholder(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    PLACEHOLDERS.split(' ').any(|word| word == value)
        || ["your-", "your_", "your ", "${", "$("].iter().any(|start| value.starts_with(start))
        || value.starts_with('<') && value.ends_with('>')
        || super::MASK.contains(&value)
}

/// The secrets in one variable, header or setting.
pub(super) fn in_value(name: &str, value: &str, found: Found<'_>) {
    let value = value.trim();
    let is_key = value.len() >= TOKEN_BYTES && KEY_PREFIXES.iter().any(|it| value.starts_with(it));
    if is_key || is_secret_name(name) && !is_path(value) {
        found(value);
        after_scheme(value).into_iter().for_each(&mut *found);
        if name.to_ascii_lowercase().contains("cookie") {
            pairs(value).for_each(|(_, cookie)| found(cookie));
        }
    }
    // A URL's query, a connection string, a header, or JSON.
    for (_, inner) in pairs(value).filter(|(name, value)| is_secret_name(name) && !is_path(value)) {
        found(after_scheme(inner).unwrap_or(inner));
    }
    in_urls(value, found);
    in_private_keys(value, found);
}

/// The secrets in a file of `NAME=value` lines, or one of the like: INI, TOML, flat JSON or YAML.
pub(super) fn in_file(name: &str, text: &str, found: Found<'_>) {
    let lines = || text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    in_private_keys(text, found);
    match name.rsplit('.').next().unwrap_or_default() {
        // One bare key, as Rails keeps it.
        "key" if lines().count() == 1 => found(text),
        "key" | "pem" => {}
        "pgpass" => lines().filter_map(|line| line.splitn(5, ':').nth(4)).for_each(found),
        "netrc" => {
            let words: Vec<_> = text.split_whitespace().collect();
            words.windows(2).filter(|pair| pair[0] == "password").for_each(|pair| found(pair[1]));
        }
        // Comments too: that is where the other environment's key is kept.
        _ => lines().for_each(|line| in_line(line, found)),
    }
}

fn in_line(line: &str, found: Found<'_>) {
    let line = line.trim_start_matches(['#', ';', ' ']).trim_start_matches("export ");
    // In `//host/:_authToken=…` the colon is part of the name.
    let split =
        if line.starts_with("//") { line.split_once('=') } else { line.split_once(['=', ':']) };
    let (name, value) = split.unwrap_or_default();
    let name = name.trim().trim_matches('"').rsplit(':').next().unwrap_or_default();
    if !name.contains(' ') {
        let value = unquoted(value);
        in_value(name, value, found);
        // As a program that loads the file has it.
        if value.contains("\\n") {
            in_value(name, &value.replace("\\n", "\n"), found);
        }
    }
    in_urls(line, found);
}

/// A value without its quotes, or without the comment that follows it.
fn unquoted(value: &str) -> &str {
    let value = value.trim();
    let Some(quote) = value.chars().next().filter(|first| "\"'`".contains(*first)) else {
        return value.split(" #").next().unwrap_or(value).trim_end_matches([' ', ',']);
    };
    let inside = &value[1..];
    let end = inside.match_indices(quote).find(|(at, _)| !inside[..*at].ends_with('\\'));
    end.map_or(inside, |(at, _)| &inside[..at])
}

fn pairs(value: &str) -> impl Iterator<Item = (&str, &str)> {
    value.split([';', '&', '?', ',', '{', '}', '\n']).filter_map(|part| {
        let (name, value) = part.split_once(['=', ':'])?;
        let name = name.trim().trim_matches('"');
        let is_name = name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
        (is_name && !value.starts_with("//")).then(|| (name, unquoted(value)))
    })
}

/// What follows `Bearer` or the like.
fn after_scheme(value: &str) -> Option<&str> {
    value.split_once(' ').map(|(_, rest)| rest).filter(|rest| !rest.contains(' '))
}

fn in_urls(text: &str, found: Found<'_>) {
    for rest in text.split("://").skip(1) {
        let authority = rest.split(['/', ' ', '\n', '"']).next().unwrap_or_default();
        let Some((user_info, _)) = authority.rsplit_once('@') else { continue };
        let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
        let is_token = user.len() >= TOKEN_BYTES && ["", "x-oauth-basic"].contains(&password);
        let secret = if is_token { user } else { password };
        found(secret);
        found(&percent_decode_str(secret).decode_utf8_lossy());
    }
}

fn in_private_keys(text: &str, found: Found<'_>) {
    for block in text.split("-----BEGIN ").skip(1) {
        if let Some((label, rest)) = block.split_once("-----")
            && label.contains("PRIVATE KEY")
        {
            found(rest.split("-----").next().unwrap_or_default());
        }
    }
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words = name.split(|it: char| !it.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let words: Vec<_> = words.filter(|word| !ORDINARY_WORDS.contains(word)).collect();
    match words[..] {
        [] | ["max" | "min", ..] | ["pwd"] => false,
        [.., "secret" | "webhook", "url"] => true,
        [.., last] if ORDINARY_ENDINGS.split(' ').any(|ending| ending == last) => false,
        _ => words.iter().any(|word| {
            SECRET_WORDS.contains(word) || SECRET_PARTS.iter().any(|part| word.contains(part))
        }),
    }
}

/// Base64 may begin with a slash too, but has no full stop.
fn is_path(value: &str) -> bool {
    ["./", "../", "~/"].iter().any(|start| value.starts_with(start))
        || value.starts_with('/') && value.contains('.')
}

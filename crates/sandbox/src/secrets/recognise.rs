//! Finding the secrets within values and files.

use std::collections::HashSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str};

use super::rules::{TOKEN_BYTES, is_identity, is_plain, is_secret};

pub(super) const ESCAPED_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

type Found<'a> = &'a mut dyn FnMut(&str);

/// The secrets in one variable, header or setting.
pub(super) fn in_value(name: &str, value: &str, found: Found<'_>) {
    let value = value.trim();
    let default = value.strip_prefix("${").and_then(|it| it.strip_suffix('}')?.split_once(":-"));
    let value = default.map_or(value, |(_, default)| default);
    if is_secret(name, value) {
        found(value);
        after_scheme(value).into_iter().for_each(&mut *found);
        if name.to_ascii_lowercase().contains("cookie") {
            pairs(value).for_each(|(_, cookie)| found(cookie));
        }
    }
    // A URL's query, a connection string, a header, or JSON.
    for (_, inner) in pairs(value).filter(|(name, value)| is_secret(name, value)) {
        found(after_scheme(inner).unwrap_or(inner));
    }
    in_urls(value, found);
    in_private_keys(value, found);
}

/// The secrets in a file of `NAME=value` lines, or one of the like: INI, TOML, flat JSON or YAML.
pub(super) fn in_file(name: &str, text: &str, found: Found<'_>) {
    let lines = || text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    in_private_keys(text, found);
    match name.rsplit(['.', '_']).next().unwrap_or_default() {
        // One bare key, as Rails keeps it.
        "key" if lines().count() == 1 => found(text),
        "key" | "pem" => {}
        "pgpass" => lines().filter_map(|line| line.splitn(5, ':').nth(4)).for_each(found),
        "netrc" => {
            let words: Vec<_> = text.split_whitespace().collect();
            words.windows(2).filter(|pair| pair[0] == "password").for_each(|pair| found(pair[1]));
        }
        _ => {
            // Local set-ups use the project's name as user, database and password, and it is in every path.
            let identities = lines().filter_map(setting).filter(|(name, _)| is_identity(name));
            let names: HashSet<_> = identities.map(|it| it.1).filter(|it| is_plain(it)).collect();
            let mut unless_a_name = |secret: &str| {
                if !names.contains(secret) {
                    found(secret);
                }
            };
            lines().for_each(|line| in_line(line, &mut unless_a_name));
        }
    }
}

fn in_line(line: &str, found: Found<'_>) {
    if let Some((name, value)) = setting(line) {
        in_value(name, value, found);
        // As a program that loads the file has it.
        if value.contains("\\n") {
            in_value(name, &value.replace("\\n", "\n"), found);
        }
    }
    in_urls(line, found);
}

/// A line's name and value. Comments count too: that is where the other environment's key is kept.
fn setting(whole: &str) -> Option<(&str, &str)> {
    let line = whole.trim_start_matches(['#', ';', ' ']).trim_start_matches("export ");
    // In `//host/:_authToken=…` the colon is part of the name.
    let split =
        if line.starts_with("//") { line.split_once('=') } else { line.split_once(['=', ':']) };
    let (name, value) = split?;
    let name = name.trim().trim_matches('"').rsplit(':').next()?;
    let is_heading = whole.starts_with('#') && !line.contains('=') && is_plain(value);
    (!name.contains(' ') && !is_heading).then(|| (name, unquoted(value)))
}

/// A value without its quotes, or without the comment that follows it.
fn unquoted(value: &str) -> &str {
    let value = value.trim();
    let Some(quote) = value.chars().next().filter(|first| "\"'`".contains(*first)) else {
        let comment = value.find(" #").or_else(|| value.find("\t#"));
        return value[..comment.unwrap_or(value.len())].trim_end_matches([' ', '\t', ',']);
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
    let (scheme, rest) = value.split_once(' ')?;
    let is_known = ["basic", "bearer", "token"].iter().any(|it| it.eq_ignore_ascii_case(scheme));
    (!rest.contains(' ') && (is_known || !is_plain(rest))).then_some(rest)
}

fn in_urls(text: &str, found: Found<'_>) {
    for rest in text.split("://").skip(1) {
        let authority = rest.split(['/', ' ', '\n', '"']).next().unwrap_or_default();
        let Some((user_info, _)) = authority.rsplit_once('@') else { continue };
        let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
        if password == user && is_plain(user) {
            continue;
        }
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

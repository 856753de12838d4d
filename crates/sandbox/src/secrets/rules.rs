//! Which values count as secrets. `docs/secrets.md` gives these rules to users.
//!
//! A secret is masked wherever it appears, so taking a common word for one makes code and paths unreadable.

/// A name that has one of these anywhere has to do with secrets.
const SECRET_PARTS: &str =
    "auth cookie credential key mnemonic passphrase passw secret token webhook";
/// So has one with one of these as a word.
const SECRET_WORDS: &str = "pat pw pwd salt sk";
/// Words that have a secret part by chance.
const ORDINARY_WORDS: &str = "author authors authority bypass compass hotkey keyboard keycloak keyword keywords \
    monkey tokenizer tokenizers valkey";
/// A name that ends so tells about a secret, as `TOKEN_FILE` and `AUTH_PROVIDER` do.
const ORDINARY_ENDINGS: &str = "algorithm alias audience backend dir domain driver email enabled endpoint \
    expiration expiry file hasher host in issuer length lifetime limit method mode ms name path port prefix \
    provider region scheme scope scopes seconds sock timeout ttl type uri url user username version";
/// After these, `key` usually means the name of a column or an entry.
const KINDS_OF_KEY: &str =
    "cache foreign hash object partition primary project range routing sort storage tag";
/// A name that ends so gives what a user, a database or a project is called.
const IDENTITY_ENDINGS: &str = "database db host name project user username";
/// Values that samples and local set-ups use. They protect nothing, and are common words in code.
const PLACEHOLDERS: &str = "changeit changeme changethis default development disabled enabled example include \
    lm-studio localhost ollama optional password placeholder postgres production required secret testing \
    undefined unused";
/// How samples, and references to a value that is kept elsewhere, begin.
const PLACEHOLDER_STARTS: [&str; 7] = ["your-", "your_", "your ", "${", "$(", "{{", "<%"];
const FILE_EXTENSIONS: &str = "crt jks json key p12 p8 pem pfx pub txt yaml yml";
/// How well-known services begin their keys, which are then secret under any name.
const KEY_PREFIXES: &str =
    "ghp_ gho_ ghs_ github_pat_ glpat- rk_live_ sk- sk_live_ sk_test_ xoxb- xoxp-";
/// Anything this long in place of a URL's user name, or after one of those prefixes, is a token.
pub(super) const TOKEN_BYTES: usize = 20;

/// Whether the whole value of a variable, a header or a setting is secret.
pub(super) fn is_secret(name: &str, value: &str) -> bool {
    if value.len() >= TOKEN_BYTES && KEY_PREFIXES.split(' ').any(|it| value.starts_with(it)) {
        return true;
    }
    let all_words = words_of(name);
    // As in `CASSANDRA_PASSWORD=cassandra`.
    if is_path(value) || all_words.iter().any(|word| word == value) {
        return false;
    }
    let words = all_words.iter().map(String::as_str).filter(|word| !has(ORDINARY_WORDS, word));
    let words: Vec<_> = words.collect();
    let url_path = ["http://", "https://"].iter().find_map(|scheme| value.strip_prefix(scheme));
    let url_path = url_path.map(|rest| rest.split_once('/').unwrap_or_default().1);
    match words[..] {
        [] | ["max" | "min", ..] | ["pwd"] => false,
        _ if url_path == Some("") => false,
        [.., "secret" | "webhook", "url"] => true,
        [.., last] if has(ORDINARY_ENDINGS, last) => false,
        _ if names_a_secret(&words) => true,
        // `AUTH_STRATEGY=session` and `TOKEN_BUDGET=100000` are settings, while `AUTH_CODE=x7Kq2m` is not.
        _ if is_plain(value) => false,
        _ if url_path.is_some() => words.contains(&"webhook"),
        _ => words.iter().any(|word| is_about_secrets(word)),
    }
}

/// Whether the name leaves no doubt, whatever the value looks like.
fn names_a_secret(words: &[&str]) -> bool {
    words.iter().enumerate().any(|(at, &word)| {
        let is_last = at + 1 == words.len();
        match word {
            "key" if at == 0 || has(KINDS_OF_KEY, words[at - 1]) => false,
            "tokens" => false,
            _ if ["key", "pass", "token"].iter().any(|end| word.ends_with(end)) => {
                at > 0 || is_last
            }
            _ if word.contains("passw") || word.contains("secret") => true,
            _ => is_last && is_about_secrets(word),
        }
    })
}

fn is_about_secrets(word: &str) -> bool {
    has(SECRET_WORDS, word)
        || word.ends_with("pass")
        || SECRET_PARTS.split(' ').any(|part| word.contains(part))
}

/// Whether a setting gives the name of something, such as `DB_USER` does.
pub(super) fn is_identity(name: &str) -> bool {
    words_of(name).last().is_some_and(|last| has(IDENTITY_ENDINGS, last))
}

pub(super) fn is_placeholder(value: &str) -> bool {
    let is_variable = |name: &str| name.chars().all(|it| it.is_ascii_uppercase() || it == '_');
    let lower = value.to_ascii_lowercase();
    has(PLACEHOLDERS, &lower)
        || PLACEHOLDER_STARTS.iter().any(|start| lower.starts_with(start))
        || value.strip_prefix('$').is_some_and(is_variable)
        || value.starts_with('<') && value.ends_with('>')
        || super::MASK.contains(&lower)
}

/// Whether a value is made of words and small numbers, as one that was generated is not.
pub(super) fn is_plain(value: &str) -> bool {
    value.split(['-', '_', '.', ' ', '/', ':', ';', ',']).all(|part| {
        let digits = part.bytes().rev().take_while(u8::is_ascii_digit).count();
        let letters = &part[..part.len() - digits];
        let is_word = letters.len() < 16
            && letters.bytes().all(|it| it.is_ascii_alphabetic())
            && words_of(letters).len() == 1;
        if letters.is_empty() { digits < 8 } else { is_word && digits < 2 }
    })
}

/// Base64 may begin with a slash too, but has capitals and no full stop.
fn is_path(value: &str) -> bool {
    ["./", "../", "~/"].iter().any(|start| value.starts_with(start))
        || value.starts_with('/') && (value.contains('.') || is_plain(value))
        || value.rsplit_once('.').is_some_and(|(_, extension)| has(FILE_EXTENSIONS, extension))
}

/// Those of `DB_PASS` or `dbPass`, in lower case.
fn words_of(name: &str) -> Vec<String> {
    let parts = name.as_bytes().split(|it| !it.is_ascii_alphanumeric());
    parts
        .flat_map(|part| part.chunk_by(|a, b| !(a.is_ascii_lowercase() && b.is_ascii_uppercase())))
        .map(|word| String::from_utf8_lossy(word).to_ascii_lowercase())
        .collect()
}

fn has(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it == word)
}

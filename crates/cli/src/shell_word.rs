/// `text`, quoted if need be so that a shell reads it as one word and reads nothing into it.
pub(crate) fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/.:,@+_-".contains(c));
    if is_plain && !text.is_empty() {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

use outboard_sandbox::Error;
use serde::Serialize;

/// The most text that a result holds.
pub const MAX_OUTPUT_BYTES: usize = 32 * 1024;

/// How much of that is for content. The rest is for the notes that explain it.
pub(crate) const CONTENT_BYTES: usize = MAX_OUTPUT_BYTES - 2 * 1024;

/// What a call gives the model. As JSON it is `{"output", "is_error"}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ToolOutput {
    /// Never blank, and at most [`MAX_OUTPUT_BYTES`].
    #[serde(rename = "output")]
    pub text: String,
    /// Whether the call failed. A command fails when its exit code is not 0.
    pub is_error: bool,
    /// PNG, JPEG, GIF or WebP files, as the sandbox holds them: unchecked, and perhaps too large for a provider.
    #[serde(skip)]
    pub images: Vec<Vec<u8>>,
    /// The sandbox's error, if that is what `text` describes.
    #[serde(skip)]
    pub cause: Option<Error>,
}

impl ToolOutput {
    /// A success. The text is [`clip`]ped.
    pub fn new(text: impl AsRef<str>) -> Self {
        let text =
            Some(text.as_ref()).filter(|text| !text.trim().is_empty()).unwrap_or("[No output]");
        Self { text: clip(text), is_error: false, images: Vec::new(), cause: None }
    }

    /// A failure. The text is [`clip`]ped.
    pub fn error(text: impl AsRef<str>) -> Self {
        Self { is_error: true, ..Self::new(text) }
    }

    /// Adds an image file.
    #[must_use]
    pub fn with_image(mut self, image: Vec<u8>) -> Self {
        self.images.push(image);
        self
    }
}

impl From<Error> for ToolOutput {
    /// Tells a model what the error means for its work, and what to do next.
    fn from(error: Error) -> Self {
        let text = match &error {
            Error::Lost => "The sandbox was removed from outside, and its files and processes are lost. The next call \
                            starts a fresh one: redo there any earlier work that you need."
                .to_owned(),
            Error::OutcomeUnknown => "The sandbox stopped during this call, so its outcome is unknown: it may have run \
                                      fully, partly or not at all. Files are kept and processes have ended. Check what \
                                      was done before you repeat it."
                .to_owned(),
            Error::Disconnected(_) => {
                format!("Error: {error}. The outcome is unknown, so check what was done before you repeat this call.")
            }
            Error::ProcessNotFound(_) => format!("Error: {error}. process_list shows the ones there are."),
            _ => format!("Error: {error}"),
        };
        Self { cause: Some(error), ..Self::error(text) }
    }
}

/// Fits text in [`MAX_OUTPUT_BYTES`] by cutting out its middle, between characters, and saying so there.
pub fn clip(text: impl AsRef<str>) -> String {
    let text = text.as_ref();
    if text.len() <= MAX_OUTPUT_BYTES {
        return text.to_owned();
    }
    let (head, tail) = ends(text, text, MAX_OUTPUT_BYTES - 200);
    let left_out = text.len() - head.len() - tail.len();
    format!(
        "{head}\n[{left_out} bytes left out here. To see them, ask for less at a time.]\n{tail}"
    )
}

/// The start of `head` and the end of `tail`, each within half of `bytes`.
pub(crate) fn ends<'a>(head: &'a str, tail: &'a str, bytes: usize) -> (&'a str, &'a str) {
    let tail_start = tail.ceil_char_boundary(tail.len().saturating_sub(bytes / 2));
    (&head[..head.floor_char_boundary(bytes / 2)], &tail[tail_start..])
}

/// Gathers whole lines for as long as they fit in [`CONTENT_BYTES`].
#[derive(Default)]
pub(crate) struct Page {
    text: String,
    pub(crate) lines: usize,
}

impl Page {
    pub(crate) fn of(lines: impl IntoIterator<Item = String>) -> Self {
        let mut page = Self::default();
        for line in lines {
            if page.lines > 0 && page.text.len() + line.len() >= CONTENT_BYTES {
                break;
            }
            page.text.push_str(&line);
            page.text.push('\n');
            page.lines += 1;
        }
        page
    }

    pub(crate) fn with_notes(self, notes: impl IntoIterator<Item = String>) -> ToolOutput {
        ToolOutput::new(annotate(self.text, notes))
    }
}

/// Puts each note after the content, in brackets on a line of its own.
pub(crate) fn annotate(mut content: String, notes: impl IntoIterator<Item = String>) -> String {
    for note in notes {
        if !content.is_empty() && !content.ends_with('\n') {
            content.push('\n');
        }
        content.extend(["[", &note, "]"]);
    }
    content
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipping_keeps_both_ends_and_counts_the_rest_wherever_characters_fall() {
        let mut random = fastrand::Rng::with_seed(20);
        for _ in 0..50 {
            let length = random.usize(12_000..16_000);
            let text: String =
                (0..length).map(|_| ['a', 'é', '界', '🦀'][random.usize(..4)]).collect();
            let clipped = clip(&text);
            assert!(clipped.len() <= MAX_OUTPUT_BYTES);
            if text.len() <= MAX_OUTPUT_BYTES {
                assert_eq!(clipped, text);
                continue;
            }
            let [head, note, tail] = clipped.split('\n').collect::<Vec<_>>()[..] else {
                panic!("{clipped}")
            };
            assert!(text.starts_with(head) && text.ends_with(tail));
            assert!(
                note.starts_with(&format!(
                    "[{} bytes left out",
                    text.len() - head.len() - tail.len()
                ))
            );
        }
    }

    #[test]
    fn a_blank_result_says_so() {
        assert_eq!(ToolOutput::new(" \n").text, "[No output]");
    }
}

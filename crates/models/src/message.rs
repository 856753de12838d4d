use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

/// What a tool call returned.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolResult {
    /// The text that the model sees. It may be blank.
    pub output: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
    /// Shown after the text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// Images for people to look at, which no model is sent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Image>,
}

impl ToolResult {
    pub fn text(output: impl Into<String>) -> Self {
        Self { output: output.into(), ..Self::default() }
    }

    pub fn error(output: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(output) }
    }
}

/// An image that every provider accepts. `Image::fit` (feature `images`) makes one.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// Such as `image/png`.
    pub media_type: String,
    /// The file's bytes in standard base64.
    pub data: Arc<str>,
    pub width: u32,
    pub height: u32,
    /// How it differs from the file that it was made from, in whole sentences.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Image {
    /// The notice that is sent with a user's images, if any of them was changed.
    pub fn notes<'a>(images: impl IntoIterator<Item = &'a Self>) -> Option<String> {
        let note = |(number, image): (usize, &Self)| {
            Some(format!("Image {number}: {} ", image.note.as_ref()?))
        };
        let notes: String = (1..).zip(images).filter_map(note).collect();
        let advice = "If you need more detail, ask the user for crops or single frames.";
        (!notes.is_empty()).then(|| format!("<notice>{notes}{advice}</notice>"))
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { media_type, width, height, data, .. } = self;
        write!(f, "Image({media_type}, {width}x{height}, {} bytes of base64)", data.len())
    }
}

//! Makes images fit for a provider, and tells the model what that changed.

#[cfg(feature = "images")]
mod decode;

use outboard_models::ToolResult;
use outboard_tools::{ToolOutput, clip};

#[cfg(feature = "images")]
pub(crate) use self::decode::fit_image;

/// No image is sent to a provider unchecked, since one that it refuses would stay in the conversation.
#[cfg(not(feature = "images"))]
pub(crate) async fn fit_image(
    _: Vec<u8>,
    _: Option<std::time::Duration>,
) -> Result<Result<outboard_models::Image, String>, crate::Error> {
    Ok(Err("this build cannot read images; turn on the cargo feature `images`".into()))
}

/// A tool's output as a model gets it. `advice` says how to see what fitting an image left out.
///
/// A bad image is named in the text and does not fail the call, which may have had an effect.
pub(crate) async fn fit_output(output: ToolOutput, advice: &str) -> ToolResult {
    let ToolOutput { mut text, is_error, images: files, .. } = output;
    let (mut images, mut is_changed, is_alone) = (Vec::new(), false, files.len() == 1);
    for (number, file) in (1..).zip(files) {
        let name = if is_alone { "The image".into() } else { format!("Image {number}") };
        match fit_image(file, None).await.unwrap_or_else(|error| Err(error.to_string())) {
            Ok(mut image) => {
                if let Some(note) = image.note.take() {
                    text += &format!("\n[{name}: {note}]");
                    is_changed = true;
                }
                images.push(image);
            }
            Err(problem) => text += &format!("\n[{name} cannot be shown: {problem}]"),
        }
    }
    if is_changed {
        text += &format!("\n[{advice}]");
    }
    ToolResult { output: clip(text), is_error, images, attachments: Vec::new() }
}

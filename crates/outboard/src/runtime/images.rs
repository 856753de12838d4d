//! Makes images fit for a provider, and tells the model what that changed.

use outboard_models::{Image, ToolResult};
use outboard_tools::{ToolOutput, clip};

/// Checks an image and shrinks it to what every provider takes, which may take a second.
pub(crate) async fn fit_image(bytes: Vec<u8>) -> Result<Image, String> {
    let fitted = tokio::task::spawn_blocking(move || {
        Image::fit(&bytes).map_err(|problem| problem.to_string())
    });
    fitted.await.unwrap_or_else(|_| Err("it could not be decoded".into()))
}

/// A tool's output as a model gets it. `advice` says how to see what fitting an image left out.
///
/// A bad image is named in the text and does not fail the call, which may have had an effect.
pub(crate) async fn fit_output(output: ToolOutput, advice: &str) -> ToolResult {
    let ToolOutput { mut text, is_error, images: files, .. } = output;
    let (mut images, mut is_changed, is_alone) = (Vec::new(), false, files.len() == 1);
    for (number, file) in (1..).zip(files) {
        let name = if is_alone { "The image".into() } else { format!("Image {number}") };
        match fit_image(file).await {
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

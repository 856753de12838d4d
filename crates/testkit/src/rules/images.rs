//! Images: each must be what it claims to be.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use imagesize::ImageType;

use super::Checked;
use super::fields::ensure;
use crate::Image;

pub(super) fn decode(media_type: &str, data: &str) -> Checked<Image> {
    let bytes = STANDARD
        .decode(data)
        .or_else(|_| URL_SAFE.decode(data))
        .map_err(|_| "invalid base64 data")?;
    let actual = match imagesize::image_type(&bytes) {
        Ok(ImageType::Png) => "image/png",
        Ok(ImageType::Jpeg) => "image/jpeg",
        Ok(ImageType::Gif) => "image/gif",
        Ok(ImageType::Webp) => "image/webp",
        _ => return Err("Could not process image".into()),
    };
    ensure!(
        actual == media_type,
        "The image was specified as {media_type}, but appears to be {actual}"
    );
    let size = imagesize::blob_size(&bytes).map_err(|_| "Could not process image")?;
    Ok(Image {
        media_type: actual.to_owned(),
        width: size.width,
        height: size.height,
        bytes: bytes.len(),
    })
}

pub(super) fn decode_url(url: &str) -> Checked<Image> {
    let parts = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
    let (media_type, data) = parts.ok_or("Invalid image URL: expected a base64 data URL")?;
    decode(media_type, data)
}

use std::io::Cursor;

use base64::{Engine, prelude::BASE64_STANDARD};
use image::codecs::{gif::GifDecoder, jpeg::JpegEncoder, png::PngDecoder, webp::WebPDecoder};
use image::{
    AnimationDecoder, DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, Limits,
    Rgb, RgbImage, metadata::Orientation,
};

use crate::Image;

const FORMATS: [ImageFormat; 4] =
    [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::Gif, ImageFormat::WebP];
/// Anthropic refuses longer sides once a request holds many images.
const MAX_SIDE: u32 = 2000;
/// Every request repeats every image, so stay far below the providers' limits for one.
const MAX_FITTED_BYTES: usize = 1 << 20;
const MAX_FILE_BYTES: usize = 32 << 20;
const MAX_PIXELS: u64 = 64_000_000;
const MAX_DECODED_BYTES: u64 = 256 << 20;

impl Image {
    /// Checks a PNG, JPEG, GIF or WebP file and makes it one that every provider takes: an upright PNG or JPEG of at most
    /// 2000 pixels a side and 1 MiB. A file that already is one keeps its bytes. Of an animation, the first frame is kept.
    /// What was changed or left out is in [`Image::note`].
    ///
    /// A large image takes a while: call this where blocking is allowed.
    pub fn fit(bytes: &[u8]) -> Result<Image, ImageError> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(ImageError::FileTooLarge { bytes: bytes.len() });
        }
        let format = image::guess_format(bytes).ok().filter(|format| FORMATS.contains(format));
        let format = format.ok_or(ImageError::UnknownFormat)?;
        let (picture, orientation) = decode(bytes, format)?;
        let stored = (picture.width(), picture.height());
        // The JPEG decoder accepts a truncated file, and a provider may not.
        let is_whole_jpeg = format == ImageFormat::Jpeg && bytes.ends_with(&[0xff, 0xd9]);
        let is_small = stored.0.max(stored.1) <= MAX_SIDE && bytes.len() <= MAX_FITTED_BYTES;
        let is_upright = orientation == Orientation::NoTransforms;
        let mut fitted = if (format == ImageFormat::Png || is_whole_jpeg) && is_small && is_upright
        {
            Self::encoded(bytes, format, &picture)
        } else {
            Self::reencoded(picture, format, orientation)?
        };
        let mut changes = fitted.changes_from(stored, format, orientation);
        if is_animated(bytes, format).unwrap_or(false) {
            changes.push("It is an animation, and only its first frame is shown.".into());
        }
        fitted.note = (!changes.is_empty()).then(|| changes.join(" "));
        Ok(fitted)
    }

    fn reencoded(
        mut picture: DynamicImage,
        format: ImageFormat,
        orientation: Orientation,
    ) -> Result<Image, ImageError> {
        if picture.width().max(picture.height()) > MAX_SIDE {
            picture = picture.thumbnail(MAX_SIDE, MAX_SIDE);
        }
        picture.apply_orientation(orientation);
        // Screenshots and diagrams keep their sharp text if they can stay lossless.
        if format != ImageFormat::Jpeg {
            let mut png = Vec::new();
            picture.write_to(Cursor::new(&mut png), ImageFormat::Png).map_err(damaged)?;
            if png.len() <= MAX_FITTED_BYTES {
                return Ok(Self::encoded(&png, ImageFormat::Png, &picture));
            }
        }
        picture = on_white(picture).into();
        loop {
            let mut jpeg = Vec::new();
            let encoder = JpegEncoder::new_with_quality(&mut jpeg, 80);
            picture.write_with_encoder(encoder).map_err(damaged)?;
            if jpeg.len() <= MAX_FITTED_BYTES {
                return Ok(Self::encoded(&jpeg, ImageFormat::Jpeg, &picture));
            }
            let side = picture.width().max(picture.height()) * 2 / 3;
            picture = picture.thumbnail(side, side);
        }
    }

    fn changes_from(
        &self,
        (width, height): (u32, u32),
        format: ImageFormat,
        orientation: Orientation,
    ) -> Vec<String> {
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        let mut changes = Vec::new();
        if orientation != Orientation::NoTransforms {
            changes.push(format!(
                "It was turned upright as its EXIF data asks; the file has it as {width}x{height}."
            ));
        }
        let (width, height) = match orientation {
            Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => (height, width),
            _ => (width, height),
        };
        if (width, height) != (self.width, self.height) {
            changes.push(format!(
                "It was shrunk from {width}x{height} to {}x{} pixels, so small text may be unreadable.",
                self.width, self.height
            ));
        }
        if format != ImageFormat::Jpeg && self.media_type == ImageFormat::Jpeg.to_mime_type() {
            changes.push("It was compressed as a JPEG, with white for any transparency.".into());
        }
        changes
    }

    /// The file's bytes; `None` if `data` is not base64.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(&*self.data).ok()
    }

    fn encoded(bytes: &[u8], format: ImageFormat, picture: &DynamicImage) -> Self {
        let data = BASE64_STANDARD.encode(bytes).into();
        let (width, height) = (picture.width(), picture.height());
        Self { media_type: format.to_mime_type().into(), data, width, height, note: None }
    }
}

/// Reads the size from the header first, since a small file can unpack to gigabytes.
fn decode(bytes: &[u8], format: ImageFormat) -> Result<(DynamicImage, Orientation), ImageError> {
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits());
    let mut decoder = reader.into_decoder().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    if width == 0 || height == 0 {
        return Err(ImageError::Damaged("it has no pixels".into()));
    }
    let pixels = u64::from(width) * u64::from(height);
    if pixels > MAX_PIXELS || decoder.total_bytes() > MAX_DECODED_BYTES {
        return Err(ImageError::TooManyPixels { width, height });
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    Ok((DynamicImage::from_decoder(decoder).map_err(damaged)?, orientation))
}

fn is_animated(bytes: &[u8], format: ImageFormat) -> ImageResult<bool> {
    let file = Cursor::new(bytes);
    Ok(match format {
        ImageFormat::Png => PngDecoder::with_limits(file, limits())?.is_apng()?,
        ImageFormat::WebP => WebPDecoder::new(file)?.has_animation(),
        ImageFormat::Gif => {
            let mut decoder = GifDecoder::new(file)?;
            decoder.set_limits(limits())?;
            decoder.into_frames().nth(1).transpose()?.is_some()
        }
        _ => false,
    })
}

fn limits() -> Limits {
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    limits
}

/// JPEG has no transparency, and what is hidden under it is usually black, like the text on top.
fn on_white(picture: DynamicImage) -> RgbImage {
    if !picture.color().has_alpha() {
        return picture.into_rgb8();
    }
    let picture = picture.into_rgba8();
    RgbImage::from_fn(picture.width(), picture.height(), |x, y| {
        let [red, green, blue, alpha] = picture.get_pixel(x, y).0.map(u32::from);
        Rgb([red, green, blue].map(|value| ((value * alpha + 255 * (255 - alpha)) / 255) as u8))
    })
}

fn damaged(error: image::ImageError) -> ImageError {
    ImageError::Damaged(error.to_string())
}

/// Why [`Image::fit`] refused a file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImageError {
    #[error("the file is not a PNG, JPEG, GIF or WebP image; convert it to one of those")]
    UnknownFormat,
    #[error("the image has {bytes} bytes and the limit is 32 MiB; scale it down")]
    FileTooLarge { bytes: usize },
    /// It would take too much memory to unpack.
    #[error(
        "the image has {width}x{height} pixels and the limit is 64 million (256 MiB unpacked); scale it down"
    )]
    TooManyPixels { width: u32, height: u32 },
    #[error("the image is damaged: {0}")]
    Damaged(String),
}

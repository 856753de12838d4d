//! Fitting images to what providers take.

use std::io::Cursor;

use image::codecs::gif::GifEncoder;
use image::{DynamicImage, Frame, ImageFormat, RgbImage, RgbaImage};
use outboard_models::{Image, ImageError};

fn file(picture: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    picture.into().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

/// Type and size, after checking that the bytes agree.
fn fitted(bytes: &[u8]) -> (String, u32, u32) {
    let fitted = Image::fit(bytes).unwrap();
    let bytes = fitted.bytes().unwrap();
    let picture = image::load_from_memory_with_format(
        &bytes,
        ImageFormat::from_mime_type(&fitted.media_type).unwrap(),
    )
    .unwrap();
    assert_eq!((picture.width(), picture.height()), (fitted.width, fitted.height));
    assert!(bytes.len() <= 1 << 20);
    (fitted.media_type, fitted.width, fitted.height)
}

#[test]
fn a_small_png_or_jpeg_keeps_its_bytes_and_other_types_become_png() {
    for format in [ImageFormat::Png, ImageFormat::Jpeg] {
        let bytes = file(RgbImage::new(30, 20), format);
        assert_eq!(Image::fit(&bytes).unwrap().bytes().unwrap(), bytes);
    }
    for format in [ImageFormat::Gif, ImageFormat::WebP] {
        assert_eq!(fitted(&file(RgbaImage::new(30, 20), format)), ("image/png".into(), 30, 20));
    }
}

#[test]
fn a_side_over_2000_pixels_is_shrunk_in_proportion() {
    assert_eq!(
        fitted(&file(RgbImage::new(2162, 322), ImageFormat::Png)),
        ("image/png".into(), 2000, 298)
    );
    assert_eq!(
        fitted(&file(RgbImage::new(1, 9000), ImageFormat::Png)),
        ("image/png".into(), 1, 2000)
    );
}

#[test]
fn a_heavy_image_becomes_a_jpeg() {
    let mut noise = RgbaImage::new(540, 540);
    fastrand::Rng::with_seed(1).fill(&mut noise);
    assert_eq!(fitted(&file(noise, ImageFormat::Png)), ("image/jpeg".into(), 540, 540));
}

/// A JPEG whose EXIF data says to turn it to the right.
fn sideways(picture: RgbImage) -> Vec<u8> {
    let mut photo = file(picture, ImageFormat::Jpeg);
    let turn_right =
        b"\xff\xe1\0\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    photo.splice(2..2, *turn_right);
    photo
}

#[test]
fn a_photo_taken_sideways_is_turned_upright() {
    assert_eq!(fitted(&sideways(RgbImage::new(30, 20))), ("image/jpeg".into(), 20, 30));
}

#[test]
fn a_tiny_file_that_claims_a_huge_canvas_is_refused_unread() {
    let mut bomb = file(RgbaImage::new(1, 1), ImageFormat::Gif);
    bomb[6..10].fill(0xff);
    assert_eq!(Image::fit(&bomb), Err(ImageError::TooManyPixels { width: 65_535, height: 65_535 }));
}

#[test]
fn other_files_and_cut_images_are_refused() {
    assert_eq!(Image::fit(b"<svg/>"), Err(ImageError::UnknownFormat));
    assert_eq!(Image::fit(b""), Err(ImageError::UnknownFormat));
    assert!(matches!(Image::fit(&vec![0; 33 << 20]), Err(ImageError::FileTooLarge { .. })));
    let png = file(RgbImage::new(300, 200), ImageFormat::Png);
    assert!(matches!(Image::fit(&png[..png.len() / 2]), Err(ImageError::Damaged(_))));
}

#[test]
fn whatever_is_changed_or_left_out_is_noted() {
    let note = |bytes: &[u8]| Image::fit(bytes).unwrap().note.unwrap_or_default();
    for format in [ImageFormat::Png, ImageFormat::Gif, ImageFormat::WebP] {
        assert_eq!(note(&file(RgbaImage::new(30, 20), format)), "");
    }
    let tall = note(&file(RgbImage::new(32, 4000), ImageFormat::Png));
    assert!(tall.contains("from 32x4000 to 16x2000"), "{tall}");

    let sideways = note(&sideways(RgbImage::new(4000, 32)));
    assert!(sideways.contains("the file has it as 4000x32"), "{sideways}");
    assert!(sideways.contains("from 32x4000 to 16x2000"), "{sideways}");

    let mut animation = Vec::new();
    let frames = [Frame::new(RgbaImage::new(3, 2)), Frame::new(RgbaImage::new(3, 2))];
    GifEncoder::new(&mut animation).encode_frames(frames).unwrap();
    assert!(note(&animation).contains("only its first frame"));
}

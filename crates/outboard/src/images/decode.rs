//! Decoding images, within a budget of memory.

use std::sync::LazyLock;
use std::time::Duration;

use outboard_models::Image;
use outboard_runtime::half_the_cores;

use crate::Error;
use crate::memory::MemoryBudget;

/// The memory in which images of up to a quarter of it are decoded, and that for larger ones.
/// They are apart so that a screenshot never waits behind photographs.
const SMALL_BYTES: u64 = 128 << 20;
const LARGE_BYTES: u64 = 256 << 20;
static SMALL: LazyLock<MemoryBudget> = LazyLock::new(|| MemoryBudget::new("images", SMALL_BYTES));
static LARGE: LazyLock<MemoryBudget> = LazyLock::new(|| MemoryBudget::new("images", LARGE_BYTES));

/// The widest pixel, and also the usual one with the copies that are made of it.
const BYTES_PER_PIXEL: u64 = 8;

/// Checks an image and shrinks it to what every provider takes, which may take a second.
///
/// The outer error means that no memory was free within `timeout`, and the inner that the image is bad.
pub(crate) async fn fit_image(
    bytes: Vec<u8>,
    timeout: Option<Duration>,
) -> Result<Result<Image, String>, Error> {
    let (budget, share) = share_for(&bytes);
    let memory = budget.reserve(share, timeout).await?;
    let fitted = tokio::task::spawn_blocking(move || {
        // The work goes on if its caller leaves.
        let _memory = memory;
        Image::fit(&bytes).map_err(|problem| problem.to_string())
    });
    Ok(fitted.await.unwrap_or_else(|_| Err("it could not be decoded".into())))
}

/// A small file can hold a huge image, so this goes by the size in its header.
fn share_for(file: &[u8]) -> (&'static MemoryBudget, u64) {
    let pixels = imagesize::blob_size(file).map(|size| size.width.saturating_mul(size.height));
    // Each takes at least a thread's part of its budget, which bounds how many run at once.
    let threads = half_the_cores() as u64;
    match pixels.map_or(u64::MAX, |pixels| (pixels as u64).saturating_mul(BYTES_PER_PIXEL)) {
        bytes if bytes <= SMALL_BYTES / 4 => (&SMALL, bytes.max(SMALL_BYTES / threads)),
        bytes => (&LARGE, bytes.max(LARGE_BYTES / threads)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn png(width: u32, height: u32) -> Vec<u8> {
        let mut file = std::io::Cursor::new(Vec::new());
        image::GrayImage::new(width, height).write_to(&mut file, image::ImageFormat::Png).unwrap();
        file.into_inner()
    }

    #[tokio::test]
    async fn a_large_image_needs_memory_for_its_pixels_and_holds_up_no_small_one() {
        let mut large = png(1, 1);
        large[16..24].copy_from_slice(&[4000_u32, 3000].map(u32::to_be_bytes).concat());
        let _taken = LARGE.reserve(LARGE_BYTES - (90 << 20), None).await.unwrap();
        let refusal = fit_image(large, Some(Duration::ZERO)).await.unwrap_err();
        assert_eq!(refusal.code(), "overloaded");
        assert_eq!(fit_image(png(30, 20), None).await.unwrap().unwrap().width, 30);
    }
}

//! Checks and scales a PNG or JPEG that untrusted code made, within bounds on memory and time.

use std::io::Cursor;
use std::panic::UnwindSafe;

use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Rgb, RgbImage};

/// Limit: The file of a picture that is to be scaled.
pub const MAX_FILE_BYTES: u64 = 32 << 20;
/// Limit: The pixels of a picture that is to be scaled. They bound the time that it takes.
const MAX_PIXELS: u64 = 50_000_000;
/// Limit: The longer side of a picture that a model is shown, in pixels. Some hosts refuse a conversation with more.
const MAX_SIDE: u32 = 2000;
/// Below this, a picture shows nothing of use.
const MIN_SIDE: u32 = 160;
const JPEG_QUALITY: u8 = 80;
/// Each pixel of a scaled picture takes this much memory, with its copy on white and the JPEG.
const SCALED_PIXEL_BYTES: u64 = 12;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("it is not a sound PNG or JPEG")]
    Unsound,
    #[error("it is too large to scale; save it with fewer pixels")]
    TooLarge,
    #[error("there is no room left for it")]
    NoRoom,
}

#[derive(Debug)]
pub struct Picture {
    pub bytes: Vec<u8>,
    pub media_type: &'static str,
    /// A picture that is not scaled has its original bytes.
    pub is_scaled: bool,
}

/// Returns the picture in at most `room` bytes: as it is if that fits, and otherwise as a smaller JPEG. It is always
/// decoded whole, in about `memory` bytes, so nothing that only begins like a picture is passed on as one.
pub fn fit(bytes: Vec<u8>, room: usize, memory: u64) -> Result<Picture, Error> {
    let format = image::guess_format(&bytes).map_err(|_| Error::Unsound)?;
    let mut decoded = refuse_on_panic(|| decode(&bytes, format, memory))?;

    if decoded.width().max(decoded.height()) > MAX_SIDE {
        decoded = decoded.thumbnail(MAX_SIDE, MAX_SIDE);
    } else if bytes.len() <= room {
        return Ok(Picture { bytes, media_type: format.to_mime_type(), is_scaled: false });
    }

    let opaque = on_white(&decoded);
    drop(decoded);
    let bytes = encode_within(opaque, room)?;
    Ok(Picture { bytes, media_type: ImageFormat::Jpeg.to_mime_type(), is_scaled: true })
}

/// Encodes the picture as a JPEG, and scales it down until that has at most `room` bytes.
fn encode_within(mut picture: RgbImage, room: usize) -> Result<Vec<u8>, Error> {
    loop {
        let mut bytes = Vec::new();
        JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY).encode_image(&picture).map_err(|_| Error::Unsound)?;
        if bytes.len() <= room {
            return Ok(bytes);
        }

        // A JPEG's size grows with its area, so each side shrinks by the square root, and by a little more to be safe.
        let fitting_percent = (room * 10_000 / bytes.len()).isqrt();
        let percent = u32::try_from(fitting_percent).unwrap_or(100).clamp(33, 95) - 3;
        let width = (picture.width() * percent / 100).max(1);
        let height = (picture.height() * percent / 100).max(1);
        if width.max(height) < MIN_SIDE {
            return Err(Error::NoRoom);
        }
        picture = image::imageops::thumbnail(&picture, width, height);
    }
}

/// Estimates from the picture's header how much memory [`fit`] takes beside `bytes`.
pub fn memory_to_fit(bytes: &[u8]) -> Result<u64, Error> {
    let format = image::guess_format(bytes).map_err(|_| Error::Unsound)?;
    refuse_on_panic(|| {
        let decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder().map_err(explain)?;
        let (width, height) = decoder.dimensions();
        let scaled_pixels = u64::from(width.min(MAX_SIDE)) * u64::from(height.min(MAX_SIDE));

        let to_decode = decoder.total_bytes().saturating_mul(copies(format));
        Ok(to_decode.saturating_add(scaled_pixels * SCALED_PIXEL_BYTES))
    })
}

/// A decoder may panic on a damaged file, which must not end the process.
fn refuse_on_panic<T>(decode: impl FnOnce() -> Result<T, Error> + UnwindSafe) -> Result<T, Error> {
    std::panic::catch_unwind(decode).unwrap_or(Err(Error::Unsound))
}

/// A progressive JPEG takes twice its pixels' bytes again as it is decoded, and any picture a copy as it is scaled.
fn copies(format: ImageFormat) -> u64 {
    if format == ImageFormat::Jpeg { 3 } else { 2 }
}

#[expect(clippy::needless_pass_by_value, reason = "it is given to map_err")]
fn explain(error: image::ImageError) -> Error {
    if matches!(error, image::ImageError::Limits(_)) { Error::TooLarge } else { Error::Unsound }
}

fn decode(bytes: &[u8], format: ImageFormat, memory: u64) -> Result<DynamicImage, Error> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(memory / 2);
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(explain)?;

    let (width, height) = decoder.dimensions();
    let pixels = u64::from(width) * u64::from(height);
    let needed_memory = decoder.total_bytes().saturating_mul(copies(format));
    if pixels > MAX_PIXELS || needed_memory > memory {
        return Err(Error::TooLarge);
    }

    let orientation = decoder.orientation().map_err(explain)?;
    let mut decoded = DynamicImage::from_decoder(decoder).map_err(explain)?;
    decoded.apply_orientation(orientation);
    Ok(decoded)
}

/// JPEG has no transparency. The background becomes white, because a chart's text is black.
fn on_white(picture: &DynamicImage) -> RgbImage {
    let pixels = picture.to_rgba8();
    RgbImage::from_fn(pixels.width(), pixels.height(), |x, y| {
        let [red, green, blue, alpha] = pixels.get_pixel(x, y).0.map(u32::from);
        Rgb([red, green, blue].map(|part| u8::try_from(255 - (255 - part) * alpha / 255).unwrap_or(u8::MAX)))
    })
}

#[cfg(test)]
mod tests {
    use image::{GrayImage, RgbaImage};
    use proptest::prelude::*;

    use super::*;

    const MEMORY: u64 = 64 << 20;

    fn encoded(picture: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
        let mut bytes = Cursor::new(Vec::new());
        picture.into().write_to(&mut bytes, format).unwrap();
        bytes.into_inner()
    }

    fn noise(side: u32) -> RgbImage {
        let mut state = 1_u32;
        RgbImage::from_fn(side, side, |_, _| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let [red, green, blue, _] = state.to_be_bytes();
            Rgb([red, green, blue])
        })
    }

    #[test]
    fn a_picture_that_fits_keeps_its_bytes_and_another_is_scaled_to_its_room() {
        let png = encoded(noise(500), ImageFormat::Png);
        let kept = fit(png.clone(), png.len(), MEMORY).unwrap();
        assert!(kept.bytes == png && !kept.is_scaled && kept.media_type == "image/png");
        let scaled = fit(png.clone(), 50_000, MEMORY).unwrap();
        assert!((20_000..=50_000).contains(&scaled.bytes.len()) && scaled.is_scaled, "{}", scaled.bytes.len());
        assert_eq!(fit(png, 500, MEMORY).unwrap_err(), Error::NoRoom);
    }

    #[test]
    fn a_long_side_is_scaled_however_few_bytes_it_takes_and_transparency_becomes_white() {
        let scaled = fit(encoded(RgbaImage::new(9000, 9), ImageFormat::Png), 1 << 20, MEMORY).unwrap();
        let pixels = image::load_from_memory(&scaled.bytes).unwrap().into_rgb8();
        assert_eq!((pixels.dimensions(), pixels.get_pixel(0, 0).0), ((2000, 2), [255; 3]));
    }

    #[test]
    fn a_header_alone_is_no_picture_and_one_that_promises_too_much_is_not_decoded() {
        let png = encoded(noise(50), ImageFormat::Png);
        for bytes in [&png[..200], b"\xff\xd8\xff\xe0", b"GIF89a", b"<svg/>"] {
            assert_eq!(fit(bytes.to_vec(), 1 << 20, MEMORY).unwrap_err(), Error::Unsound);
        }
        assert_eq!(fit(png, 1 << 20, 10_000).unwrap_err(), Error::TooLarge);
        let mut jpeg = encoded(GrayImage::new(8, 8), ImageFormat::Jpeg);
        let frame = jpeg.windows(2).position(|marker| marker == b"\xff\xc0").unwrap();
        jpeg[frame + 5..frame + 9].fill(0x3f);
        assert_eq!(fit(jpeg, 1 << 20, u64::MAX).unwrap_err(), Error::TooLarge);
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn whatever_is_damaged_the_answer_is_a_refusal_or_fits(is_png: bool, damage: Vec<(prop::sample::Index, u8)>) {
            let mut bytes = encoded(noise(16), if is_png { ImageFormat::Png } else { ImageFormat::Jpeg });
            for (place, byte) in damage.into_iter().take(3) {
                *place.get_mut(&mut bytes) = byte;
            }
            prop_assert!(fit(bytes, 2000, 1 << 20).ok().is_none_or(|picture| picture.bytes.len() <= 2000));
        }
    }
}

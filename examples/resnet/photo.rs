//! Turns a photo into the pixels that ImageNet models expect.

use std::path::Path;

use anyhow::Result;
use cudnnxx::f16;
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};

pub const SIDE: u32 = 224;
const CROP_SHARE: f64 = 0.875;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// The centre of the photo, upright and normalised, as height x width x RGB.
pub fn load(path: &Path) -> Result<Vec<f16>> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);
    let side = (f64::from(photo.width().min(photo.height())) * CROP_SHARE).ceil() as u32;
    let centre =
        photo.crop_imm((photo.width() - side) / 2, (photo.height() - side) / 2, side, side);
    let pixels = centre.resize_exact(SIDE, SIDE, FilterType::CatmullRom).into_rgb32f();
    let normalise =
        |(i, value): (usize, &f32)| f16::from_f32((value - MEAN[i % 3]) / DEVIATION[i % 3]);
    Ok(pixels.iter().enumerate().map(normalise).collect())
}

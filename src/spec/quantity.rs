//! Kubernetes quantities, as `resource.ParseQuantity` reads them.

pub const GIB: f64 = (1u64 << 30) as f64;

/// The value, near enough to compare sizes. Go takes a missing number for zero, so `Ti` is a quantity.
pub fn parse(text: &str) -> Option<f64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let digits = |text: &str| text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    let (whole, rest) = unsigned.split_at(digits(unsigned));
    let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), |rest| rest.split_at(digits(rest)));
    let place = |units: &[&str]| units.iter().zip(0..).find(|(unit, _)| **unit == suffix).map(|(_, place)| place);
    let scale = if let Some(place) = place(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        1000f64.powi(place - 3)
    } else if let Some(place) = place(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        1024f64.powi(place + 1)
    } else {
        10f64.powi(suffix.strip_prefix(['e', 'E'])?.parse::<i64>().ok()?.clamp(-300, 300).try_into().ok()?)
    };
    // Go's exact arithmetic, which it needs for these scales, does want a digit.
    let needs_digit = matches!(suffix, "Pi" | "Ei") || scale < 0.5e-9;
    if text.is_empty() || (needs_digit && whole.is_empty() && fraction.is_empty()) {
        return None;
    }
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    Some(sign * format!("0{whole}.{fraction}0").parse::<f64>().ok()? * scale)
}

/// The number in a percentage from 0 to 100.
pub fn percentage(text: &str) -> Option<f64> {
    text.strip_suffix('%')?.parse().ok().filter(|percent| (0.0..=100.0).contains(percent))
}

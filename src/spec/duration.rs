//! Durations as Go spells them, which is how Kubernetes and Karpenter do: `90s`, `1h30m`, `1.5h`.

use std::sync::LazyLock;

use jiff::SignedDuration;
use regex_lite::Regex;

const UNITS: [(&str, f64); 8] =
    [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("μs", 1e3), ("ms", 1e6), ("s", 1e9), ("m", 6e10), ("h", 3.6e12)];

/// None wherever Go's `time.ParseDuration` fails. jiff's own parser will not do: it takes `2 hours`, and refuses
/// `30s1m`.
pub fn parse(text: &str) -> Option<SignedDuration> {
    static TERM: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"^(\d+\.?\d*|\.\d+)([^\d.]+)").ok());
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(SignedDuration::ZERO);
    }
    let mut nanos = 0i64;
    loop {
        let (term, [number, unit]) = TERM.as_ref()?.captures(rest)?.extract();
        let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit)?;
        let (whole, fraction) = number.split_at(number.find('.').unwrap_or(number.len()));
        let whole = format!("0{whole}").parse::<i64>().ok()?.checked_mul(*scale as i64)?;
        let fraction = format!("0{fraction}").parse::<f64>().ok()? * scale;
        nanos = nanos.checked_add(whole)?.checked_add(fraction as i64)?;
        rest = rest.strip_prefix(term)?;
        if rest.is_empty() {
            return Some(SignedDuration::from_nanos(if text.starts_with('-') { -nanos } else { nanos }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_go_reads_is_a_duration() {
        for (text, millis) in [("0", 0), ("60s", 60_000), ("30s1m", 90_000), ("1.5h", 5_400_000), ("-.5s", -500)] {
            assert_eq!(parse(text), Some(SignedDuration::from_millis(millis)), "{text}");
        }
        for text in ["", "90", "s", ".s", "1d", "1 s", "2 hours", "1S", "1m30", "--1s", "9999999999h"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}

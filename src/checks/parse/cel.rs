//! From 1.15, `maxPods` and a reserved amount may be a CEL expression, which is Karpenter's to judge.

/// Whether `text` is blank, or a number with a unit such as `1GB`, `1 Gi` or `5%`. CEL refuses all of those.
pub fn is_no_expression(text: &str) -> bool {
    let amount = text.trim().trim_start_matches(['+', '-']);
    let unsigned = amount.trim_end_matches('%').replacen("e-", "e", 1).replacen("e+", "e", 1);
    let is_amount = amount.starts_with(|c: char| c.is_ascii_digit() || c == '.')
        && unsigned.chars().all(|c| c.is_ascii_alphanumeric() || ".,_ ".contains(c));
    let is_literal = amount.starts_with("0x") || amount.parse::<f64>().is_ok();
    amount.is_empty() || (is_amount && !is_literal)
}

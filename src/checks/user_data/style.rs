//! What a text was evidently written as, whatever Karpenter takes it for.

use crate::checks::parse;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Script,
    CloudConfig,
    Mime,
    Toml,
    NodeConfig,
    PowerShell,
    Unknown,
}

impl Style {
    pub fn of(text: &str) -> Self {
        let mut lines =
            parse::lines(text).map(|(_, line)| line).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let first = lines.next().unwrap_or_default().trim_start_matches('\u{feff}').to_ascii_lowercase();
        if text.starts_with("#!") {
            Self::Script
        } else if text.trim_start().starts_with("#cloud-config") {
            Self::CloudConfig
        } else if first.starts_with("mime-version:") || first.starts_with("content-type:") {
            Self::Mime
        } else if first.starts_with("[settings") || first.starts_with("settings.") {
            Self::Toml
        } else if first.starts_with("<powershell>") {
            Self::PowerShell
        } else if parse::lines(text).any(|(_, line)| line.starts_with("apiVersion:") && line.contains("node.eks.aws/"))
        {
            Self::NodeConfig
        } else {
            Self::Unknown
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Script => "a shell script",
            Self::CloudConfig => "a cloud-config",
            Self::Mime => "MIME",
            Self::Toml => "Bottlerocket's TOML",
            Self::NodeConfig => "AL2023's NodeConfig",
            Self::PowerShell => "PowerShell",
            Self::Unknown => "text",
        }
    }
}

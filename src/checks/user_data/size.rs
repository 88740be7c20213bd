//! EC2's limit on userData, which applies to what Karpenter renders rather than to what the class holds.

use super::{bottlerocket, path};
use crate::checks::context::{Context, Family, Report};
use crate::checks::parse::Document;

/// In bytes, before base64.
pub const LIMIT: usize = 16 * 1024;
/// The cluster's CA certificate in base64. EKS issues RSA-2048, which never takes less.
const CERTIFICATE: usize = 1400;
/// What a usual cluster adds beyond the least: its name and endpoint, labels, taints and kubelet settings.
const USUAL: usize = 500;

pub fn too_large(class: &Context, report: &mut Report) {
    let without_returns = |text: &str| text.len() - text.matches('\r').count();
    let own = match &class.document {
        Document::Empty | Document::Broken(_) => return,
        Document::Text if matches!(class.family, Family::Windows | Family::Custom) => class.user_data.len(),
        Document::Text => "--//\nContent-Type: \n\n\n".len() + without_returns(class.user_data),
        // Karpenter decodes quoted-printable, where three bytes may stand for one.
        Document::Mime(parts) => parts
            .iter()
            .map(|part| {
                let shrinks_by = if part.encoding == "quoted-printable" { 3 } else { 1 };
                "--//\n\n\n".len() + part.media_type.len() + without_returns(part.body) / shrinks_by
            })
            .sum(),
        Document::Toml(root) => bottlerocket::least_size(class, root),
    };
    // The text of Karpenter's own that every cluster gets, rounded down.
    let added = match class.family {
        Family::Al2 | Family::Ubuntu => CERTIFICATE + 440,
        Family::Al2023 => CERTIFICATE + 520,
        Family::Windows => CERTIFICATE + 310,
        Family::Bottlerocket => CERTIFICATE + 170,
        Family::Custom | Family::Unknown => 0,
    };
    let least = own + added;
    let cure = "Move the bulk into the AMI, or download it at boot.";
    let with = if added > 0 { " with Karpenter's own part" } else { "" };
    if least > LIMIT {
        let advice =
            format!("comes to {least} bytes or more{with}, and EC2 takes {LIMIT}, so no node launches. {cure}");
        report.hold(&path(), advice);
    } else if added > 0 && least + USUAL > LIMIT {
        let advice = format!(
            "comes to {least} bytes or more{with}. Labels, taints and the cluster's endpoint are likely to take it \
             over EC2's {LIMIT}. {cure}"
        );
        report.warn(&path(), advice);
    }
}

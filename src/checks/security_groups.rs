//! Security groups with which nodes work, and load balancers do not.

use serde_json::Value;

use super::context::{Context, Report, entries};
use crate::spec::Path;
use crate::text;

const FIELD: &str = "securityGroupSelectorTerms";
const CLUSTER_TAG: &str = "kubernetes.io/cluster/";

/// A class's status has no tags. So a group is known to have the cluster's only if it was selected by that tag, or if it
/// is the one that EKS creates for a cluster.
pub fn several_cluster_tags(class: &Context, report: &mut Report) {
    let asks_for_tag = |term: &Value| entries(term.get("tags")).any(|(key, _)| key.starts_with(CLUSTER_TAG));
    let (by_tag, others): (Vec<_>, Vec<_>) = class.list(FIELD).map(|(_, term)| term).partition(|it| asks_for_tag(it));
    let groups = class.resolved(FIELD).map_or(&[][..], |resolved| &resolved.security_groups);
    let tagged = groups.iter().filter(|group| {
        let may_select = |term: &&Value| match (term.get("id"), term.get("name").and_then(Value::as_str)) {
            (Some(id), _) => *id == group.id,
            (_, Some(name)) => text::matches(name, &group.name),
            _ => true,
        };
        group.name.starts_with("eks-cluster-sg-") || !(by_tag.is_empty() || others.iter().any(may_select))
    });
    let tagged: Vec<_> = tagged.map(|group| &group.id).collect();
    if tagged.len() > 1 {
        report.warn(
            &Path::spec().key(FIELD),
            format!(
                "selects {}, which each have a tag {CLUSTER_TAG}NAME. The AWS Load Balancer Controller needs exactly one \
                 such group on a node, and otherwise stops updating every target group. Select only one of them.",
                text::list(tagged)
            ),
        );
    }
}

//! The barest kube-runtime loop that watches and force-applies. The benchmark measures against it, and the fault
//! run shows that its checker catches it.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::reflector::ObjectRef;
use kube::{Client, ResourceExt};
use serde_json::json;

pub async fn run(client: Client) {
    let resource = |group, kind| ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    let (desired, class) =
        (resource("nodeclass-keeper.dev", "DesiredNodeClass"), resource("karpenter.k8s.aws", "EC2NodeClass"));
    let classes = Api::<DynamicObject>::all_with(client.clone(), &class);
    let owner = desired.clone();
    let owner = move |class: DynamicObject| Some(ObjectRef::new_with(&class.name_any(), owner.clone()));

    let apply = |desired: Arc<DynamicObject>, classes: Arc<Api<DynamicObject>>| async move {
        let spec = &desired.data["spec"]["template"]["spec"];
        let metadata = json!({"name": desired.name_any()});
        let class =
            json!({"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": metadata, "spec": spec});
        let params = PatchParams::apply("baseline").force();
        classes.patch(&desired.name_any(), &params, &Patch::Apply(class)).await.map(|_| Action::await_change())
    };
    Controller::new_with(Api::all_with(client, &desired), Default::default(), desired)
        .watches_with(classes.clone(), class, Default::default(), owner)
        .run(apply, |_, _, _| Action::requeue(Duration::from_secs(5)), Arc::new(classes))
        .for_each(|_| async {})
        .await;
}

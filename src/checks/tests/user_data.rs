use super::*;

const HEAD: &str = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"cut\"\n";
const SCRIPT: &str = "#!/bin/sh\nlogin hunter2\n";
const NODE_CONFIG: &str = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n";

fn on(family: &str, user_data: impl Into<String>) -> Value {
    class(family, json!({"userData": user_data.into()}))
}

fn archive(content_type: &str, body: &str) -> String {
    format!("{HEAD}\n--cut\nContent-Type: {content_type}\n\n{body}\n--cut--\n")
}

fn settings(lines: &str) -> Value {
    on("bottlerocket", format!("[settings.kubernetes]\n{lines}\n"))
}

#[test]
fn mime_holds_where_go_refuses_it_and_not_where_it_is_only_untidy() {
    let good = archive("text/x-shellscript", SCRIPT);
    let rows = [
        (good.clone(), ""),
        (good.replace('\n', "\r\n"), ""),
        (good.replace("--cut--", "--cut"), ""),
        (good.replace("; boundary", ";\n  boundary"), ""),
        (format!("{HEAD}\n--cut--\n"), ""),
        (good.replace("--cut--\n", ""), "UserDataInvalid!"),
        (good.replacen("\n\n", "\n", 1), "UserDataInvalid!"),
        (good.replace("script\n\n", "script\n"), "UserDataInvalid!"),
        (format!("\n{good}"), "UserDataInvalid!"),
        (good.replace("\"cut\"", "//"), "UserDataInvalid!"),
        (format!("Content-Type: text/x-shellscript\n\n{SCRIPT}"), "UserDataInvalid!"),
        (good.replace("\"cut\"", "other"), "UserDataIgnored"),
        (good.replace("MIME-Version", "Mime-Version"), "UserDataWrongFormat"),
        (format!("# ours\n{good}"), "UserDataWrongFormat"),
    ];
    for family in ["al2", "al2023"] {
        assert_findings(rows.clone().map(|(text, expected)| (V1_14, on(family, text), expected)));
    }
}

#[test]
fn user_data_for_another_family_is_named() {
    let toml = "[settings.kernel]\nlockdown = 'none'\n";
    let stock = |alias: &str, text: &str| class(alias, json!({"amiFamily": "Custom", "userData": text}));
    assert_findings([
        (V1_14, on("al2", SCRIPT), ""),
        (V1_14, on("al2", "login hunter2"), "UserDataWrongFormat"),
        (V1_14, on("al2", toml), "UserDataWrongFormat"),
        (V1_14, on("al2", NODE_CONFIG), "UserDataWrongFormat"),
        (V1_14, on("al2", archive("application/node.eks.aws", NODE_CONFIG)), "UserDataWrongFormat"),
        (V1_14, on("al2", "#cloud-config\nruncmd: [ls]"), "UserDataWrongFormat"),
        (V1_14, on("al2023", SCRIPT), ""),
        (V1_14, on("al2023", "#!/bin/sh\nset -e\ncat <<E\nkey: hunter2\nE\n"), ""),
        (V1_14, on("al2023", "#!/bin/sh\necho token: hunter2\n"), "UserDataWrongFormat"),
        (V1_14, on("al2023", "#!/bin/sh\n# nothing yet\n"), "UserDataWrongFormat"),
        (V1_14, on("al2023", "#cloud-config\nruncmd: [ls]"), "UserDataWrongFormat"),
        (V1_14, on("al2023", archive("text/cloud-config", "runcmd: [ls]")), ""),
        (V1_14, on("al2023", toml), "UserDataWrongFormat"),
        (V1_14, on("al2023", format!("---\n{NODE_CONFIG}")), ""),
        (V1_14, on("al2023", format!("#!/bin/sh\nset -e\ncat >/etc/eks/a.yaml <<E\n{NODE_CONFIG}E\n")), ""),
        (V1_14, on("al2023", archive("text/x-shellscript", NODE_CONFIG)), "UserDataWrongFormat"),
        (V1_14, on("al2023", format!("{NODE_CONFIG}spec: [hunter2")), "UserDataInvalid"),
        (V1_14, on("al2023", archive("application/node.eks.aws", "spec: {}")), "UserDataInvalid"),
        (
            V1_14,
            on("al2023", archive("text/x-shellscript\nContent-Transfer-Encoding: base64", "bHM=")),
            "UserDataIgnored",
        ),
        (V1_14, on("al2023", "#!/bin/sh\n/etc/eks/bootstrap.sh hunter2"), "UserDataWrongFormat"),
        (
            V1_14,
            on("al2023", "#!/bin/sh\nf=/etc/kubernetes/kubelet/kubelet-config.json\nsed -i s/a/hunter2/ $f"),
            "UserDataWrongFormat",
        ),
        (V1_14, on("al2023", "#!/bin/sh\necho a >> /etc/eks/containerd/containerd-config.toml"), "UserDataWrongFormat"),
        (V1_14, on("al2023", "#!/bin/sh\n# It was /etc/kubernetes/kubelet/kubelet-config.json\nls"), ""),
        (V1_14, on("al2023", "#!/bin/sh\nls # It was /etc/kubernetes/kubelet/kubelet-config.json"), ""),
        (
            V1_14,
            on(
                "al2023",
                "#!/bin/sh\nls /etc/kubernetes/kubelet/kubelet-config.json /etc/kubernetes/kubelet/config.json",
            ),
            "",
        ),
        (V1_14, on("al2", "#!/bin/sh\nsed -i s/a/b/ /etc/kubernetes/kubelet/kubelet-config.json"), ""),
        (V1_14, on("bottlerocket", SCRIPT), "UserDataInvalid!"),
        (V1_14, on("bottlerocket", NODE_CONFIG), "UserDataInvalid!"),
        (V1_14, on("windows2022", "Write-Host hunter2"), ""),
        (V1_14, on("windows2022", "<powershell>\nls\n</powershell>"), "UserDataWrongFormat"),
        (V1_14, on("windows2019", SCRIPT), "UserDataWrongFormat"),
        (V1_14, on("custom", format!("{HEAD}--cut")), ""),
        (V1_14, stock("bottlerocket", toml), ""),
        (V1_14, stock("bottlerocket", SCRIPT), "UserDataWrongFormat"),
        (V1_14, stock("al2023", ""), "UserDataWrongFormat"),
        (V1_0, on("custom", SCRIPT), "UnregisteredTaintMissing"),
        (V1_0, on("custom", "kubelet --register-with-taints=karpenter.sh/unregistered:NoExecute"), ""),
        (V1_14, class("al2023", json!({"metadataOptions": {"httpEndpoint": "disabled"}})), "MetadataEndpointDisabled"),
    ]);
}

#[test]
fn toml_is_judged_by_the_struct_that_each_release_decodes_it_into() {
    assert_findings([
        (V1_14, settings("event-qps = 9\n[settings.anything]\ngoes = [1, 'two']"), ""),
        (V1_14, settings("event-qps = 'hunter2'"), "UserDataInvalid!"),
        (V1_14, settings("event-qps = 9\nevent-qps = 9"), "UserDataInvalid!"),
        (V1_14, settings("image-gc-low-threshold-percent = 60"), "UserDataInvalid!"),
        (V1_14, settings("node-labels.example.com/hunter2 = 'a'"), "UserDataInvalid!"),
        (V1_14, settings("node-labels.example.com = 'hunter2'"), "UserDataInvalid!"),
        (V1_14, settings("node-labels.'example.com' = 'hunter2'"), ""),
        (V1_14, settings("log-level = 'high'"), "UserDataInvalid!"),
        (V1_1, settings("log-level = 'high'"), "UserDataInvalid"),
        (V1_0, settings("log-level = 'high'"), "UserDataIgnored"),
        (V1_14, settings("hunter2 = 1"), "UserDataIgnored"),
        (V1_14, on("bottlerocket", "[hunter2]\nmax-pods = 9"), "UserDataIgnored"),
        (V1_14, settings("node-labels = {\n a = 'b',\n}"), ""),
        (V1_1, settings("node-labels = {\n a = 'b',\n}"), "UserDataInvalid!"),
        (V1_1, settings("node-labels = { a = 'b' }"), ""),
    ]);
}

#[test]
fn a_setting_in_user_data_is_lost_unless_kubelet_says_the_same() {
    let beside = |mut spec: Value, kubelet: Value| {
        spec["kubelet"] = kubelet;
        spec
    };
    let config = |fields: &str| on("al2023", format!("{NODE_CONFIG}spec:\n  kubelet:\n    {fields}\n"));
    let edit_dns = "#!/bin/sh\njq '.clusterDNS = [\"10.9.9.9\"]' kubelet-config.json | sponge kubelet-config.json";
    let dns = || json!({"clusterDNS": ["10.9.9.9"]});
    assert_findings([
        (V1_14, settings("cluster-dns-ip = '10.9.9.9'"), "UserDataOverwritten"),
        (V1_14, beside(settings("cluster-dns-ip = '10.9.9.9'"), dns()), ""),
        (V1_14, beside(settings("cluster-dns-ip = 'hunter2'"), dns()), "UserDataOverwritten"),
        (V1_14, settings("max-pods = 110"), "UserDataOverwritten"),
        (V1_14, settings("node-taints.hunter2 = ['a:NoSchedule']"), "UserDataOverwritten"),
        (V1_14, settings("kube-reserved.cpu = '1'"), ""),
        (
            V1_14,
            beside(settings("kube-reserved.cpu = '1'"), json!({"kubeReserved": {"memory": "1Gi"}})),
            "UserDataOverwritten",
        ),
        (V1_14, config("config: {clusterDNS: [10.9.9.9]}"), "UserDataOverwritten"),
        (V1_14, beside(config("config: {clusterDNS: [10.9.9.9]}"), dns()), ""),
        (V1_14, config("flags: [--cluster-dns=10.9.9.9]"), ""),
        (V1_14, beside(config("config: {kubeReserved: {cpu: '1'}}"), json!({"kubeReserved": {"memory": "1Gi"}})), ""),
        (V1_14, on("al2", "#!/bin/sh\n/etc/eks/bootstrap.sh hunter2 --dns-cluster-ip 10.9.9.9"), "UserDataOverwritten"),
        (V1_14, on("al2", edit_dns), "UserDataOverwritten"),
        (V1_14, beside(on("al2", edit_dns), dns()), ""),
        (V1_14, on("al2", "#!/bin/sh\njq .clusterDNS kubelet-config.json"), ""),
        (V1_14, on("windows2022", "& $EKSBootstrapScriptFile -DNSClusterIP hunter2"), "UserDataOverwritten"),
        (V1_14, on("al2", "#!/bin/sh\nsed -i s/a/b/ /etc/eks/bootstrap.sh"), ""),
    ]);
}

#[test]
fn the_size_that_counts_is_what_karpenter_renders() {
    let script = |bytes: usize| format!("#!/bin/sh\n{}", "x".repeat(bytes - 10));
    assert_findings([
        (V1_14, on("al2023", script(13_000)), ""),
        (V1_14, on("al2023", script(14_300)), "UserDataTooLarge"),
        (V1_14, on("al2023", script(15_000)), "UserDataTooLarge!"),
        (V1_14, on("custom", script(16_384)), ""),
        (V1_14, on("custom", script(16_385)), "UserDataTooLarge!"),
        (V1_14, on("bottlerocket", "# a comment\n".repeat(2000)), ""),
        (V1_14, on("bottlerocket", format!("settings.motd = '{}'", "x".repeat(15_000))), "UserDataTooLarge!"),
    ]);
}

#[test]
fn a_finding_gives_the_line_and_the_column_in_characters() {
    let spec = settings("node-labels = { 'é' = 'é', b = 7 }");
    let message = &run(&subject(V1_14, &spec))[0].message;
    assert!(message.contains("At line 2, column 32, in node-labels: write one value in quotes."), "{message}");
}
